//! Parsers' jobs on their way through the databases, one step at a time.

use std::collections::BTreeMap;

use prost::Message;
use quayside_core::ledger::Landing;
use quayside_core::parser::{SinkJob, SinkReply, SinkWork};
use quayside_core::{Address, Event, Spawn};
use quayside_protocol::internal::Batch;
use rand::RngExt;

use super::database::{Database, Halt, Work};
use super::{Cluster, Happening, Life};
use crate::paths::Path;
use crate::{MS, SECOND};

const RETRY_US: u64 = 100 * MS;
/// These two are what the PostgreSQL sink asks of its server.
const LOCK_TIMEOUT_US: u64 = 10 * SECOND;
const IDLE_TIMEOUT_US: u64 = 60 * SECOND;

#[derive(Default)]
pub struct Sink {
    /// By table and URL.
    databases: BTreeMap<(String, String), Database>,
    /// Decides which records fail or are filtered.
    rules: u64,
    /// Whether each batch meets other rules.
    pub rules_change: bool,
    jobs: BTreeMap<u64, Job>,
    started: u64,
}

struct Job {
    life: Life,
    address: Address,
    database: (String, String),
    task: SinkWork,
    work: Work,
    /// `None` until it has begun its transaction.
    stepped_us: Option<u64>,
    blocked_us: u64,
    timed_out: bool,
    computed_us: u64,
}

impl Sink {
    pub fn databases_of(&self, table: &str) -> impl Iterator<Item = &Database> {
        self.databases
            .iter()
            .filter(move |((its_table, _), _)| its_table == table)
            .map(|(_, database)| database)
    }

    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }
}

impl Cluster {
    pub(super) fn start_sink(&mut self, life: Life, address: Address, job: SinkJob) {
        if let Some(Spawn::Parser(parser)) = self.slot(life, address).map(|slot| &slot.spawn) {
            let earlier = parser.plan().sinks.values().next_back() != Some(&job.sink);
            self.paths.reach_if(Path::BatchInEarlierSink, earlier);
        }
        let (database, task, work) = ((job.sink.table, job.sink.url), job.work, Work::default());
        let mut job = Job {
            life,
            address,
            database,
            task,
            work,
            stepped_us: None,
            blocked_us: 0,
            timed_out: false,
            computed_us: 0,
        };
        self.paths.reach_if(Path::BatchBegun, matches!(job.task, SinkWork::Land { .. }));
        self.sink.started += 1;
        self.sink.rules += u64::from(self.sink.rules_change);
        let usual_us = self.parse_us[&job.database.0] * u64::from(matches!(job.task, SinkWork::Land { .. }));
        job.computed_us = usual_us - usual_us / 10 + self.rng.random_range(0..=usual_us / 5);
        self.nodes[life.node].computed_us += job.computed_us;
        let delay_us =
            job.computed_us + self.about(self.sink_step_us + self.nodes[life.node].ailments.sink_delay_us);
        self.sink.jobs.insert(self.sink.started, job);
        self.agenda.after(delay_us, Happening::SinkStep(self.sink.started));
    }

    fn step_later(&mut self, id: u64, job: Job, usual_us: u64) {
        let delay_us = self.about(usual_us + self.nodes[job.life.node].ailments.sink_delay_us);
        self.sink.jobs.insert(id, job);
        self.agenda.after(delay_us, Happening::SinkStep(id));
    }

    pub(super) fn step_sink(&mut self, id: u64) {
        let mut job = self.sink.jobs.remove(&id).expect("a job has one step on the agenda");
        let (now_us, ailments) = (self.now_us(), self.nodes[job.life.node].ailments);
        self.scene = job.life.node;
        let alive = self.life(job.life.node) == Some(job.life);
        let database = self.sink.databases.entry(job.database.clone()).or_default();
        if job.stepped_us.is_some_and(|stepped_us| now_us - stepped_us > IDLE_TIMEOUT_US) {
            job.timed_out = true;
            database.release(id);
        }
        if alive && ailments.paused {
            return self.step_later(id, job, RETRY_US);
        }
        // What a dead parser has sent may still reach the server.
        if ailments.sink_down || job.timed_out || (!alive && self.rng.random_ratio(1, 3)) {
            return self.finish_sink(
                id,
                job,
                SinkReply::Failed("the connection to the database broke".into()),
            );
        }
        job.stepped_us = Some(now_us);
        let rules = self.sink.rules;
        let result = match &job.task {
            SinkWork::Connect => Ok(SinkReply::Done),
            SinkWork::RaiseFloor(floor) => database.raise_floor(*floor).map(|()| SinkReply::Done),
            SinkWork::Land { key, batch } => {
                let batch =
                    Batch::decode(batch.clone()).expect("a parser is handed the batches that were cut");
                database.land(id, &mut job.work, *key, &batch, rules).map(|landing| {
                    let new_rules = database.keys.get(key).is_some_and(|(_, used)| *used != rules);
                    match landing {
                        Landing::Fresh(_) if alive => self.paths.reach(Path::BatchCommitted),
                        Landing::Fresh(_) => self.paths.reach(Path::ZombieCommitted),
                        Landing::Repeat(_) if new_rules => self.paths.reach(Path::BatchRepeatedUnderNewRules),
                        Landing::Repeat(_) => self.paths.reach(Path::BatchRepeated),
                        Landing::BelowFloor => self.paths.reach(Path::BatchBelowFloor),
                    }
                    SinkReply::Landed { run: batch.run, landing }
                })
            }
        };
        match result {
            Ok(_) if self.chance(ailments.lost_reply_percent) => {
                self.paths.reach_if(Path::CommitReplyLost, matches!(job.task, SinkWork::Land { .. }));
                self.finish_sink(id, job, SinkReply::Failed("the database did not answer".into()));
            }
            Ok(reply) => self.finish_sink(id, job, reply),
            Err(Halt::Yielded) => self.step_later(id, job, self.sink_step_us),
            Err(Halt::Blocked) if job.blocked_us > LOCK_TIMEOUT_US => {
                self.finish_sink(id, job, SinkReply::Failed("a lock was not granted in time".into()));
            }
            Err(Halt::Blocked) => {
                self.paths.reach_if(Path::ClaimWaited, matches!(job.task, SinkWork::Land { .. }));
                let wait_us = job.blocked_us.clamp(MS, RETRY_US);
                job.blocked_us += wait_us;
                self.step_later(id, job, wait_us);
            }
        }
    }

    fn finish_sink(&mut self, id: u64, job: Job, reply: SinkReply) {
        self.sink.databases.entry(job.database).or_default().release(id);
        self.tell(job.life, job.address, Event::Computed(job.computed_us));
        self.tell(job.life, job.address, Event::Sink(reply));
    }
}
