//! Copies the catalog and then each queue from its leader, each as it was at one moment.

use bytes::Bytes;
use quayside_core::{CATALOG, GroupId, catalog};
use quayside_protocol::internal::{Export, query::Question};
use quayside_protocol::v1::BackupPiece;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tonic::{Code, Status};

use super::access::Call;
use crate::backup_file::Writer;

/// For one group, which starts over when its leader changes.
const TRIES_MAX: u32 = 10;

struct Backup {
    call: Call,
    writer: Writer,
    pieces: Sender<Result<BackupPiece, Status>>,
    /// Has the progress.
    model: BackupPiece,
}

impl Call {
    pub fn backup(self) -> Receiver<Result<BackupPiece, Status>> {
        let (pieces, receiver) = channel(2);
        let mut backup =
            Backup { call: self, writer: Writer::default(), pieces, model: BackupPiece::default() };
        tokio::spawn(async move {
            if let Err(status) = backup.run().await {
                drop(backup.pieces.send(Err(status)).await);
            }
        });
        receiver
    }
}

impl Backup {
    async fn send(&mut self, make: impl FnOnce(&mut Writer) -> Bytes) -> Result<(), Status> {
        let piece = BackupPiece { data: make(&mut self.writer), ..self.model };
        self.pieces.send(Ok(piece)).await.map_err(|_| Status::cancelled("the caller has gone"))
    }

    async fn run(&mut self) -> Result<(), Status> {
        self.send(Writer::header).await?;
        self.copy("the catalog", CATALOG).await?;
        // It has each queue of the copy, except those that have been deleted since.
        let queues: Vec<_> = self.call.recent_catalog().await?.lasting_queues().cloned().collect();
        self.model.queues = queues.len() as u64;
        for queue in queues {
            match self.copy(catalog::name(&queue), queue.group).await {
                Err(status) if status.code() != Code::NotFound => return Err(status),
                _ => self.model.queues_done += 1,
            }
        }
        self.send(Writer::trailer).await
    }

    async fn copy(&mut self, name: &str, group: GroupId) -> Result<(), Status> {
        for _ in 0..TRIES_MAX {
            let mut export = Export { id: rand::random(), number: 0 };
            while let Some(chunk) = self.call.ask(name, group, Question::Export(export)).await?.chunk {
                let is_last = chunk.last;
                self.send(|writer| writer.chunk(group, chunk)).await?;
                if is_last {
                    return Ok(());
                }
                export.number += 1;
            }
        }
        Err(Status::unavailable(format!(
            "the leader of {name} kept changing; try again once the cluster is calm"
        )))
    }
}
