//! Files on this machine.

mod directory;
mod print;
mod reader;
mod writers;

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

pub use directory::Directory;
pub use print::{Printed, Printing, print_records};
use quayside_formats::{
    Cutter, FILE_KEYS, RULES_FOLDER_KEY, ReadError, Records, Settings, Unpacked, decode_file,
};
use quayside_protocol::RULES_KEY;
use quayside_protocol::internal::Stamp;
pub use reader::FileReader;

/// Well above what the settings take, which then say so.
const INLINED_BYTES_MAX: u64 = 1 << 20;

/// Puts the text of each file that a parser's keys name, such as a copybook, in the place of its name.
pub fn inline_files(keys: &mut BTreeMap<String, String>, folder: &Path) -> Result<(), String> {
    for (key, text_key) in FILE_KEYS {
        let Some(path) = keys.remove(key).map(|name| folder.join(name)) else { continue };
        let unreadable = |error| format!("cannot read the {key} {}: {error}", path.display());
        keys.insert(text_key.to_owned(), read_text(&path).map_err(unreadable)?);
        if text_key == RULES_KEY
            && let Some(folder) = std::path::absolute(&path).map_err(unreadable)?.parent()
        {
            keys.insert(RULES_FOLDER_KEY.to_owned(), folder.to_string_lossy().into_owned());
        }
    }
    Ok(())
}

/// A small file that a person wrote, in whichever encoding.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    open_regular(path)?.take(INLINED_BYTES_MAX).read_to_end(&mut bytes)?;
    Ok(decode_file(&bytes))
}

/// Shows `judge` the file's tables as any rules leave them, unless it lacks what they need.
pub fn with_header<T>(
    cutter: &Cutter,
    settings: &Settings,
    judge: impl FnOnce(&Records) -> T,
) -> Result<T, String> {
    let batch = cutter.header();
    let unpacked = Unpacked::new(&batch).map_err(|error| error.to_string())?;
    let mut header = unpacked.records().map_err(|error| error.to_string())?;
    settings.rules().map_or(Ok(()), |rules| rules.admit(&mut header))?;
    Ok(judge(&header))
}

pub fn stamp(metadata: &Metadata) -> Stamp {
    let modified_ns = metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec());
    Stamp { size: metadata.len(), modified_ns, inode: metadata.ino() }
}

/// Refuses pipes and devices, which cannot be read a second time.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    // Without the flag, opening a pipe would wait for its writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if !file.metadata()?.is_file() {
        let advice = "it is not a regular file; save the data to one first";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, advice));
    }
    Ok(file)
}

/// A cutter at the start of the file.
pub fn open_cutter(path: &Path, settings: &Settings) -> Result<Cutter, ReadError> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Cutter::open(open_regular(path)?, &name, settings, None)
}
