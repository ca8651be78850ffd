//! Opens gzip, zstd and zip files, and workbooks, as they are read.

use std::fmt::Display;
use std::io::{self, BufWriter, Cursor, Read, Seek, SeekFrom, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use flate2::read::MultiGzDecoder;
use zip::ZipArchive;

use crate::cutter::ReadError;
use crate::format::Format;
use crate::records::excerpt;
use crate::settings::Settings;
use crate::window::{Source, Window};
use crate::xlsx;

const PACKED_ENDINGS: [&str; 5] = ["gz", "gzip", "zst", "zstd", "zip"];
/// Any file may unpack to this much, however small it is.
const FREE_BYTES: u64 = 64 << 20;
const PIPE_CHUNK_BYTES: usize = 128 << 10;
const PIPE_CHUNKS_MAX: usize = 4;

pub(crate) struct Content {
    pub window: Window,
    /// Its ending may tell the format.
    pub name: String,
    /// Unknown for a packed file.
    pub size: Option<u64>,
    /// A workbook's sheet comes as CSV.
    pub is_sheet: bool,
    pub notes: Vec<String>,
}

/// `orders.csv` for `orders.csv.gz`.
pub fn unpacked_name(name: &str) -> &str {
    let is_packed = |ending: &str| PACKED_ENDINGS.iter().any(|packed| ending.eq_ignore_ascii_case(packed));
    name.rsplit_once('.').filter(|(_, ending)| is_packed(ending)).map_or(name, |(stem, _)| stem)
}

pub(crate) fn unpack(
    mut file: impl Read + Seek + Send + 'static,
    name: &str,
    settings: &Settings,
) -> Result<Content, ReadError> {
    let mut magic = Vec::new();
    file.by_ref().take(4).read_to_end(&mut magic)?;
    let size = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    let bytes_max = size.saturating_mul(settings.expansion_max()).max(FREE_BYTES);
    let (mut name, mut is_sheet, mut notes) = (unpacked_name(name).to_owned(), false, Vec::new());
    let packed: Source = match magic[..] {
        [0x1f, 0x8b, 8, _] => Box::new(MultiGzDecoder::new(file)),
        // The second is a frame to be skipped, which some writers put first.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Box::new(zstd::Decoder::new(file)?),
        [b'P', b'K', 3, 4] | [b'P', b'K', 5, 6] => {
            let mut archive = ZipArchive::new(file).map_err(damaged)?;
            is_sheet = archive.index_for_name("xl/workbook.xml").is_some();
            if is_sheet {
                if let Some(format) =
                    settings.format.filter(|format| ![Format::Csv, Format::Xlsx].contains(format))
                {
                    return Err(format!("it is a workbook, but the format is {}", format.name()).into());
                }
                xlsx::open_sheet(archive, bytes_max, settings, &mut notes)?
            } else {
                let index;
                (index, name) = choose_entry(&archive, settings)?;
                pipe(move |out| io::copy(&mut archive.by_index(index)?, out).map(drop))?
            }
        }
        _ => {
            return Ok(Content {
                window: Window::new(Box::new(file))?,
                name,
                size: Some(size),
                is_sheet,
                notes,
            });
        }
    };
    let window = Window::new(Box::new(Limited { source: packed, bytes_left: bytes_max }))?;
    if matches!(window.bytes[..], [0x1f, 0x8b, 8, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'P', b'K', 3, 4, ..])
        || window.bytes.get(257..262) == Some(b"ustar")
    {
        return Err("it holds another archive or a workbook; unpack it first".to_owned().into());
    }
    Ok(Content { window, name, size: None, is_sheet, notes })
}

fn choose_entry<R: Read + Seek>(
    archive: &ZipArchive<R>,
    settings: &Settings,
) -> Result<(usize, String), String> {
    let is_data = |(_, name): &(usize, String)| {
        !name.ends_with('/')
            && !name
                .split('/')
                .any(|part| part == "__MACOSX" || part.starts_with("._") || part == ".DS_Store")
    };
    let names =
        (0..archive.len()).filter_map(|index| Some((index, archive.name_for_index(index)?.ok()?.into())));
    let files: Vec<(usize, String)> = names.filter(is_data).collect();
    let wanted = settings.get("entry").unwrap_or("*");
    let is_wanted = |(_, name): &&(usize, String)| match wanted.split_once('*') {
        Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => name == wanted,
    };
    match files.iter().filter(is_wanted).collect::<Vec<_>>()[..] {
        [only] => Ok(only.clone()),
        _ if files.is_empty() => Err("the archive holds no file".to_owned()),
        _ => {
            let names: Vec<&str> = files.iter().map(|(_, name)| name.as_str()).collect();
            Err(format!(
                "set `entry` to exactly one of the archive's files: {}",
                excerpt(&names.join(", "), 300)
            ))
        }
    }
}

pub(crate) fn damaged(error: impl Display) -> io::Error {
    io::Error::other(format!("it cannot be unpacked: {error}"))
}

pub(crate) fn too_large() -> io::Error {
    io::Error::other(
        "it unpacks to more than `expansion_max` times its size; raise that setting if the file is sound",
    )
}

struct Limited {
    source: Source,
    bytes_left: u64,
}

impl Read for Limited {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let explain = |error: io::Error| if error.raw_os_error().is_some() { error } else { damaged(error) };
        let count = self.source.read(buffer).map_err(explain)?;
        self.bytes_left = self.bytes_left.checked_sub(count as u64).ok_or_else(too_large)?;
        Ok(count)
    }
}

/// An empty chunk is the end.
type Chunk = io::Result<Vec<u8>>;

/// Reads what `write` writes. The libraries' readers borrow their archive, so the two live on a thread of their
/// own, which ends with the returned reader.
pub(crate) fn pipe(
    write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
) -> io::Result<Source> {
    let (sender, chunks) = sync_channel(PIPE_CHUNKS_MAX);
    std::thread::Builder::new().name("unpack".to_owned()).spawn(move || {
        let mut out = BufWriter::with_capacity(PIPE_CHUNK_BYTES, PipeInlet(sender.clone()));
        let end = write(&mut out).and_then(|()| out.flush()).map(|()| Vec::new());
        // The reader may be gone.
        drop(sender.send(end));
    })?;
    Ok(Box::new(PipeOutlet { chunks, chunk: Cursor::default(), ended: false }))
}

struct PipeInlet(SyncSender<Chunk>);

impl Write for PipeInlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !bytes.is_empty() {
            self.0.send(Ok(bytes.to_vec())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct PipeOutlet {
    chunks: Receiver<Chunk>,
    chunk: Cursor<Vec<u8>>,
    ended: bool,
}

impl Read for PipeOutlet {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.ended && self.chunk.position() == self.chunk.get_ref().len() as u64 {
            // A writer that panicked must not pass for one that finished.
            self.chunk = Cursor::new(self.chunks.recv().map_err(|_| io::Error::other("it is malformed"))??);
            self.ended = self.chunk.get_ref().is_empty();
        }
        self.chunk.read(buffer)
    }
}
