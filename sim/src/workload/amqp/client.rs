//! What all clients do: connect to any node, leave in each way that there is, and object to being thrown out.

use quayside_amqp::codec::Method;

use super::Shared;
use super::line::{Heard, Line};
use crate::cluster::Cluster;
use crate::history::require;
use crate::paths::Path;
use crate::workload::Port;
use crate::{Checked, SECOND};

/// The server waits twice this for a group with no leader, and a clock runs at most twice as fast.
const LEADER_WAIT_US: u64 = 15 * SECOND;
pub const NOT_FOUND: u16 = 404;
const CONNECTION_FORCED: u16 = 320;
const INTERNAL_ERROR: u16 = 541;

pub trait Role {
    /// Whether it has a use for a connection.
    fn has_work(&self, port: &Port) -> bool;

    /// Its channel has ended.
    fn forget(&mut self);

    /// On a new channel.
    fn begin(&mut self, line: &mut Line, shared: &mut Shared, port: &mut Port);

    /// Called while no request is unanswered. Returns the time until its next turn.
    fn turn(&mut self, line: &mut Line, shared: &mut Shared, port: &mut Port) -> u64;

    fn hear(&mut self, heard: Heard, line: &mut Line, shared: &mut Shared, port: &mut Port) -> Checked;

    /// Whether it has given the server cause to close its channel with this code.
    fn expects(&self, code: u16, shared: &Shared, cluster: &Cluster) -> bool;
}

pub struct Client {
    pub role: Box<dyn Role>,
    pub line: Option<Line>,
    /// It has done with its line.
    pub hangs_up: bool,
    /// How often a leader had changed when it connected.
    leader_changes: u64,
}

impl Client {
    pub fn new(role: Box<dyn Role>) -> Client {
        Client { role, line: None, hangs_up: false, leader_changes: 0 }
    }

    pub fn connect(&mut self, mut line: Line, shared: &mut Shared, port: &mut Port) {
        line.open_channel();
        self.role.begin(&mut line, shared, port);
        (self.line, self.hangs_up) = (Some(line), false);
        self.leader_changes = port.cluster.paths.count(Path::LeaderChanged);
    }

    pub fn disconnect(&mut self) {
        self.line = None;
        self.role.forget();
    }

    /// Returns the time until its next turn, if its role has set one.
    pub fn turn(&mut self, shared: &mut Shared, port: &mut Port) -> Option<u64> {
        let line = self.line.as_mut().filter(|line| !line.closing)?;
        line.note_time(port.cluster.now_us());
        let pause_us = line.is_idle().then(|| self.role.turn(line, shared, port));
        let leaves = !port.is_ending() && port.cluster.chance(shared.load.leave_percent);
        if leaves && port.cluster.chance(40) {
            port.cluster.paths.reach(Path::ConnectionDropped);
            self.hangs_up = true;
        } else if leaves && port.cluster.chance(50) {
            line.close_channel();
        } else if leaves || !self.role.has_work(port) {
            shared.ledger.left(line.number, port.cluster);
            line.close();
        }
        pause_us
    }

    pub fn listen(&mut self, shared: &mut Shared, port: &mut Port) -> Checked {
        let Some(line) = &mut self.line else { return Ok(()) };
        while !self.hangs_up
            && let Some(heard) = line.hear(port.cluster.now_us())?
        {
            let paths = &mut port.cluster.paths;
            match &heard.method {
                Method::ConnectionClose { reply_code, reply_text, .. }
                | Method::ChannelClose { reply_code, reply_text, .. } => {
                    let has_cause = match *reply_code {
                        NOT_FOUND | INTERNAL_ERROR if heard.waited_us >= LEADER_WAIT_US => true,
                        // Its node was away for so long that its session expired.
                        INTERNAL_ERROR => port.cluster.touch_was_lost && reply_text.contains("out of touch"),
                        CONNECTION_FORCED => port.cluster.stopped.contains(&line.life),
                        code => self.role.expects(code, shared, port.cluster),
                    };
                    require!("a client stays connected", has_cause, "one was thrown out: {reply_text}");
                    self.hangs_up = true;
                }
                Method::ConnectionCloseOk {} => {
                    let outlived = paths.count(Path::LeaderChanged) > self.leader_changes;
                    paths.reach_if(Path::ConnectionOutlivedLeader, outlived);
                    self.hangs_up = true;
                }
                Method::ConnectionBlocked { .. } => paths.reach(Path::ConnectionBlocked),
                Method::ChannelCloseOk {} => {
                    self.role.forget();
                    line.open_channel();
                    self.role.begin(line, shared, port);
                }
                _ => self.role.hear(heard, line, shared, port)?,
            }
        }
        Ok(())
    }
}
