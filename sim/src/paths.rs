//! The rare paths that a run may reach. A sweep lists those that it never did, and a fault can wait for one.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumCount, EnumIter, IntoEnumIterator};

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumCount, EnumIter, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Path {
    Voted,
    LeaderChanged,
    LeaderHandedOver,
    AppendRejected,
    GroupSlept,
    TransferOfRows,
    TransferOfEntries,
    TransferInstalled,
    LearnerAdded,
    VoterAdded,
    VoterRemoved,
    ReplicaRetired,
    EntriesReadFromDisk,
    RowsReadFromDisk,
    UnsyncedWriteLost,
    CrashDuringWrite,
    WriteFailed,
    DamageFoundAtStart,
    DamageFoundByRead,
    DiskWiped,
    MinorityLeftBroken,
    MessageChunked,
    MessageRedelivered,
    ConsumerEnded,
    SettleRefused,
    PublishRefusedForDisk,
    SessionExpired,
    FileResumed,
    FileReplaced,
    FileChangedWhileRead,
    BatchBegun,
    BatchCommitted,
    BatchRepeated,
    BatchRepeatedUnderNewRules,
    BatchBelowFloor,
    BatchInEarlierSink,
    ClaimWaited,
    CommitReplyLost,
    ZombieCommitted,
    DuplicateDropped,
    QueueFull,
    RequestCutShort,
    SettingsChanged,
    RetryDelayed,
    AckTimedOut,
    TimedOutBetweenPieces,
    MessageExpired,
    DeliveryLimitReached,
    ConsumerPoisoned,
    ReceiptOutlivedNode,
    MessageBrowsed,
    MessagePurged,
    BatchPurged,
    FailureReplayed,
    FailureDiscarded,
    QueueDeleted,
    AutoDeleted,
    TransientDropped,
    TransientForgot,
    PostFailed,
    ChangeRefused,
    OverflowRefused,
    RoomMadeInTime,
    HeadPushedOut,
    MessageDropped,
    TakenJustInTime,
    ConsumerExcluded,
    BoundLeaseEnded,
    QueueExpired,
    LetterFailed,
    LetterRetried,
    LetterRepeated,
    PublishNacked,
    PublishReturned,
    TransactionCommitted,
    ConnectionBlocked,
    ConnectionDropped,
    ConnectionOutlivedLeader,
    BindSeenEverywhere,
    ExclusiveQueueClosed,
    ExclusiveQueueHomeless,
    ReplicaMoveBegun,
    InstanceMoved,
    InstanceAdded,
    InstanceRemoved,
    InstancePanicked,
    InstanceGaveUp,
    StoppedByOutage,
    FilesSharedOut,
    NodeHandedOver,
    NodeLost,
    NodeDrained,
    NodeRemoved,
    PlacementFailedOverMidMove,
    BackupStartedOver,
    BackupOutrunByLog,
}

/// How often each path was reached.
#[derive(Clone, Debug)]
pub struct Paths([u64; Path::COUNT]);

impl Default for Paths {
    fn default() -> Paths {
        Paths([0; Path::COUNT])
    }
}

impl Paths {
    pub(crate) fn reach(&mut self, path: Path) {
        self.reach_if(path, true);
    }

    pub(crate) fn reach_if(&mut self, path: Path, reached: bool) {
        self.0[path as usize] += u64::from(reached);
    }

    pub fn count(&self, path: Path) -> u64 {
        self.0[path as usize]
    }

    pub fn add(&mut self, more: &Paths) {
        self.0.iter_mut().zip(more.0).for_each(|(count, more)| *count += more);
    }

    pub fn unreached(&self) -> Vec<Path> {
        Path::iter().filter(|&path| self.count(path) == 0).collect()
    }
}
