//! RocksDB's settings, chosen for a log that is mostly deleted before it leaves memory.

use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamilyDescriptor, DBCompressionType, DBRecoveryMode, LogLevel, Options,
};

const MIB: usize = 1 << 20;

/// In the order of `Family`.
pub const FAMILY_NAMES: [&str; 2] = ["log", "default"];

pub fn database() -> Options {
    let mut options = Options::default();
    options.create_missing_column_families(true);
    // This mode drops whatever follows a bad record. `Store` notices if that included an fsynced write.
    options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
    // Overwriting a file spares each fsync a commit of the file system's journal.
    options.set_recycle_log_file_num(2);
    // Flushing both families together frees each WAL file at once for reuse.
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
    vec![family(FAMILY_NAMES[0], 32 * MIB, 64 << 10), family(FAMILY_NAMES[1], 8 * MIB, 16 << 10)]
}
