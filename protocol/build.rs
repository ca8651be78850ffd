fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let files = ["quayside/v1/admin.proto", "quayside/v1/queues.proto", "quayside/internal/peer.proto"];
    let descriptors = protox::compile(files, ["proto"])?;
    let encoded = std::path::Path::new(&std::env::var("OUT_DIR")?).join("descriptors.bin");
    std::fs::write(encoded, prost::Message::encode_to_vec(&descriptors))?;
    let mut config = prost_build::Config::new();
    config.bytes(["."]).btree_map(["."]);
    // Rare and large, so they would make each command and frame large.
    config.boxed(".quayside.internal.Publish.advance").boxed(".quayside.internal.Command.kind.advance");
    config.boxed(".quayside.internal.ToRouter.body.answer");
    for listed in ["Change", "QueueInfo", "StreamInfo", "RecordCounts", "NodeInfo", "Run"] {
        config.type_attribute(format!(".quayside.v1.{listed}"), "#[derive(serde::Serialize)]");
    }
    config.compile_fds(descriptors)?;
    Ok(())
}
