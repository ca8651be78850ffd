fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=../proto/quayside/v1");
    let files =
        ["admin", "cluster", "items", "queues", "tenancy"].map(|name| format!("quayside/v1/{name}.proto"));
    let descriptors = protox::compile(files, ["../proto"])?;
    let stubs = tonic_prost_build::configure().extern_path(".quayside.v1", "::quayside_protocol::v1");
    Ok(stubs.compile_fds(descriptors)?)
}
