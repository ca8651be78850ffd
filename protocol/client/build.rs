fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=../proto/quayside/v1");
    let descriptors = protox::compile(
        ["quayside/v1/admin.proto", "quayside/v1/queues.proto", "quayside/v1/tenancy.proto"],
        ["../proto"],
    )?;
    let stubs = tonic_prost_build::configure().extern_path(".quayside.v1", "::quayside_protocol::v1");
    Ok(stubs.compile_fds(descriptors)?)
}
