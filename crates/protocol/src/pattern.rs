//! Matches names against the patterns of a config.

use globset::{Glob, GlobMatcher};

/// The maximum length of a glob. globset panics on one whose regular expression passes its size
/// limit.
const MAX_GLOB: usize = 16 << 10;

/// An exact name, or a glob of names.
#[derive(Clone)]
pub enum Pattern {
    Any,
    Exact(String),
    Glob(GlobMatcher),
}

impl Pattern {
    /// Parses a pattern. Returns `None` if it is empty, too long or not a valid glob.
    pub fn new(text: &str) -> Option<Self> {
        match text {
            "" => None,
            "*" | "**" => Some(Self::Any),
            _ if !text.contains(['*', '?', '[', '{', '\\']) => Some(Self::Exact(text.into())),
            _ if text.len() > MAX_GLOB => None,
            _ => Glob::new(text).ok().map(|glob| Self::Glob(glob.compile_matcher())),
        }
    }

    /// Returns true if the pattern matches this name.
    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Exact(text) => text == name,
            // A name such as `db [test]` matches itself.
            Self::Glob(glob) => glob.glob().glob() == name || glob.is_match(name),
        }
    }

    /// Returns the pattern as text.
    pub fn text(&self) -> &str {
        match self {
            Self::Any => "*",
            Self::Exact(text) => text,
            Self::Glob(glob) => glob.glob().glob(),
        }
    }

    /// Returns a key by which more specific patterns sort higher. A name beats any glob, and a glob
    /// ranks by how much it spells out.
    pub fn specificity(&self) -> (bool, usize) {
        (
            matches!(self, Self::Exact(_)),
            self.text().chars().filter(|letter| !"*?".contains(*letter)).count(),
        )
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}
