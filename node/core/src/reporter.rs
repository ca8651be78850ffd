use quayside_protocol::internal::{Report, command};

use crate::router::Request;
use crate::{Context, GroupId, NO_CLIENT};

/// Keeps an instance's present problem in its queue's state, where any node can read it.
pub(crate) struct Reporter {
    instance: String,
    group: GroupId,
    /// `None` at first, since an earlier instance may have left one behind.
    reported: Option<String>,
}

impl Reporter {
    pub fn new(instance: String, group: GroupId) -> Reporter {
        Reporter { instance, group, reported: None }
    }

    /// Clears this instance's problem, since it may have no successor to do that.
    pub fn withdraw(&mut self, cx: &mut Context) {
        if self.reported.is_some() {
            self.report("", cx);
        }
    }

    /// An empty `problem` clears the last one.
    pub fn report(&mut self, problem: &str, cx: &mut Context) {
        if self.reported.as_deref() == Some(problem) {
            return;
        }
        if !problem.is_empty() {
            tracing::warn!(group = self.group, "{}: {problem}", self.instance);
        }
        self.reported = Some(problem.to_owned());
        let report = Report { instance: self.instance.clone(), problem: problem.to_owned() };
        cx.request(NO_CLIENT, self.group, Request::one(0, command::Kind::Report(report)));
    }
}
