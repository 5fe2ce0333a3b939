//! Says where a config is at fault, and why. A cause names keys and files, but never a value that
//! could be a secret.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The result of reading part of a config.
pub type Result<T> = std::result::Result<T, ConfigError>;

/// A file, or a line of one.
#[derive(Clone, Debug)]
pub struct Location {
    file: Arc<Path>,
    /// The line, from 1, or `None` for the file as a whole.
    line: Option<usize>,
}

impl Location {
    /// Returns the location of a whole file.
    pub fn file(path: &Path) -> Self {
        Self { file: path.into(), line: None }
    }

    /// Returns the location of a line in the same file.
    pub fn at(&self, line: usize) -> Self {
        Self { file: self.file.clone(), line: Some(line) }
    }

    /// Returns true if the file has this name.
    pub fn is_in(&self, file_name: &str) -> bool {
        self.file.ends_with(file_name)
    }

    /// Makes the error for text that is wrong at this location.
    pub fn error(&self, cause: impl Into<String>) -> ConfigError {
        ConfigError {
            location: self.clone(),
            cause: cause.into(),
            kind: Kind::Invalid,
            files: Vec::new(),
        }
    }

    /// Makes the error for sound text that needs something which the gateway lacks.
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

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// A fault in a config, with its location.
#[derive(Debug, thiserror::Error)]
#[error("{location}: {cause}")]
pub struct ConfigError {
    location: Location,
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
    /// Returns every file that was read, or looked for, before the fault was met.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Returns the error with the files that the load had asked for.
    pub(super) fn with_files(self, files: Vec<PathBuf>) -> Self {
        Self { files, ..self }
    }

    /// Returns an error with both causes, at the location of the first.
    pub(super) fn and(mut self, other: Self) -> Self {
        if !self.cause.contains(&other.cause) {
            self.cause = format!("{}; {}", self.cause, other.cause);
        }
        self
    }

    /// Returns where the fault is.
    pub(super) fn location(&self) -> &Location {
        &self.location
    }

    /// Returns what is wrong, without the location.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// Returns true if the text is sound, but needs a variable, a file or a transport that is
    /// missing.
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

/// Quotes a key so that it is safe to show. A typo such as `{apiKey:secret}` makes the value part
/// of the key.
pub fn quote(key: &str) -> String {
    match key.split_once([':', '=']) {
        Some((name, _)) => format!("`{name}...`"),
        None => format!("`{key}`"),
    }
}

/// Returns the candidate that `word` could be a typo for, and the edits between them, ignoring case
/// and dashes.
pub fn nearest<'a>(word: &str, candidates: &[&'a str]) -> Option<(usize, &'a str)> {
    let plain = |text: &str| text.to_lowercase().replace(['_', '-', ' '], "");
    let word = plain(word);
    let edits = |candidate| strsim::damerau_levenshtein(&word, &plain(candidate));
    let scored = candidates.iter().map(|&candidate| (edits(candidate), candidate));
    scored.filter(|(edits, candidate)| *edits <= candidate.len().div_ceil(3)).min()
}

/// Returns advice on what to write in place of `word`: the candidate that it resembles, or else all
/// of them.
pub fn suggest(word: &str, candidates: &[&str]) -> String {
    match nearest(word, candidates) {
        Some((_, candidate)) => format!("did you mean `{candidate}`?"),
        None if candidates.is_empty() => "there are none".into(),
        None => format!("expected one of `{}`", candidates.join("`, `")),
    }
}
