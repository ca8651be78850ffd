//! A connector instance: cuts a source's files into batches, and publishes each with the position after it.
//!
//! It first claims the queue, which fences out any earlier instance, and then loads the positions. The queue
//! takes a batch only from the owner and at the stored position. So after any refusal it is safe to start
//! over from the claim, and that is the only recovery there is.
//!
//! Several instances share out the files by their names, and the numbers of new runs by their remainders.

mod files;

use quayside_protocol::internal::{
    Advance, Answer, Owner, Position, QueueStatus, Reason, Refusal, command, query::Question,
};
use quayside_protocol::v1::{DirectorySpec, ParserSpec, SinkSpec};
use rand::RngExt;
use xxhash_rust::xxh3::xxh3_64;

use self::files::Files;
use crate::instance::{Duty, Shift};
use crate::router::{Notice, Request};
use crate::source::{Cut, CutError, CutRequest, SourceFile};
use crate::{Context, Effect, Event, Machine, packing};

pub const DEFAULT_SETTLE_MS: u64 = 2000;
pub const DEFAULT_FAILED_MAX: u64 = 1_000_000;
const UNCONFIRMED_MAX: u64 = 4;
const FILES_LISTED_PER_MS: u64 = 10;
/// In retry times. Parsers that land nothing for this long are down, and the queue takes the backlog.
const PARSERS_DOWN_RETRIES: u64 = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct ConnectorPlan {
    /// Of the item, and how many instances it has in that.
    pub era: u64,
    pub count: u32,
    pub directory: DirectorySpec,
    pub parser: ParserSpec,
    /// A file whose header does not fit its table is held.
    pub sink: Box<SinkSpec>,
    pub failed_max: u64,
}

#[derive(Debug)]
pub enum SourceJob {
    List,
    Cut(CutRequest),
}

#[derive(Debug)]
pub enum SourceReply {
    Listed(Result<Vec<SourceFile>, String>),
    Cut(Result<Cut, CutError>),
}

#[derive(PartialEq)]
enum Phase {
    Unclaimed,
    Claiming,
    Loading,
    Reading,
}

pub struct Connector {
    shift: Shift,
    plan: ConnectorPlan,
    phase: Phase,
    /// Its `claim` is the ticket of all requests made under it.
    owner: Owner,
    files: Files,
    next_run: u64,
    /// The next batch of the file being read.
    reading: Option<CutRequest>,
    /// When the source began its present job.
    source_busy_ms: Option<u64>,
    unconfirmed: u64,
    /// Batches that may be published before the queue is asked again how full it is.
    allowance: u64,
    asking: bool,
    /// By a full failed list.
    is_paused: bool,
    /// The queue's count of acknowledgements, and when it last rose or had nothing to rise by.
    progress: (u64, u64),
}

impl Connector {
    pub(crate) fn new(shift: Shift, plan: ConnectorPlan) -> Connector {
        Connector {
            shift,
            plan,
            phase: Phase::Unclaimed,
            owner: Owner::default(),
            files: Files::default(),
            next_run: 0,
            reading: None,
            source_busy_ms: None,
            unconfirmed: 0,
            allowance: 0,
            asking: false,
            is_paused: false,
            progress: (0, 0),
        }
    }

    pub fn duty(&self) -> &Duty {
        &self.shift.duty
    }

    pub fn plan(&self) -> &ConnectorPlan {
        &self.plan
    }

    fn is_mine(&self, name: &str) -> bool {
        xxh3_64(name.as_bytes()) % u64::from(self.plan.count) == u64::from(self.shift.duty.number)
    }

    /// The first number from this one on that no other instance may use.
    fn own_run(&self, least: u64) -> u64 {
        let number = u64::from(self.shift.duty.number);
        least.saturating_sub(number).next_multiple_of(self.plan.count.into()) + number
    }

    fn submit(&mut self, commands: Vec<quayside_protocol::internal::Command>, cx: &mut Context) {
        self.unconfirmed += 1;
        self.shift.request(Request::Submit { ticket: self.owner.claim, commands }, cx);
    }

    fn ask(&mut self, question: Question, cx: &mut Context) {
        self.asking = true;
        self.shift.request(Request::Query { ticket: self.owner.claim, question }, cx);
    }

    fn start_over(&mut self, cx: &Context) {
        self.phase = Phase::Unclaimed;
        self.owner = Owner::default();
        self.reading = None;
        self.files.due.clear();
        self.files.positions.clear();
        (self.unconfirmed, self.allowance, self.asking) = (0, 0, false);
        self.shift.wait_until(cx.now_ms + 3 * cx.limits.retry_ms);
    }

    fn confirmed(&mut self, result: Result<u64, Refusal>, cx: &mut Context) {
        if let Err(refusal) = result {
            if refusal.reason() == Reason::DiskLow {
                self.shift.report(&refusal.message, cx);
            } else if refusal.reason() == Reason::OutcomeUnknown {
                self.shift.report_again(cx);
            }
            return self.start_over(cx);
        }
        self.unconfirmed -= 1;
        if self.phase == Phase::Reading && self.shift.failures == 0 && !self.is_paused {
            self.recover(cx);
        } else if self.phase == Phase::Claiming {
            self.phase = Phase::Loading;
            self.ask(Question::PositionsAfter(String::new()), cx);
        }
    }

    fn answered(&mut self, answer: Answer, cx: &mut Context) {
        self.asking = false;
        // A deposed leader that has not seen the claim has old positions too.
        let Some(status) = answer.status.filter(|status| status.owners.contains(&self.owner)) else {
            return self.start_over(cx);
        };
        if self.phase == Phase::Reading {
            return self.pace(&status, cx);
        }
        match answer.positions.keys().next_back() {
            Some(last) => self.ask(Question::PositionsAfter(last.clone()), cx),
            None => (self.phase, self.next_run) = (Phase::Reading, self.own_run(status.next_run)),
        }
        let own: Vec<_> = answer.positions.into_iter().filter(|(name, _)| self.is_mine(name)).collect();
        self.files.positions.extend(own);
    }

    /// Keeps just ahead of working parsers, so that batches are delivered from memory and deleted there.
    fn pace(&mut self, status: &QueueStatus, cx: &mut Context) {
        if status.acknowledged != self.progress.0 || status.ready == 0 {
            self.progress = (status.acknowledged, cx.now_ms);
        }
        let stalled_ms = cx.now_ms - self.progress.1;
        let buffers = cx.limits.buffers_outages && stalled_ms > PARSERS_DOWN_RETRIES * cx.limits.retry_ms;
        let backlog = if buffers { 0 } else { status.ready + self.unconfirmed };
        self.allowance = cx.limits.backlog_batches.saturating_sub(backlog);
        self.is_paused = status.failed >= self.plan.failed_max;
        if self.is_paused {
            self.allowance = 0;
            let problem =
                format!("paused, as the failed list has reached failed_max ({})", self.plan.failed_max);
            self.shift.report(&problem, cx);
            self.shift.resume_ms = cx.now_ms + 4 * cx.limits.retry_ms;
        } else if self.allowance == 0 {
            self.shift.resume_ms =
                cx.now_ms + (stalled_ms / 2).clamp(cx.limits.tick_ms.div_ceil(10), cx.limits.retry_ms);
        }
    }

    fn listed(&mut self, listing: Result<Vec<SourceFile>, String>, cx: &mut Context) {
        let mut listing = match listing {
            Ok(listing) => listing,
            Err(problem) => return self.shift.fail(&problem, cx),
        };
        // A large folder is listed less often, so that watching it costs a fixed share of a core.
        let pause_ms = cx.limits.tick_ms + listing.len() as u64 / FILES_LISTED_PER_MS;
        listing.retain(|file| self.is_mine(&file.name));
        self.files.review(listing, self.plan.directory.settle_ms.unwrap_or(DEFAULT_SETTLE_MS), cx.now_ms);
        for name in self.files.take_departed(cx.limits.forget_ms, cx.now_ms) {
            let advance = self.advance(name, None, 0);
            self.submit(vec![command::Kind::Advance(Box::new(advance)).into()], cx);
        }
        if self.files.due.is_empty() {
            self.shift.resume_ms = cx.now_ms + pause_ms;
            self.recover(cx);
        }
    }

    /// A file that cannot be read stays a problem, but no failure: the other files go on.
    fn recover(&mut self, cx: &mut Context) {
        self.shift.failures = 0;
        self.shift.report(&self.files.problem().unwrap_or_default(), cx);
    }

    fn advance(&mut self, source: String, to: Option<Position>, records: u64) -> Advance {
        let from = match &to {
            Some(to) => self.files.positions.insert(source.clone(), to.clone()),
            None => self.files.positions.remove(&source),
        };
        Advance { owner: Some(self.owner), source, from, to, records }
    }

    fn open_next_file(&mut self) {
        let Some((name, stamp)) = self.files.due.pop_front() else { return };
        let position = self.files.positions.get(&name);
        // What is added to a finished file is a new run, read on from where the last one ended.
        let run = position.filter(|position| position.finished.is_none()).map_or(self.next_run, |it| it.run);
        self.reading =
            Some(CutRequest { from: position.and_then(|position| position.mark.clone()), name, stamp, run });
    }

    fn cut(&mut self, result: Result<Cut, CutError>, cx: &mut Context) {
        let Some(request) = self.reading.take() else { return };
        let cut = match result {
            Ok(cut) => cut,
            Err(CutError::Replaced) => {
                return self.reading = Some(CutRequest { run: self.next_run, from: None, ..request });
            }
            Err(CutError::Changed) => return,
            Err(CutError::Invalid(problem)) => return self.files.hold(request.name, request.stamp, problem),
            Err(CutError::Unavailable(problem)) => return self.shift.fail(&problem, cx),
        };
        self.shift.failures = 0;
        cut.notes.iter().for_each(|note| self.shift.note(note, cx));
        let mut run = request.run;
        if let Some(position) = self.files.positions.get(&request.name)
            && cut.batch.is_none()
            && request.from.is_some()
        {
            // The file was only touched, which makes no new run.
            run = position.run;
        }
        self.next_run = self.own_run(self.next_run.max(run + 1));
        let to = Position { run, mark: Some(cut.to.clone()), finished: cut.last.then_some(request.stamp) };
        let advance = self.advance(request.name.clone(), Some(to), cut.records);
        self.allowance = self.allowance.saturating_sub(1);
        let commands = match cut.batch {
            Some(batch) => packing::publish_batch(batch, advance, cx.limits.entry_bytes),
            None => vec![command::Kind::Advance(Box::new(advance)).into()],
        };
        self.submit(commands, cx);
        self.reading = (!cut.last).then_some(CutRequest { from: Some(cut.to), ..request });
    }

    fn read_on(&mut self, cx: &mut Context) {
        if self.reading.is_none() {
            self.open_next_file();
        }
        let job = match &self.reading {
            None => SourceJob::List,
            Some(_) if self.asking || self.unconfirmed >= UNCONFIRMED_MAX => return,
            Some(_) if self.allowance == 0 => return self.ask(Question::Status(true), cx),
            Some(request) => SourceJob::Cut(request.clone()),
        };
        self.source_busy_ms = Some(cx.now_ms);
        cx.effects.push(Effect::Source(job));
    }
}

impl Machine for Connector {
    fn handle(&mut self, event: Event, cx: &mut Context) {
        match event {
            _ if self.shift.is_ending() => self.shift.hear_farewell(&event),
            Event::Notice(Notice::Done { ticket, result }) if ticket == self.owner.claim => {
                self.confirmed(result, cx)
            }
            Event::Notice(Notice::Answer(answer)) if answer.ticket == self.owner.claim => {
                self.answered(*answer, cx)
            }
            Event::Source(reply) => {
                let busy_ms = self.source_busy_ms.take().map_or(0, |since_ms| cx.now_ms - since_ms);
                // Each instance lists the whole source, so more of them would not make that quicker.
                if matches!(reply, SourceReply::Cut(_)) {
                    self.shift.was_busy(busy_ms * 1000);
                }
                match reply {
                    _ if self.phase != Phase::Reading => {}
                    SourceReply::Listed(listing) => self.listed(listing, cx),
                    SourceReply::Cut(result) => self.cut(result, cx),
                }
            }
            Event::Retire => self.shift.end(cx),
            _ => {}
        }
    }

    fn flush(&mut self, cx: &mut Context) -> Option<u64> {
        match self.phase {
            Phase::Claiming | Phase::Loading => {}
            _ if self.source_busy_ms.is_some() || !self.shift.may_work(cx) => {}
            Phase::Unclaimed => {
                self.phase = Phase::Claiming;
                let (Duty { epoch, number, .. }, ConnectorPlan { era, count, .. }) =
                    (&self.shift.duty, &self.plan);
                let claim = cx.rng.random::<u64>() | 1;
                self.owner = Owner { epoch: *epoch, claim, number: *number, count: *count, era: *era };
                self.submit(vec![command::Kind::Claim(self.owner).into()], cx);
            }
            Phase::Reading => self.read_on(cx),
        }
        self.shift.flush(self.reading.is_some() || !self.files.due.is_empty(), cx)
    }
}
