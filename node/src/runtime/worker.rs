//! The thread on which an instance reads files, parses and talks to its database.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use cpu_time::ThreadTime;
use quayside_core::connector::{ConnectorPlan, SourceJob, SourceReply};
use quayside_core::instance::PANICKED;
use quayside_core::parser::{SinkJob, SinkReply};
use quayside_core::source::CutError;
use quayside_core::{Address, Event};

use super::Node;

/// Does an instance's jobs, one at a time. It may block.
pub type Tool<Job, Reply> = Box<dyn FnMut(Job) -> Reply>;

pub trait Workshop: Send + Sync {
    fn source(&self, plan: &ConnectorPlan) -> Tool<SourceJob, SourceReply>;

    fn sink(&self) -> Tool<SinkJob, SinkReply>;
}

/// Its thread ends when this is dropped, once the job in hand is done.
pub struct Worker<Job>(Sender<Job>);

impl Worker<SourceJob> {
    pub fn for_source(node: &Arc<Node>, address: Address, plan: &ConnectorPlan) -> Self {
        let plan = plan.clone();
        let failure = |job: &SourceJob| match job {
            SourceJob::List => SourceReply::Listed(Err(PANICKED.into())),
            SourceJob::Cut(_) => SourceReply::Cut(Err(CutError::Invalid(PANICKED.into()))),
        };
        Worker::start("connector", node, address, move |shop| shop.source(&plan), failure, Event::Source)
    }
}

impl Worker<SinkJob> {
    pub fn for_sink(node: &Arc<Node>, address: Address) -> Self {
        Worker::start(
            "parser",
            node,
            address,
            |shop| shop.sink(),
            |_| SinkReply::Failed(PANICKED.into()),
            Event::Sink,
        )
    }
}

impl<Job: Send + 'static> Worker<Job> {
    /// A panic fails one job, and the next gets a new tool.
    fn start<Reply: 'static>(
        name: &str,
        node: &Arc<Node>,
        address: Address,
        make_tool: impl Fn(&dyn Workshop) -> Tool<Job, Reply> + Send + 'static,
        failure: fn(&Job) -> Reply,
        event: fn(Reply) -> Event,
    ) -> Self {
        let (node, (jobs, queued)) = (node.clone(), channel());
        let work = move || {
            let mut kept = None;
            for job in queued {
                let (failure, started) = (failure(&job), ThreadTime::now());
                let reply = catch_unwind(AssertUnwindSafe(|| {
                    let mut tool = kept.take().unwrap_or_else(|| make_tool(node.workshop.as_ref()));
                    let reply = tool(job);
                    kept = Some(tool);
                    reply
                }));
                node.tell(address, Event::Computed(started.elapsed().as_micros() as u64));
                node.tell(address, event(reply.unwrap_or(failure)));
            }
        };
        std::thread::Builder::new().name(name.into()).spawn(work).expect("a thread");
        Worker(jobs)
    }

    pub fn submit(&self, job: Job) {
        self.0.send(job).expect("the thread outlives this");
    }
}
