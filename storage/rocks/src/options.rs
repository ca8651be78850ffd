//! RocksDB's settings, chosen for a log that is mostly deleted before it leaves memory.

use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamilyDescriptor, DBCompressionType, DBRecoveryMode, LogLevel, Options,
};

use crate::halves::TURN_BYTES;

const MIB: usize = 1 << 20;

pub const LOG_HALVES: [&str; 2] = ["log-a", "log-b"];
pub const STATE: &str = "default";

pub fn database() -> Options {
    let mut options = Options::default();
    options.create_missing_column_families(true);
    // This mode drops whatever follows a bad record. `Store` notices if that included an fsynced write.
    options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
    // Overwriting a file spares each fsync a commit of the file system's journal.
    options.set_recycle_log_file_num(1);
    // A family that fills by itself takes the others along, which frees each WAL file at once for reuse.
    options.set_atomic_flush(true);
    options.set_max_total_wal_size(128 * MIB as u64);
    options.set_allow_concurrent_memtable_write(false);
    options.set_max_open_files(512);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options.set_stats_dump_period_sec(0);
    options
}

pub fn families() -> Vec<ColumnFamilyDescriptor> {
    let cache = Cache::new_lru_cache(8 * MIB);
    let family = |name, buffer_bytes, block_bytes| {
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&cache);
        table.set_block_size(block_bytes);
        let mut options = Options::default();
        options.set_block_based_table_factory(&table);
        options.set_write_buffer_size(buffer_bytes);
        // Batches are compressed by their connector.
        options.set_compression_type(DBCompressionType::None);
        ColumnFamilyDescriptor::new(name, options)
    };
    // A turn ends before its half is full, even with the largest write.
    let halves = LOG_HALVES.into_iter().map(|name| family(name, TURN_BYTES + 16 * MIB, 64 << 10));
    halves.chain([family(STATE, 8 * MIB, 16 << 10)]).collect()
}
