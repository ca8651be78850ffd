//! Bytes to batches, and batches to typed records.
