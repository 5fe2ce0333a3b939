//! Defines a YAML or JSON document in which each value knows its line, and each scalar keeps its
//! text. Whether `no` or `1.10` is a boolean, a number or text is for its key to say.

use std::rc::Rc;

use super::error::Location;

/// A value with its location.
#[derive(Clone)]
pub struct Node {
    pub location: Location,
    pub value: Value,
}

/// A scalar, a list or a map. Collections are shared, so that a YAML alias copies nothing.
#[derive(Clone)]
pub enum Value {
    /// JSON's `null`. YAML's spellings of it stay `Bare`, because they can be meant as text.
    Null,
    Bare(String),
    Quoted(String),
    List(Rc<[Node]>),
    Map(Rc<[Entry]>),
}

/// A key of a map, with its value.
#[derive(Clone)]
pub struct Entry {
    pub key: String,
    pub location: Location,
    pub node: Node,
}

impl Node {
    /// Returns true for JSON's `null` and for each of YAML's spellings of it.
    pub fn is_null(&self) -> bool {
        match &self.value {
            Value::Null => true,
            Value::Bare(text) => matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL"),
            Value::Quoted(_) | Value::List(_) | Value::Map(_) => false,
        }
    }

    /// Returns the text of a scalar, or `None` for anything else.
    pub fn scalar(&self) -> Option<&str> {
        match &self.value {
            Value::Bare(text) | Value::Quoted(text) => Some(text),
            Value::Null | Value::List(_) | Value::Map(_) => None,
        }
    }

    /// Returns the entries of a map, or none for anything else.
    pub fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    /// Returns the value under a key, if this is a map that has it.
    pub fn child(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|entry| entry.key == key).map(|entry| &entry.node)
    }
}
