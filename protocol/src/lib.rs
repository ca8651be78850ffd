//! The types generated from the `.proto` files.

/// The public API.
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/quayside.v1.rs"));
}

/// What nodes send to each other and write to their logs.
pub mod internal {
    include!(concat!(env!("OUT_DIR"), "/quayside.internal.rs"));
}

/// Nodes refuse a peer whose frames have another version.
pub const PEER_VERSION: u32 = 1;

/// The largest gRPC message or peer frame.
pub const FRAME_BYTES_MAX: usize = 64 << 20;
