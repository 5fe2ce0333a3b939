//! Reads `?servers=a,b`, which chooses the part of a caller's servers that one client gets.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

const KEY: &str = "servers";

/// The sorted names of the chosen servers, all of which the caller may use.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Selection(Vec<Arc<str>>);

impl Selection {
    /// Returns the servers that a query chooses, or None if it does not choose. `find` gives a
    /// server that the caller may use.
    pub fn parse(query: &str, find: impl Fn(&str) -> Option<Arc<str>>) -> Option<Self> {
        let mut pairs = pairs(query).peekable();
        pairs.peek()?;
        let values = pairs.filter_map(|pair| Some(pair.split_once('=')?.1));
        let mut names = Vec::new();
        for item in values.flat_map(|value| value.split(',')) {
            let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
            match find(&decode(item)) {
                Some(name) => names.push(name),
                // A form's encoder also encodes the commas, and writes a space as `+`.
                None => {
                    let list = decode(&item.replace('+', " "));
                    names.extend(list.split(',').filter_map(|name| find(name.trim())));
                }
            }
        }
        names.sort();
        names.dedup();
        Some(Self(names))
    }

    /// Returns true if the server is chosen. With no selection, every server is.
    pub fn admits(selection: Option<&Self>, server: &str) -> bool {
        selection.is_none_or(|it| it.0.binary_search_by(|name| (**name).cmp(server)).is_ok())
    }
}

/// Returns the parts of a query that choose servers, as they were written.
pub fn pairs(query: &str) -> impl Iterator<Item = &str> {
    query.split('&').filter(|pair| pair.split('=').next() == Some(KEY))
}
