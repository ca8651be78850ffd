//! One instance's time on a node: what it reports, when it tries again, and how busy it is.

use quayside_protocol::internal::{Report, Role, command};

use super::Duty;
use crate::catalog::items;
use crate::router::{Notice, Request};
use crate::{Address, ClientId, Context, Effect, Event, NO_CLIENT, earliest};

/// In retry times: the longest wait during an outage, and that for the last report to commit.
const BACKOFF_MAX: u64 = 16;
const FAREWELL_RETRIES: u64 = 4;
/// No claim of a connector is even.
const FAREWELL_TICKET: u64 = 2;
const LINE_CHARS_MAX: usize = 2000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub busy_us: u64,
    /// With work in hand, whether it gets on with it or waits.
    pub occupied_us: u64,
}

enum Stage {
    Working,
    GivenUp,
    Ending { deadline_ms: u64 },
    Ended,
}

pub(crate) struct Shift {
    pub client: ClientId,
    pub duty: Duty,
    stage: Stage,
    /// `None` until the first report.
    problem: Option<String>,
    /// In a row.
    pub failures: u32,
    pub resume_ms: u64,
    reading: Reading,
    occupied_since_ms: Option<u64>,
    next_reading_ms: Option<u64>,
}

impl Shift {
    pub fn new(client: ClientId, duty: Duty) -> Shift {
        Shift {
            client,
            duty,
            stage: Stage::Working,
            problem: None,
            failures: 0,
            resume_ms: 0,
            reading: Reading::default(),
            occupied_since_ms: None,
            next_reading_ms: None,
        }
    }

    pub fn request(&self, request: Request, cx: &mut Context) {
        cx.request(self.client, self.duty.group, request);
    }

    /// For a command whose result is of no use.
    pub fn submit(&self, command: command::Kind, cx: &mut Context) {
        cx.request(NO_CLIENT, self.duty.group, Request::one(0, command));
    }

    fn state(&self, note: String, cx: &Context) -> command::Kind {
        let Duty { role, number, epoch, .. } = self.duty;
        command::Kind::Report(Box::new(Report {
            role: role.into(),
            number,
            epoch,
            boot: cx.boot,
            client: self.client,
            store: cx.store,
            problem: self.problem.clone().unwrap_or_default(),
            gave_up: matches!(self.stage, Stage::GivenUp),
            ended: matches!(self.stage, Stage::Ending { .. }),
            note,
        }))
    }

    /// Keeps the present problem in the queue's state, where any node can read it. An empty one clears the last.
    pub fn report(&mut self, problem: &str, cx: &mut Context) {
        let problem: String = problem.chars().take(LINE_CHARS_MAX).collect();
        let note = match self.problem.replace(problem.clone()) {
            Some(last) if last == problem => return,
            _ if !problem.is_empty() => {
                let instance = items::instance_name(self.duty.role, self.duty.number);
                tracing::warn!(group = self.duty.group, "{instance}: {problem}");
                String::new()
            }
            Some(_) => "working again".into(),
            None => self.duty.greeting.clone(),
        };
        self.submit(self.state(note, cx), cx);
    }

    pub fn note(&self, note: &str, cx: &mut Context) {
        self.submit(self.state(note.chars().take(LINE_CHARS_MAX).collect(), cx), cx);
    }

    /// For when the queue may have forgotten this node's session, and with it a report on its way.
    pub fn report_again(&self, cx: &mut Context) {
        if self.problem.is_some() {
            self.submit(self.state(String::new(), cx), cx);
        }
    }

    /// Sets the time of the next try, if there is to be one.
    pub fn fail(&mut self, problem: &str, cx: &mut Context) {
        let Duty { retries, retry_delay_s, .. } = self.duty;
        let (retried, backoff) = (self.failures, 2u64.saturating_pow(self.failures).min(BACKOFF_MAX));
        self.failures = retried.saturating_add(1);
        self.resume_ms =
            cx.now_ms + retry_delay_s.map_or(backoff * cx.limits.retry_ms, |it| u64::from(it) * 1000);
        if retry_delay_s != Some(0) && retries.is_none_or(|retries| retried < retries) {
            return self.report(problem, cx);
        }
        self.stage = Stage::GivenUp;
        let how =
            if retried == 0 { "retries are off".into() } else { format!("gave up after retry {retried}") };
        self.report(&format!("{problem} ({how}; start it again)"), cx);
    }

    pub fn recover(&mut self, cx: &mut Context) {
        self.failures = 0;
        self.report("", cx);
    }

    pub fn wait_until(&mut self, resume_ms: u64) {
        self.resume_ms = self.resume_ms.max(resume_ms);
    }

    pub fn may_work(&self, cx: &Context) -> bool {
        matches!(self.stage, Stage::Working) && cx.now_ms >= self.resume_ms
    }

    pub fn is_ending(&self) -> bool {
        matches!(self.stage, Stage::Ending { .. } | Stage::Ended)
    }

    pub fn was_busy(&mut self, busy_us: u64) {
        self.reading.busy_us += busy_us;
    }

    /// The machine stops once this report has committed, and so all that it sent before.
    pub fn end(&mut self, cx: &mut Context) {
        if !self.is_ending() {
            self.stage = Stage::Ending { deadline_ms: cx.now_ms + FAREWELL_RETRIES * cx.limits.retry_ms };
            cx.tell(Address::Supervisor, Event::Reading(self.client, std::mem::take(&mut self.reading)));
            self.request(Request::Close, cx);
            self.request(Request::one(FAREWELL_TICKET, self.state("stopped".into(), cx)), cx);
        }
    }

    /// Takes each event once the shift is ending.
    pub fn hear_farewell(&mut self, event: &Event) {
        if let (Stage::Ending { deadline_ms }, Event::Notice(Notice::Done { ticket: FAREWELL_TICKET, .. })) =
            (&mut self.stage, event)
        {
            *deadline_ms = 0;
        }
    }

    /// Ends each flush of its machine, and returns a deadline. A failing instance counts as occupied, so that an
    /// outage is not taken for a lack of work.
    pub fn flush(&mut self, has_work: bool, cx: &mut Context) -> Option<u64> {
        match self.stage {
            Stage::Ending { deadline_ms } if cx.now_ms < deadline_ms => return Some(deadline_ms),
            Stage::Ending { .. } => {
                self.stage = Stage::Ended;
                cx.effects.push(Effect::Stop(Address::Client(self.client)));
                cx.tell(Address::Supervisor, Event::Ended(self.client));
            }
            _ => {}
        }
        if self.is_ending() {
            return None;
        }
        let is_occupied = self.duty.role != Role::Webhook && (has_work || self.failures > 0);
        let since_ms = std::mem::replace(&mut self.occupied_since_ms, is_occupied.then_some(cx.now_ms));
        self.reading.occupied_us += since_ms.map_or(0, |since_ms| (cx.now_ms - since_ms) * 1000);
        if self.next_reading_ms.take_if(|due_ms| cx.now_ms >= *due_ms).is_some() {
            cx.tell(Address::Supervisor, Event::Reading(self.client, std::mem::take(&mut self.reading)));
        }
        if is_occupied || self.reading != Reading::default() {
            self.next_reading_ms.get_or_insert((cx.now_ms + 1).next_multiple_of(cx.limits.gauge_ms));
        }
        let resumes = matches!(self.stage, Stage::Working) && cx.now_ms < self.resume_ms;
        earliest(self.next_reading_ms, resumes.then_some(self.resume_ms))
    }
}
