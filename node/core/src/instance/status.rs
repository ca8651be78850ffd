//! The one status of a connector or a parser.

use quayside_protocol::internal::{Assignment, Mode, QueueRecord, QueueStatus, Report, Role};

use crate::catalog::{Catalog, items};
use crate::peers::Peers;

/// From the one that needs least attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Ready,
    Running,
    Stopped,
    Starting,
    Stopping,
    Degraded,
    Error,
}

impl Status {
    pub const WORDS: [&str; 7] = ["ready", "running", "stopped", "starting", "stopping", "degraded", "error"];

    pub fn word(self) -> &'static str {
        Status::WORDS[self as usize]
    }
}

#[derive(Debug, PartialEq)]
pub struct InstanceState {
    pub status: Status,
    pub problem: String,
    pub gave_up: bool,
}

#[derive(Debug, PartialEq)]
pub struct ItemState {
    pub status: Status,
    /// By number.
    pub instances: Vec<InstanceState>,
    /// Why it is stopped, unless a user stopped it.
    pub remark: Option<&'static str>,
}

/// `queue_status` is `None` while the queue has no leader.
pub fn of(
    queue: &QueueRecord,
    role: Role,
    queue_status: Option<&QueueStatus>,
    catalog: &Catalog,
    peers: &Peers,
) -> ItemState {
    let is_live = |report: &&Report| {
        report.role() == role && !report.ended && peers.life(report.store) == Some(report.boot)
    };
    let reports = || queue_status.into_iter().flat_map(|status| &status.reports).filter(is_live);
    let mode = items::item(queue, role).map_or(Mode::Deleted, |item| item.mode());
    if mode != Mode::Run && role != Role::Webhook {
        let remark = match mode {
            Mode::NeverStarted => Some("autostart is off, and it has not been started"),
            Mode::StoppedByOutage => Some("its nodes were down, and autostart is off"),
            Mode::Restored => Some("it was restored; start it with --accept-repeats"),
            _ => None,
        };
        let status = if reports().next().is_some() { Status::Stopping } else { Status::Stopped };
        return ItemState { status, instances: Vec::new(), remark };
    }
    let has_work = queue_status.is_some_and(|status| match role {
        Role::Connector => status.runs_being_read > 0,
        _ => status.ready + status.unacked > 0,
    });
    let state = |(assignment, number): (&Assignment, u32)| {
        let report = reports()
            .find(|it| (it.number, it.epoch, it.store) == (number, assignment.epoch, assignment.store));
        let problem = match report {
            _ if assignment.store == 0 => assignment.reason.clone(),
            _ if !peers.is_up(assignment.store) => {
                format!("its node {} is down", catalog.name_of(assignment.store))
            }
            _ if queue_status.is_none() => {
                "its queue has no leader; a majority of its nodes must be up".into()
            }
            report => report.map(|report| report.problem.clone()).unwrap_or_default(),
        };
        let status = match report {
            _ if !problem.is_empty() => Status::Error,
            None => Status::Starting,
            Some(_) if has_work => Status::Running,
            Some(_) => Status::Ready,
        };
        InstanceState { status, problem, gave_up: report.is_some_and(|report| report.gave_up) }
    };
    let instances: Vec<_> = items::instances(queue, role).iter().zip(0..).map(state).collect();
    let failing = instances.iter().filter(|it| it.status == Status::Error).count();
    let status = match failing {
        // One that has just been added or moved does not make the others any less at work.
        0 => instances.iter().map(|it| it.status).min().unwrap_or(Status::Starting),
        _ if failing < instances.len() => Status::Degraded,
        _ => Status::Error,
    };
    ItemState { status, instances, remark: None }
}
