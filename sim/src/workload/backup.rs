//! Backs up a group while it works, and restores it into an empty store. `checkers/replay.rs` judges the copy.

use quayside_core::restore::Restore;
use quayside_core::router::{Notice, Request};
use quayside_core::{CATALOG, ClientId};
use quayside_protocol::internal::{Export, TransferChunk, query::Question};
use quayside_storage::Store;
use rand::RngExt;
use rand::seq::IteratorRandom;

use super::{Connection, Port, Workload, is_sound};
use crate::Checked;
use crate::cluster::{Cluster, SimEngine};
use crate::paths::Path;
use crate::scenario::{Fault, Kind};

#[derive(Default)]
pub struct Backup {
    connection: Option<Connection>,
    export: Export,
    /// With those of the tries that had to start over.
    chunks: Vec<TransferChunk>,
}

impl Backup {
    fn ask(&mut self, connection: Connection, number: u64, port: &mut Port) {
        self.export =
            Export { id: if number == 0 { port.cluster.rng.random() } else { self.export.id }, number };
        port.request(connection, Request::Query { ticket: 0, question: Question::Export(self.export) });
    }
}

impl Workload for Backup {
    fn start(&mut self, _port: &mut Port) {}

    fn wake(&mut self, _token: usize, _port: &mut Port) -> Checked {
        Ok(())
    }

    fn fault(&mut self, fault: &Fault, port: &mut Port) {
        if fault.kind != Kind::Backup || self.unfinished(port.cluster).is_some() {
            return;
        }
        let catalog = port.cluster.watch.catalog.clone();
        let group =
            catalog.lasting_queues().map(|queue| queue.group).chain([CATALOG]).choose(&mut port.cluster.rng);
        port.reconnect(&mut self.connection, group);
        self.chunks.clear();
        self.connection.into_iter().for_each(|connection| self.ask(connection, 0, port));
    }

    fn notice(&mut self, client: ClientId, notice: Notice, port: &mut Port) -> Checked {
        let Some(connection) = self.connection.filter(|connection| connection.client == client) else {
            return Ok(());
        };
        let Notice::Answer(answer) = notice else {
            port.close(&mut self.connection);
            return Ok(());
        };
        let Some(chunk) = answer.chunk else {
            port.cluster.paths.reach(Path::BackupStartedOver);
            self.ask(connection, 0, port);
            return Ok(());
        };
        let is_last = chunk.last;
        self.chunks.push(chunk);
        if !is_last {
            self.ask(connection, self.export.number + 1, port);
            return Ok(());
        }
        port.close(&mut self.connection);
        let engine = SimEngine::default();
        let store = Store::open(engine.clone()).expect("it is empty");
        let mut restore = Restore::new(&store);
        self.chunks
            .drain(..)
            .for_each(|chunk| restore.add(connection.group, chunk).expect("the disk is sound"));
        port.cluster.watch.backed_up(connection.group, engine, &mut port.cluster.paths)
    }

    fn unfinished(&self, cluster: &Cluster) -> Option<String> {
        self.connection
            .filter(|&it| is_sound(it, cluster))
            .map(|it| format!("group {} is being backed up", it.group))
    }
}
