//! A name, or a glob of names.

use globset::{Glob, GlobMatcher};

/// globset panics on one whose regular expression passes its size limit.
const MAX_GLOB: usize = 16 << 10;

#[derive(Clone)]
pub enum Pattern {
    Any,
    Exact(String),
    Glob(GlobMatcher),
}

impl Pattern {
    pub fn new(text: &str) -> Option<Self> {
        match text {
            "" => None,
            "*" | "**" => Some(Self::Any),
            _ if !text.contains(['*', '?', '[', '{', '\\']) => Some(Self::Exact(text.into())),
            _ if text.len() > MAX_GLOB => None,
            _ => Glob::new(text).ok().map(|glob| Self::Glob(glob.compile_matcher())),
        }
    }

    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Exact(text) => text == name,
            // A name such as `db [test]` matches itself.
            Self::Glob(glob) => glob.glob().glob() == name || glob.is_match(name),
        }
    }

    pub fn text(&self) -> &str {
        match self {
            Self::Any => "*",
            Self::Exact(text) => text,
            Self::Glob(glob) => glob.glob().glob(),
        }
    }

    /// A name is more specific than any glob, and a glob is by how much it spells out.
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
