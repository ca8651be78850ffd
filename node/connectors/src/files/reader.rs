//! Cuts batches from the files of one folder.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use prost::Message;
use quayside_core::source::{Cut, CutError, CutRequest};
use quayside_formats::{Cutter, ReadError, Records, Settings};
use quayside_protocol::internal::{Batch, Mark, Stamp};

use super::{open_regular, stamp, with_header};
use crate::sink::Gate;

const OPEN_FILES_MAX: usize = 4;
const NOTES_MAX: usize = 100;

pub struct FileReader {
    folder: PathBuf,
    settings: Settings,
    compress: bool,
    gate: Option<Gate>,
    /// Opening a file at a mark reads all before it, so files stay open between requests.
    open: VecDeque<OpenFile>,
    notes: Vec<String>,
}

struct OpenFile {
    name: String,
    stamp: Stamp,
    at: Mark,
    cutter: Cutter,
    /// It shares its position with the cutter's.
    handle: File,
    admitted: bool,
}

impl FileReader {
    pub fn new(folder: impl Into<PathBuf>, settings: Settings, compress: bool) -> FileReader {
        FileReader {
            folder: folder.into(),
            settings,
            compress,
            gate: None,
            open: VecDeque::new(),
            notes: Vec::new(),
        }
    }

    /// Has each file pass the gate before any of it is cut.
    pub fn behind(self, gate: Option<Gate>) -> FileReader {
        FileReader { gate, ..self }
    }

    /// How far an unfinished file has been read. For a packed one, this is less than its mark's offset.
    pub fn position(&self, name: &str) -> Option<u64> {
        (&self.open.iter().find(|file| file.name == name)?.handle).stream_position().ok()
    }

    pub fn cut(&mut self, request: &CutRequest) -> Result<Cut, CutError> {
        let path = self.path_of(&request.name);
        let name = &request.name;
        let explain = |error| match error {
            ReadError::Replaced => CutError::Replaced,
            ReadError::Invalid(reason) => CutError::Invalid(format!("{name}: {reason}")),
            ReadError::Io(error) if error.kind() == io::ErrorKind::NotFound => CutError::Changed,
            ReadError::Io(error) => CutError::Unavailable(format!("cannot read {}: {error}", path.display())),
        };
        let cut = self.cut_unchecked(&path, request);
        // What was read from a changing file means nothing, be it a batch or a complaint.
        if stamp(&fs::metadata(&path).map_err(|error| explain(error.into()))?) != request.stamp {
            self.open.retain(|file| file.name != *name);
            return Err(CutError::Changed);
        }
        cut.map_err(explain)
    }

    /// What was guessed about the files begun since the last call, or left as text, and which setting decides.
    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    fn cut_unchecked(&mut self, path: &Path, request: &CutRequest) -> Result<Cut, ReadError> {
        let index = self.open.iter().position(|file| file.name == request.name);
        let mut file = match index.and_then(|index| self.open.remove(index)) {
            Some(file) if file.stamp == request.stamp && Some(&file.at) == request.from.as_ref() => file,
            _ => self.open_file(path, request)?,
        };
        if request.from.is_none() {
            self.notes.extend(file.cutter.notes().iter().map(|note| format!("{}: {note}", request.name)));
            self.notes.truncate(NOTES_MAX);
        }
        let piece = file.cutter.cut(request.run, self.compress)?;
        let batch = piece.batch.map(|batch| Batch { admitted: file.admitted, ..batch });
        if !piece.last {
            self.open.push_front(OpenFile { at: piece.to.clone(), ..file });
            self.open.truncate(OPEN_FILES_MAX);
        }
        Ok(Cut {
            notes: Vec::new(),
            records: batch.as_ref().map_or(0, |batch| batch.records),
            batch: batch.map(|batch| batch.encode_to_vec().into()),
            to: piece.to,
            last: piece.last,
        })
    }

    fn open_file(&mut self, path: &Path, request: &CutRequest) -> Result<OpenFile, ReadError> {
        let handle = open_regular(path)?;
        let cutter = Cutter::open(handle.try_clone()?, &request.name, &self.settings, request.from.as_ref())?;
        let admit = |header: &Records| self.gate.as_mut().map_or(Ok(false), |gate| gate.admit(header));
        let admitted = with_header(&cutter, &self.settings, admit)??;
        Ok(OpenFile {
            name: request.name.clone(),
            stamp: request.stamp,
            at: Mark::default(),
            cutter,
            handle,
            admitted,
        })
    }

    /// A name that is not UTF-8 was listed with replacement characters, and must be looked up.
    fn path_of(&self, name: &str) -> PathBuf {
        let entries = name.contains(char::REPLACEMENT_CHARACTER).then(|| fs::read_dir(&self.folder).ok());
        let mut entries = entries.flatten().into_iter().flatten().flatten();
        let found = entries.find(|entry| entry.file_name().to_string_lossy() == name);
        found.map_or_else(|| self.folder.join(name), |entry| entry.path())
    }
}
