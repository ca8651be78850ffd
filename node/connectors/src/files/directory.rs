//! Lists the files of a watched folder.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use quayside_core::source::{SourceFile, Writers};
use quayside_protocol::v1::DirectorySpec;

use super::{open_regular, stamp, writers};

/// What editors, browsers and transfer programs call a file until it is whole.
const TEMPORARY_ENDINGS: [&str; 9] =
    [".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".download", ".swp", "~"];
const TEMPORARY_BEGINNINGS: [&str; 2] = [".", "~$"];

pub struct Directory {
    path: PathBuf,
    pattern: GlobMatcher,
    /// The last listing, so that a file which stays as it is need not be opened again.
    known: BTreeMap<String, SourceFile>,
}

impl Directory {
    /// Checks the pattern. The folder need not exist yet.
    pub fn new(spec: &DirectorySpec) -> Result<Directory, String> {
        if spec.pattern.contains('/') {
            let pattern = &spec.pattern;
            return Err(format!(
                "the pattern {pattern:?} is matched against names; put the folder in `path`"
            ));
        }
        let pattern = if spec.pattern.is_empty() { "*" } else { &spec.pattern };
        let glob = GlobBuilder::new(pattern).case_insensitive(true).build();
        let pattern = glob
            .map_err(|error| format!("the pattern {pattern:?} is wrong: {}", error.kind()))?
            .compile_matcher();
        Ok(Directory { path: PathBuf::from(&spec.path), pattern, known: BTreeMap::new() })
    }

    /// Sorted by name. A listing is whole or an error, since a file that it lacks is taken to have left.
    pub fn list(&mut self) -> Result<Vec<SourceFile>, String> {
        self.known = self.scan().map_err(|error| format!("cannot list {}: {error}", self.path.display()))?;
        Ok(self.known.values().cloned().collect())
    }

    fn scan(&self) -> io::Result<BTreeMap<String, SourceFile>> {
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if is_temporary(&name) || !self.pattern.is_match(&name) {
                continue;
            }
            let path = entry.path();
            match fs::metadata(&path) {
                Ok(metadata) if metadata.is_file() => {
                    files.insert(name.clone(), self.describe(name, &path, &metadata));
                }
                Ok(_) => {}
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ELOOP)) => {}
                Err(error) => return Err(io::Error::new(error.kind(), format!("{name}: {error}"))),
            }
        }
        Ok(files)
    }

    fn describe(&self, name: String, path: &Path, metadata: &Metadata) -> SourceFile {
        let stamp = stamp(metadata);
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
        let (writers, ends_mid_line) = match self.known.get(&name) {
            // Closing a file leaves its stamp as it is, so a file with a writer is asked again.
            Some(known) if known.stamp == stamp && known.writers != Writers::Some => {
                (known.writers, known.ends_mid_line)
            }
            // An unreadable file is listed all the same, so that reading it reports the cause.
            _ => inspect(path, stamp.size).unwrap_or((Writers::Unknown, false)),
        };
        SourceFile { name, stamp, age_ms: age.as_millis() as u64, writers, ends_mid_line }
    }
}

fn is_temporary(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    TEMPORARY_BEGINNINGS.iter().any(|beginning| name.starts_with(beginning))
        || TEMPORARY_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Who writes the file, and whether it ends in the middle of a line.
fn inspect(path: &Path, size: u64) -> io::Result<(Writers, bool)> {
    let file = open_regular(path)?;
    let mut tail = [0; 2];
    let length = file.read_at(&mut tail, size.saturating_sub(2))?;
    // In UTF-16LE a zero follows the line end.
    let ends_line = matches!(tail[..length], [] | [.., b'\n' | b'\r' | 0x1a] | [b'\n' | b'\r', 0]);
    Ok((writers::of(file), !ends_line))
}
