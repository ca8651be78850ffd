//! The backup file: a line that names the format, records behind their lengths, and a last one with a hash of all.

use std::io::Read;

use anyhow::{Context, ensure};
use bytes::Bytes;
use prost::Message;
use quayside_core::GroupId;
use quayside_protocol::FRAME_BYTES_MAX;
use quayside_protocol::internal::{BackupRecord, TransferChunk};

const HEADER: &[u8] = b"Quayside backup 1\n";

/// Returns each part of the file in turn.
#[derive(Default)]
pub struct Writer(blake3::Hasher);

impl Writer {
    pub fn header(&mut self) -> Bytes {
        self.0.update(HEADER);
        HEADER.into()
    }

    pub fn chunk(&mut self, group: GroupId, chunk: TransferChunk) -> Bytes {
        self.record(&BackupRecord { group, chunk: Some(chunk), checksum: Bytes::new() })
    }

    pub fn trailer(&mut self) -> Bytes {
        let checksum = self.0.finalize().as_bytes().to_vec().into();
        self.record(&BackupRecord { checksum, ..BackupRecord::default() })
    }

    fn record(&mut self, record: &BackupRecord) -> Bytes {
        let mut bytes = (record.encoded_len() as u32).to_be_bytes().to_vec();
        record.encode(&mut bytes).expect("a Vec takes any write");
        self.0.update(&bytes);
        bytes.into()
    }
}

/// Nothing that `take` was given may be trusted unless this succeeds.
pub fn read(
    mut file: impl Read,
    mut take: impl FnMut(GroupId, TransferChunk) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut hasher, mut header) = (blake3::Hasher::new(), [0; HEADER.len()]);
    let is_ours = file.read_exact(&mut header).is_ok() && header == HEADER;
    ensure!(is_ours, "it is no backup, or one of a newer version of Quayside");
    hasher.update(HEADER);
    loop {
        let mut length = [0; 4];
        file.read_exact(&mut length).context("it is cut short")?;
        ensure!(u32::from_be_bytes(length) as usize <= FRAME_BYTES_MAX, "it is damaged");
        let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
        file.read_exact(&mut bytes).context("it is cut short")?;
        let bytes = Bytes::from(bytes);
        let BackupRecord { group, chunk, checksum } =
            BackupRecord::decode(bytes.clone()).context("it is damaged")?;
        let Some(chunk) = chunk else {
            ensure!(checksum == hasher.finalize().as_slice(), "it is damaged: its checksum is wrong");
            return Ok(());
        };
        hasher.update(&length).update(&bytes);
        take(group, chunk)?;
    }
}
