//! Parses a config file, which may be YAML or JSON, into a tree.

use std::path::Path;

use super::error::{Location, Result};
use super::tree::{Node, Value};
use super::{json, yaml};

/// The deepest nesting in a document. The parsers accept more levels than a reload has stack to
/// read.
const MAX_DEPTH: usize = 100;

/// Parses the text of the file at `path`, and refuses one that is empty or nested too deeply.
pub fn parse(text: &str, path: &Path) -> Result<Node> {
    let file = Location::file(path);
    let root = if is_json(text) { json::parse(text, &file) } else { yaml::parse(text, &file) };
    let root =
        root?.ok_or_else(|| file.at(1).error("the file is empty; for no settings, write `{}`"))?;
    check_depth(&root, 1).map(|()| root)
}

fn check_depth(node: &Node, depth: usize) -> Result<()> {
    match &node.value {
        _ if depth > MAX_DEPTH => {
            Err(node.location.error(format!("this is nested more than {MAX_DEPTH} deep")))
        }
        Value::List(items) => items.iter().try_for_each(|item| check_depth(item, depth + 1)),
        _ => node.entries().iter().try_for_each(|entry| check_depth(&entry.node, depth + 1)),
    }
}

/// Returns true if the text looks like JSON. The file's name is ignored, since JSON is often pasted
/// into a `.yaml` file.
fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    match text.strip_prefix('{') {
        Some(inside) => inside.trim_start().starts_with(['"', '/']),
        None => text.starts_with('/'),
    }
}
