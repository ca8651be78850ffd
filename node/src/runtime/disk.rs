//! The node's one writer thread, and threads for reading and for reclaiming room, so that neither delays an fsync.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use quayside_core::Event;
use quayside_core::disk::{DiskJob, Ticket, WriteBatch};
use quayside_storage::{Engine, Error, Scan, Store};

use super::{Node, abort_on_panic};

const RECLAIM_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Disk {
    /// `None` stops the writer.
    jobs: OnceLock<Sender<Option<DiskJob>>>,
    writer: Mutex<Option<JoinHandle<()>>>,
}

impl Disk {
    pub fn start<E: Engine + Send + Sync + 'static>(&self, store: Store<E>, node: &Arc<Node>) {
        let (node, (jobs, queued)) = (node.clone(), channel());
        let run = move || {
            let (reads, queued_reads) = channel();
            thread::scope(|scope| {
                let read =
                    || abort_on_panic(|| read(&store, queued_reads, &node).map_err(|error| node.fail(error)));
                thread::Builder::new().name("reader".into()).spawn_scoped(scope, read).expect("a thread");
                let (_running, stopped) = channel::<()>();
                let store = &store;
                let reclaim = move || {
                    while stopped.recv_timeout(RECLAIM_PAUSE) == Err(RecvTimeoutError::Timeout) {
                        store.engine().reclaim();
                    }
                };
                thread::Builder::new().name("reclaimer".into()).spawn_scoped(scope, reclaim).expect("a thread");
                write(store, &queued, reads, &node).unwrap_or_else(|error| node.fail(error));
            });
        };
        self.jobs.get_or_init(|| jobs);
        let writer = thread::Builder::new().name("writer".into()).spawn(|| abort_on_panic(run));
        *self.writer.lock() = Some(writer.expect("a thread"));
    }

    fn send(&self, job: Option<DiskJob>) {
        // After a failure no job is done, so nothing more is confirmed.
        let _ = self.jobs.wait().send(job);
    }

    pub fn submit(&self, job: DiskJob) {
        self.send(Some(job));
    }

    pub fn stop(&self) {
        self.send(None);
        if let Some(writer) = self.writer.lock().take() {
            writer.join().expect("a panic there aborts");
        }
    }
}

fn write<E: Engine>(
    store: &Store<E>,
    jobs: &Receiver<Option<DiskJob>>,
    reads: Sender<(Scan, Ticket)>,
    node: &Node,
) -> Result<(), Error> {
    let mut stopping = false;
    while !stopping && let Ok(Some(first)) = jobs.recv() {
        let more = jobs.try_iter().inspect(|job| stopping = job.is_none()).map_while(|job| job);
        let batch = WriteBatch::gather(std::iter::once(first).chain(more));
        store.commit(batch.ops, batch.sync)?;
        for (address, event) in batch.written.into_iter().map(Ticket::written) {
            node.tell(address, event);
        }
        batch.reads.into_iter().for_each(|read| drop(reads.send(read)));
    }
    Ok(())
}

fn read<E: Engine>(store: &Store<E>, reads: Receiver<(Scan, Ticket)>, node: &Node) -> Result<(), Error> {
    for (scan, ticket) in reads {
        node.tell(ticket.address, Event::Disk(ticket, store.scan(&scan)?));
    }
    Ok(())
}
