fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let files = [
        "quayside/v1/admin.proto",
        "quayside/v1/cluster.proto",
        "quayside/v1/items.proto",
        "quayside/v1/queues.proto",
        "quayside/v1/tenancy.proto",
        "quayside/internal/peer.proto",
    ];
    let descriptors = protox::compile(files, ["proto"])?;
    let encoded = std::path::Path::new(&std::env::var("OUT_DIR")?).join("descriptors.bin");
    std::fs::write(encoded, prost::Message::encode_to_vec(&descriptors))?;
    let mut config = prost_build::Config::new();
    config.bytes(["."]).btree_map(["."]);
    // Rare and large, so they would make each command and frame large.
    config.boxed(".quayside.internal.Publish.advance").boxed(".quayside.internal.Command.kind.advance");
    config.boxed(".quayside.internal.ToRouter.body.answer");
    for rare in ["catalog", "configure", "report"] {
        config.boxed(format!(".quayside.internal.Command.kind.{rare}"));
    }
    config.type_attribute(".quayside.v1", "#[derive(serde::Serialize)]");
    for read in ["QueueSpec", "Webhook", "ExchangeSpec", "Binding", "Supervision", "ClusterSettings"] {
        let attributes = "#[derive(serde::Deserialize)] #[serde(default, deny_unknown_fields)]";
        config.type_attribute(format!(".quayside.v1.{read}"), attributes);
    }
    config.compile_fds(descriptors)?;
    Ok(())
}
