//! Where a config is at fault, and why. A cause names keys and files, never a value that could be
//! a secret.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub type Result<T> = std::result::Result<T, ConfigError>;

#[derive(Clone, Debug)]
pub struct Place {
    file: Arc<Path>,
    /// None for the file as a whole.
    line: Option<usize>,
}

impl Place {
    pub fn file(path: &Path) -> Self {
        Self { file: path.into(), line: None }
    }

    pub fn at(&self, line: usize) -> Self {
        Self { file: self.file.clone(), line: Some(line) }
    }

    pub fn is_in(&self, file_name: &str) -> bool {
        self.file.ends_with(file_name)
    }

    pub fn error(&self, cause: impl Into<String>) -> ConfigError {
        ConfigError {
            place: self.clone(),
            cause: cause.into(),
            kind: Kind::Invalid,
            files: Vec::new(),
        }
    }

    /// The text is sound, but it needs a variable, a file or a transport that the gateway lacks.
    pub fn unavailable(&self, cause: impl Into<String>) -> ConfigError {
        ConfigError { kind: Kind::Unavailable(None), ..self.error(cause) }
    }

    /// Makes the error for a variable or a file that is missing.
    pub fn missing(&self, input: Input, cause: impl Into<String>) -> ConfigError {
        ConfigError { kind: Kind::Unavailable(Some(input)), ..self.error(cause) }
    }

    /// Makes the error for a file that could not be read just now, and may well be sound.
    pub fn transient(&self, cause: impl Into<String>) -> ConfigError {
        ConfigError { kind: Kind::Transient, ..self.error(cause) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct ConfigError {
    place: Place,
    cause: String,
    kind: Kind,
    files: Vec<PathBuf>,
}

#[derive(Debug, PartialEq)]
enum Kind {
    Invalid,
    Unavailable(Option<Input>),
    Transient,
}

/// A variable or a file from which a config takes a value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    Variable(String),
    File(PathBuf),
}

impl ConfigError {
    /// Every file that was read, or looked for, before the fault was met.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    pub(super) fn with_files(self, files: Vec<PathBuf>) -> Self {
        Self { files, ..self }
    }

    /// Both causes, at the place of the first.
    pub(super) fn and(mut self, other: Self) -> Self {
        if !self.cause.contains(&other.cause) {
            self.cause = format!("{}; {}", self.cause, other.cause);
        }
        self
    }

    pub(super) fn place(&self) -> &Place {
        &self.place
    }

    pub fn cause(&self) -> &str {
        &self.cause
    }

    pub(super) fn is_unavailable(&self) -> bool {
        matches!(self.kind, Kind::Unavailable(_))
    }

    /// Returns the variable or file whose absence is the cause, if there is one.
    pub(super) fn missing_input(&self) -> Option<&Input> {
        if let Kind::Unavailable(input) = &self.kind { input.as_ref() } else { None }
    }

    /// Returns true if the same files may load at the next try, as when descriptors had run out.
    pub fn is_transient(&self) -> bool {
        self.kind == Kind::Transient
    }
}

/// A key, safe to show. A slip such as `{apiKey:secret}` makes the value part of the key.
pub fn quote(key: &str) -> String {
    match key.split_once([':', '=']) {
        Some((name, _)) => format!("`{name}...`"),
        None => format!("`{key}`"),
    }
}

/// The candidate that `word` could be a slip for, and the edits between them, case and dashes aside.
pub fn nearest<'a>(word: &str, candidates: &[&'a str]) -> Option<(usize, &'a str)> {
    let plain = |text: &str| text.to_lowercase().replace(['_', '-', ' '], "");
    let word = plain(word);
    let edits = |candidate| strsim::damerau_levenshtein(&word, &plain(candidate));
    let scored = candidates.iter().map(|&candidate| (edits(candidate), candidate));
    scored.filter(|(edits, candidate)| *edits <= candidate.len().div_ceil(3)).min()
}

/// What to write in place of `word`: the candidate that it resembles, or else all of them.
pub fn suggest(word: &str, candidates: &[&str]) -> String {
    match nearest(word, candidates) {
        Some((_, candidate)) => format!("did you mean `{candidate}`?"),
        None if candidates.is_empty() => "there are none".into(),
        None => format!("expected one of `{}`", candidates.join("`, `")),
    }
}
