//! Files on this machine.

mod directory;
mod print;
mod reader;
mod writers;

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

pub use directory::Directory;
pub use print::{Printed, print_records};
use quayside_formats::{Cutter, ReadError, Settings};
use quayside_protocol::internal::Stamp;
pub use reader::FileReader;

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
pub(crate) fn open_cutter(path: &Path, settings: &Settings) -> Result<Cutter<File>, ReadError> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Cutter::open(open_regular(path)?, &name, settings, None)
}
