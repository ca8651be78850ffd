//! What a batch's `layout` and `data` hold.

use bytes::Bytes;
use quayside_protocol::internal::Batch;
use serde::{Deserialize, Serialize};

use crate::column::Column;
use crate::csv::{self, Start};
use crate::format::{Opened, Shape};
use crate::frames::Frames;
use crate::inference::Notation;
use crate::records::Records;
use crate::settings::Settings;

/// Well above any batch that a cutter makes.
const DATA_BYTES_MAX: usize = 64 << 20;

/// Travels as JSON, which is small beside the data and lets an operator read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub shape: Shape,
    /// Those found in the head of a text file.
    pub columns: Vec<Column>,
    pub notation: Notation,
    /// The folded names of the table's columns that the file may lack.
    pub optional: Vec<String>,
    /// The records were turned into UTF-8 from another encoding.
    pub transcoded: bool,
    /// The batch begins with the rest of a line that was read when the file ended there.
    pub starts_mid_line: bool,
}

impl Layout {
    pub fn new(shape: Shape, columns: Vec<Column>, settings: &Settings) -> Layout {
        let (notation, optional) = (settings.notation.clone(), settings.optional.clone());
        Layout { shape, columns, notation, optional, transcoded: false, starts_mid_line: false }
    }

    pub fn encode(&self) -> Bytes {
        serde_json::to_vec(self).expect("a layout's maps have text for keys").into()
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
        let (data, layout, count) = (&self.data, &self.layout, self.batch.records as usize);
        let start = Start { line: self.batch.first_line, mid_line: layout.starts_mid_line };
        let records = match layout.shape.open().map_err(|error| damaged(self.batch, error))? {
            Opened::Framed(reader) => reader.read(Frames { data, start, count, layout }),
            Opened::Csv(shape) => {
                let mut records = csv::parse(data, &shape, &layout.columns, start, count);
                records.optional = (!self.batch.admitted).then_some(&layout.optional);
                records
            }
        };
        let found = (records.count() + records.failed.len()) as u64 + records.filtered;
        if found != self.batch.records {
            return Err(damaged(self.batch, format!("it has {found} records, not {}", self.batch.records)));
        }
        Ok(records)
    }
}

fn damaged(batch: &Batch, detail: impl ToString) -> DamagedBatch {
    DamagedBatch { file: batch.source.clone(), ordinal: batch.ordinal, detail: detail.to_string() }
}
