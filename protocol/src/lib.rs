//! The types generated from the `.proto` files.

/// The public API.
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/quayside.v1.rs"));
}

/// What nodes send to each other and write to their logs.
pub mod internal {
    include!(concat!(env!("OUT_DIR"), "/quayside.internal.rs"));
}

/// The `.proto` files, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Nodes refuse a peer whose frames have another version.
pub const PEER_VERSION: u32 = 1;

/// The largest gRPC message or peer frame.
pub const FRAME_BYTES_MAX: usize = 64 << 20;

impl From<internal::command::Kind> for internal::Command {
    fn from(kind: internal::command::Kind) -> Self {
        internal::Command { kind: Some(kind), ..internal::Command::default() }
    }
}

impl From<internal::catalog_command::Change> for internal::command::Kind {
    fn from(change: internal::catalog_command::Change) -> Self {
        internal::command::Kind::Catalog(Box::new(internal::CatalogCommand {
            change: Some(change),
            audit: Vec::new(),
        }))
    }
}

/// The parser's setting that holds a stream's rule file.
pub const RULES_KEY: &str = "rules_text";
