//! The one door to the file system, and the record of what a load has read and warned about.

use std::cell::RefCell;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use super::error::{Place, Result};

#[derive(Default)]
pub struct Journal {
    files: RefCell<Vec<PathBuf>>,
    warnings: RefCell<Vec<String>>,
    /// Only a lenient load has this: what it went on without.
    excused: Option<RefCell<Vec<String>>>,
    /// Whether it also goes on without a file that the top level names.
    excuses_files: bool,
}

impl Journal {
    pub fn lenient() -> Self {
        Self { excused: Some(RefCell::default()), ..Self::default() }
    }

    pub fn for_diagnosis() -> Self {
        Self { excuses_files: true, ..Self::lenient() }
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
        let bytes = fs::read(path).map_err(|error| {
            named_at.unavailable(format!("cannot read {}: {error}", path.display()))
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

    pub fn warnings(&self) -> Vec<String> {
        self.warnings.borrow().clone()
    }
}
