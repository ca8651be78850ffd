//! What a batch's `layout` and `data` hold.

use bytes::Bytes;
use quayside_protocol::internal::Batch;
use serde::{Deserialize, Serialize};

use crate::column::Column;
use crate::csv;
use crate::records::Records;

/// Well above any batch that a cutter makes.
const DATA_BYTES_MAX: usize = 64 << 20;

/// Travels as JSON, which is small beside the data and lets an operator read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub format: Format,
    pub columns: Vec<Column>,
    /// The batch begins with the rest of a line that was read when the file ended there.
    pub starts_mid_line: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Format {
    Csv(csv::Shape),
}

impl Layout {
    pub fn encode(&self) -> Bytes {
        serde_json::to_vec(self).expect("a layout has no maps").into()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("batch {ordinal} of {file} is damaged, or comes from a newer version: {detail}")]
pub struct DamagedBatch {
    file: String,
    ordinal: u64,
    detail: String,
}

/// A batch with its layout decoded and its data decompressed.
pub struct Unpacked<'a> {
    batch: &'a Batch,
    layout: Layout,
    data: Bytes,
}

impl<'a> Unpacked<'a> {
    pub fn new(batch: &'a Batch) -> Result<Unpacked<'a>, DamagedBatch> {
        let layout = serde_json::from_slice(&batch.layout).map_err(|error| damaged(batch, error))?;
        if !batch.compressed {
            return Ok(Unpacked { batch, layout, data: batch.data.clone() });
        }
        let (size, block) =
            lz4_flex::block::uncompressed_size(&batch.data).map_err(|error| damaged(batch, error))?;
        let data = lz4_flex::block::decompress(block, size.min(DATA_BYTES_MAX));
        Ok(Unpacked { batch, layout, data: data.map_err(|error| damaged(batch, error))?.into() })
    }

    pub fn records(&self) -> Result<Records<'_>, DamagedBatch> {
        let Format::Csv(shape) = &self.layout.format;
        let place = csv::Start { line: self.batch.first_line, mid_line: self.layout.starts_mid_line };
        let records = csv::parse(&self.data, shape, &self.layout.columns, place, self.batch.records as usize);
        let found = (records.row_count() + records.failed.len()) as u64 + records.filtered;
        if found != self.batch.records {
            return Err(damaged(self.batch, format!("it has {found} records, not {}", self.batch.records)));
        }
        Ok(records)
    }
}

fn damaged(batch: &Batch, detail: impl ToString) -> DamagedBatch {
    DamagedBatch { file: batch.source.clone(), ordinal: batch.ordinal, detail: detail.to_string() }
}
