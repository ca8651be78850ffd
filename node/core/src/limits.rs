/// Every size and time that the machines go by. The simulator shrinks them to reach rare paths often.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub tick_ms: u64,
    /// A follower seeks election after between one and two times this.
    pub election_ticks: usize,
    /// Before a group sleeps. More than two elections, so that a cut-off leader steps down first.
    pub idle_ticks: usize,
    pub beat_ms: u64,
    /// Missed heartbeats before a node counts as silent, and then as gone.
    pub silent_beats: u64,
    pub gone_beats: u64,
    /// Heartbeats during which the disk finishes nothing, before the node reports itself stalled.
    pub stalled_beats: u64,
    /// Heartbeats on end from a node, before work is moved to it.
    pub calm_beats: u64,
    /// How often instances' usage is read.
    pub gauge_ms: u64,
    /// Without an answer from a leader, before a router asks again.
    pub retry_ms: u64,
    /// Of log time, before the session of a node that is gone is forgotten. Equal on all nodes.
    pub session_expiry_ms: u64,
    /// Of an entry, and so of a chunk. One command that cannot be split may exceed it.
    pub entry_bytes: usize,
    /// How long unhurried commands wait for others to share their entry.
    pub linger_ms: u64,
    /// Of a group's recent entries in memory.
    pub cache_bytes: usize,
    /// Applied between checkpoints. Entries that are trimmed soon never leave the engine's memory.
    pub checkpoint_bytes: u64,
    /// Of log kept for a replica that lags, on top of the size of the backlog.
    pub retain_bytes: u64,
    /// Of one read from disk.
    pub read_bytes: usize,
    /// That a new replica is sent in one tick, so that a move leaves room for clients.
    pub move_bytes: usize,
    /// In an index page. Equal on all nodes.
    pub page_spans: usize,
    /// Sent to a leader and not yet committed, per node and queue.
    pub window_bytes: usize,
    /// Delivered to a node and not yet taken, per consumer.
    pub credit_bytes: u64,
    /// Ready batches past which a connector waits, as long as its parsers make progress.
    pub backlog_batches: u64,
    /// Whether a connector reads on while its parsers are down. Not where the queue is in memory.
    pub buffers_outages: bool,
    /// That a file must stay out of its source before its position is forgotten.
    pub forget_ms: u64,
}

impl Default for Limits {
    fn default() -> Limits {
        const MIB: usize = 1 << 20;
        const DAY_MS: u64 = 86_400_000;
        Limits {
            tick_ms: 100,
            election_ticks: 8,
            idle_ticks: 20,
            beat_ms: 250,
            silent_beats: 4,
            gone_beats: 12,
            stalled_beats: 20,
            calm_beats: 12,
            gauge_ms: 1000,
            retry_ms: 300,
            session_expiry_ms: 7 * DAY_MS,
            entry_bytes: MIB,
            linger_ms: 3,
            cache_bytes: 24 * MIB,
            checkpoint_bytes: 64 << 10,
            retain_bytes: 64 * MIB as u64,
            read_bytes: 4 * MIB,
            move_bytes: 4 * MIB,
            page_spans: 1024,
            window_bytes: 8 * MIB,
            credit_bytes: 8 * MIB as u64,
            backlog_batches: 8,
            buffers_outages: true,
            forget_ms: DAY_MS,
        }
    }
}
