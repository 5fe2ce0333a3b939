//! The one door to the file system, and the record of what a load has read and warned about.

use std::cell::RefCell;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::error::{Place, Result};

/// These failures say nothing about the file itself.
const TRANSIENT: &[Errno] = &[
    Errno::AGAIN,
    Errno::BUSY,
    Errno::INTR,
    Errno::IO,
    Errno::MFILE,
    Errno::NFILE,
    Errno::NOBUFS,
    Errno::NOMEM,
    Errno::NOTCONN,
    Errno::STALE,
    Errno::TIMEDOUT,
];

/// Why a gateway reads its config.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// It goes on without a key whose file or variable is gone or empty.
    Start,
    /// It also goes on without a key whose file or variable now holds something that is no key.
    Reload,
}

#[derive(Default)]
pub struct Journal {
    files: RefCell<Vec<PathBuf>>,
    public_files: RefCell<Vec<PathBuf>>,
    warnings: RefCell<Vec<String>>,
    /// Only a lenient load has this: what it went on without.
    excused: Option<RefCell<Vec<String>>>,
    /// Whether it also goes on without a file that the top level names.
    excuses_files: bool,
    /// This is `None` unless the config is to be served.
    occasion: Option<Occasion>,
    /// Every file that was read, as often as it was.
    reads: RefCell<Vec<PathBuf>>,
    /// The top-level `envFile`, if there is one.
    env_file: RefCell<Vec<PathBuf>>,
    revoking_files: RefCell<Vec<PathBuf>>,
}

impl Journal {
    pub fn lenient() -> Self {
        Self { excused: Some(RefCell::default()), ..Self::default() }
    }

    pub fn for_diagnosis() -> Self {
        Self { excuses_files: true, ..Self::lenient() }
    }

    /// Makes the journal of a load whose config is to be served.
    pub fn for_serving(occasion: Occasion) -> Self {
        Self { occasion: Some(occasion), ..Self::default() }
    }

    /// Returns true if this load may drop a key whose source is gone, or else is unusable.
    pub fn may_revoke(&self, is_gone: bool) -> bool {
        self.occasion.is_some_and(|occasion| is_gone || occasion == Occasion::Reload)
    }

    /// Records that a key was dropped. One that was read from no file came from the `envFile`.
    pub fn note_revocation(&self, files: Vec<PathBuf>) {
        let files = if files.is_empty() { self.env_file.borrow().clone() } else { files };
        self.revoking_files.borrow_mut().extend(files);
    }

    /// Returns the files that no longer supply a key.
    pub fn revoking_files(&self) -> Vec<PathBuf> {
        self.revoking_files.borrow().clone()
    }

    /// Runs `read`, and returns with its outcome the files that it asked for.
    pub fn files_read_by<T>(&self, read: impl FnOnce() -> T) -> (T, Vec<PathBuf>) {
        let before = self.reads.borrow().len();
        let outcome = read();
        (outcome, self.reads.borrow()[before..].to_vec())
    }

    /// Runs `rest` with the variables of the top-level `envFile`, which `read` gives.
    /// A reload goes on without a deleted one only if that revokes a key.
    pub fn with_env_file<V: Default, T>(
        &self,
        read: impl FnOnce() -> Result<Option<V>>,
        rest: impl FnOnce(V) -> Result<T>,
    ) -> Result<T> {
        let (variables, files) = self.files_read_by(read);
        self.env_file.replace(files.clone());
        match variables {
            Err(error) if error.is_unavailable() && self.occasion == Some(Occasion::Reload) => {
                let revokes = |_: &T| self.revoking_files().iter().any(|it| files.contains(it));
                match rest(V::default()) {
                    Err(other) if other.is_transient() => Err(other),
                    outcome => outcome.ok().filter(revokes).ok_or(error),
                }
            }
            variables => rest(variables?.unwrap_or_default()),
        }
    }

    pub fn is_lenient(&self) -> bool {
        self.excused.is_some()
    }

    /// None if a variable or a file is lacking, and this load may go on without it.
    pub fn excuse<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        match (outcome, &self.excused) {
            (Err(error), Some(excused)) if error.is_unavailable() => {
                excused.borrow_mut().push(error.to_string());
                Ok(None)
            }
            (outcome, _) => outcome.map(Some),
        }
    }

    /// As `excuse`, for a file without which servers may run otherwise than they were meant to.
    pub fn excuse_file<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        if self.excuses_files { self.excuse(outcome) } else { outcome.map(Some) }
    }

    pub fn excused(&self) -> Vec<String> {
        self.excused.iter().flat_map(|excused| excused.borrow().clone()).collect()
    }

    /// The text of the file that `named_at` asks for, with no byte order mark and `\n` line ends.
    pub fn read(&self, path: &Path, named_at: &Place) -> Result<String> {
        let mut files = self.files.borrow_mut();
        if !files.iter().any(|file| file == path) {
            files.push(path.into());
        }
        self.reads.borrow_mut().push(path.into());
        let bytes = fs::read(path).map_err(|error| {
            let cause = format!("cannot read {}: {error}", path.display());
            match Errno::from_io_error(&error) {
                Some(errno) if TRANSIENT.contains(&errno) => named_at.transient(cause),
                _ => named_at.unavailable(cause),
            }
        })?;
        let text = str::from_utf8(&bytes).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            Place::file(path).at(line).error("this is not UTF-8 text; save the file as UTF-8")
        })?;
        Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
    }

    pub fn warn(&self, place: &Place, warning: impl Display) {
        self.warnings.borrow_mut().push(format!("{place}: {warning}"));
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.files.borrow().clone()
    }

    /// Notes that servers may read this file, unless its text also has a private key.
    pub fn note_certificates(&self, path: &Path, pem: &str) {
        if !pem.contains("PRIVATE KEY") {
            self.public_files.borrow_mut().push(path.into());
        }
    }

    /// Gives the files that hold only certificates.
    pub fn public_files(&self) -> Vec<PathBuf> {
        self.public_files.borrow().clone()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.warnings.borrow().clone()
    }
}
