//! A YAML or JSON document in which each value knows its line, and each scalar keeps its text:
//! whether `no` or `1.10` is a boolean, a number or text is for its key to say.

use std::path::Path;
use std::rc::Rc;

use super::error::{Place, Result};
use super::{json, yaml};

/// The parsers take more levels than a reload has stack to read.
const DEEPEST: usize = 100;

#[derive(Clone)]
pub struct Node {
    pub place: Place,
    pub value: Value,
}

/// Collections are shared, so that a YAML alias copies nothing.
#[derive(Clone)]
pub enum Value {
    /// JSON's `null`. YAML's spellings of it stay `Bare`, because they can be meant as text.
    Null,
    Bare(String),
    Quoted(String),
    List(Rc<[Node]>),
    Map(Rc<[Entry]>),
}

#[derive(Clone)]
pub struct Entry {
    pub key: String,
    pub place: Place,
    pub node: Node,
}

impl Node {
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let file = Place::file(path);
        let root = if is_json(text) { json::parse(text, &file) } else { yaml::parse(text, &file) };
        let root = root?
            .ok_or_else(|| file.at(1).error("the file is empty; for no settings, write `{}`"))?;
        root.check_depth(1).map(|()| root)
    }

    fn check_depth(&self, depth: usize) -> Result<()> {
        match &self.value {
            _ if depth > DEEPEST => {
                Err(self.place.error(format!("this is nested more than {DEEPEST} deep")))
            }
            Value::List(items) => items.iter().try_for_each(|item| item.check_depth(depth + 1)),
            _ => self.entries().iter().try_for_each(|entry| entry.node.check_depth(depth + 1)),
        }
    }

    pub fn is_null(&self) -> bool {
        match &self.value {
            Value::Null => true,
            Value::Bare(text) => matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL"),
            Value::Quoted(_) | Value::List(_) | Value::Map(_) => false,
        }
    }

    pub fn scalar(&self) -> Option<&str> {
        match &self.value {
            Value::Bare(text) | Value::Quoted(text) => Some(text),
            Value::Null | Value::List(_) | Value::Map(_) => None,
        }
    }

    /// Empty for anything but a map.
    pub fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn child(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|entry| entry.key == key).map(|entry| &entry.node)
    }
}

/// Goes by the text, since JSON is often pasted into a `.yaml` file.
fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    match text.strip_prefix('{') {
        Some(inside) => inside.trim_start().starts_with(['"', '/']),
        None => text.starts_with('/'),
    }
}
