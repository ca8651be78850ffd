use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use crate::paths::Path;

/// In place of a node's name: whichever node leads the first queue or stream at that time.
pub const LEADER: &str = "leader";
/// In place of a node's name: the node on which the moment came that the fault waited for.
pub const THERE: &str = "there";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub kind: Kind,
    #[serde(with = "humantime_serde")]
    pub at: Duration,
    /// From `at` on, it waits for this to happen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<Path>,
    #[serde(rename = "for", default, with = "humantime_serde")]
    pub lasts: Duration,
    /// Empty means all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub percent: Option<u32>,
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    pub by: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
}

/// docs/simulator.md says what each does.
#[derive(Clone, Copy, Debug, PartialEq, Display, EnumIter, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Delay,
    Loss,
    Repeat,
    Reorder,
    BreakConnections,
    Partition,
    Deaf,
    Mute,
    CutLink,
    Flap,
    SlowDisk,
    LowDisk,
    FullDisk,
    FailedFsync,
    LostTail,
    BitRot,
    Wipe,
    Crash,
    PowerCut,
    Pause,
    ClockSkew,
    ClockAhead,
    ClockBack,
    SourceDown,
    SinkDown,
    SlowSink,
    SinkLosesReplies,
    ChangeRules,
    ChangeFile,
    SetReplicas,
    MoveSink,
    Join,
    Stop,
    Drain,
    Remove,
    Lose,
    Panic,
    StopItems,
    SetInstances,
    Backup,
}

impl Kind {
    pub(super) fn takes_percent(self) -> bool {
        use Kind::*;
        matches!(self, Loss | Repeat | Reorder | ClockSkew | SinkLosesReplies)
    }

    pub(super) fn takes_by(self) -> bool {
        use Kind::*;
        matches!(self, Delay | Flap | SlowDisk | ClockAhead | ClockBack | SlowSink)
    }

    pub(super) fn takes_nodes(self) -> bool {
        use Kind::*;
        !matches!(
            self,
            ChangeRules | ChangeFile | SetReplicas | MoveSink | Join | StopItems | SetInstances | Backup
        )
    }

    /// Whether all nodes at once would make no sense.
    pub(super) fn needs_nodes(self) -> bool {
        use Kind::*;
        matches!(self, Partition | Deaf | Mute | CutLink | Flap | Drain | Remove) || self.loses_data()
    }

    /// Whether it does nothing unless it lasts.
    pub(super) fn needs_time(self) -> bool {
        use Kind::*;
        !self.loses_data()
            && !matches!(
                self,
                BreakConnections
                    | Crash
                    | PowerCut
                    | ChangeFile
                    | SetReplicas
                    | MoveSink
                    | Join
                    | Stop
                    | Remove
                    | Panic
                    | SetInstances
                    | Backup
            )
    }

    pub(crate) fn loses_data(self) -> bool {
        matches!(self, Kind::LostTail | Kind::BitRot | Kind::Wipe | Kind::Lose)
    }
}

impl Fault {
    pub(crate) fn new(kind: Kind, at: Duration, lasts: Duration) -> Fault {
        Fault { kind, at, when: None, lasts, nodes: Vec::new(), percent: None, by: None, replicas: None }
    }
}
