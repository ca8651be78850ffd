//! A node's one queue of disk jobs.

use quayside_core::Event;
use quayside_core::disk::{Ticket, WriteBatch};
use quayside_storage::{Family, Scan};
use rand::RngExt;

use super::{Cluster, Happening, Life};
use crate::Checked;
use crate::paths::Path;

/// Of a read, or of a write without fsync.
const CACHED_US: u64 = 100;

impl Cluster {
    fn disk_time_us(&mut self, node: usize, usual_us: u64) -> u64 {
        match self.nodes[node].ailments.disk_delay_us {
            0 => self.about(usual_us),
            delay_us => usual_us + self.rng.random_range(0..=delay_us),
        }
    }

    pub(super) fn start_write(&mut self, life: Life) {
        let Some(process) = self.nodes[life.node].process(life) else { return };
        if process.writing.is_some() || process.jobs.is_empty() {
            return;
        }
        let batch = WriteBatch::gather(std::iter::from_fn(|| process.jobs.pop_front()));
        self.write(life, batch);
    }

    /// For a disk that has recovered while it was writing.
    pub(super) fn hasten_write(&mut self, life: Life) {
        if let Some((batch, _)) =
            self.nodes[life.node].process(life).and_then(|process| process.writing.take())
        {
            self.write(life, batch);
        }
    }

    fn write(&mut self, life: Life, batch: WriteBatch) {
        let time_us = self.disk_time_us(life.node, if batch.sync { self.fsync_us } else { CACHED_US });
        let done_us = self.now_us() + time_us;
        self.agenda.after(time_us, Happening::Written(life));
        self.nodes[life.node].process(life).expect("it is alive").writing = Some((batch, done_us));
    }

    pub(super) fn finish_write(&mut self, life: Life) {
        let now_us = self.now_us();
        let Some(process) = self.nodes[life.node].process(life) else { return };
        let Some((batch, _)) = process.writing.take_if(|(_, done_us)| *done_us == now_us) else { return };
        let checkpoints = self.watch.checkpoints_in(&batch.ops);
        if process.store.commit(batch.ops, batch.sync).is_err() {
            self.paths.reach(Path::WriteFailed);
            // After a failed fsync, the kernel may have dropped the pages.
            return self.cut_power(life.node);
        }
        for group in checkpoints {
            self.watch.checkpointed(group, process.store.engine());
        }
        for ticket in batch.written {
            let (address, event) = ticket.written();
            self.tell(life, address, event);
        }
        for (scan, ticket) in batch.reads {
            // A stalled disk holds up reads through the writes before them.
            let time_us = self.disk_time_us(life.node, CACHED_US).min(crate::SECOND);
            self.agenda.after(time_us, Happening::Read(life, scan, ticket));
        }
        self.start_write(life);
    }

    pub(super) fn read(&mut self, life: Life, scan: &Scan, ticket: Ticket) -> Checked {
        let Some(process) = self.nodes[life.node].process(life) else { return Ok(()) };
        match process.store.scan(scan) {
            Ok(rows) => {
                let path = if scan.family == Family::Log {
                    Path::EntriesReadFromDisk
                } else {
                    Path::RowsReadFromDisk
                };
                self.paths.reach_if(path, !rows.is_empty());
                self.tell(life, ticket.address, Event::Disk(ticket, rows));
                Ok(())
            }
            Err(error) => {
                self.paths.reach(Path::DamageFoundByRead);
                self.found_damage(life.node, &error.to_string())
            }
        }
    }
}
