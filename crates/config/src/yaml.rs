//! Parses YAML, with anchors and merge keys, into a tree.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle, ScanError, Span};

use super::error::{ConfigError, Location, Result};
use super::tree::{Entry, Node, Value};

/// A character that comes with text copied from a web page. It looks like a space, but to YAML it
/// is a letter.
const NO_BREAK_SPACE: char = '\u{a0}';
/// The most that aliases may expand to. Aliases of aliases let a few lines stand for more than
/// memory or the stack can hold.
const MAX_ALIASED_BYTES: usize = 64 << 20;
const MAX_ALIAS_DEPTH: usize = 64;

/// Parses a YAML document, or returns `None` if it is empty.
pub fn parse(text: &str, file: &Location) -> Result<Option<Node>> {
    let events = Parser::new_from_str(text)
        .collect::<std::result::Result<Vec<_>, _>>()
        .map_err(|error| syntax_error(&error, text, file))?;
    let mut builder =
        Builder { file, events: events.into_iter(), anchors: HashMap::new(), aliased_bytes: 0 };
    let mut documents = builder.nodes()?.into_iter().filter(|node| !node.is_null());
    match (documents.next(), documents.next()) {
        (_, Some(second)) => Err(second.location.error("a second YAML document; remove the `---`")),
        (first, None) => Ok(first),
    }
}

fn syntax_error(error: &ScanError, text: &str, file: &Location) -> ConfigError {
    let number = error.marker().line();
    let line = text.lines().nth(number.saturating_sub(1)).unwrap_or_default();
    let hint = if line.trim_start_matches(' ').starts_with('\t') {
        "; indent with spaces, not tabs"
    } else if line.starts_with("```") {
        "; remove the Markdown fence"
    } else if text.lines().take(number).any(|line| line.contains(NO_BREAK_SPACE)) {
        "; there is a no-break space (U+00A0) on this line or above it"
    } else if line.contains("${") || line.contains(['*', '@']) {
        "; a value with `${`, `*` or `@` may need quotes"
    } else {
        ""
    };
    file.at(number).error(format!("invalid YAML: {}{hint}", error.info()))
}

struct Builder<'a> {
    file: &'a Location,
    events: std::vec::IntoIter<(Event<'a>, Span)>,
    anchors: HashMap<usize, Value>,
    aliased_bytes: usize,
}

impl Builder<'_> {
    /// Returns the nodes up to the end of the collection, or of the stream.
    fn nodes(&mut self) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        while let Some((event, span)) = self.events.next() {
            let location = self.file.at(span.start.line());
            let (value, anchor, tag) = match event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    let value = match style {
                        ScalarStyle::Plain { implicit: true, .. } => Value::Bare(String::new()),
                        ScalarStyle::Plain { .. } if tag.is_none() => Value::Bare(value.into()),
                        _ => Value::Quoted(value.into()),
                    };
                    (value, anchor_id, tag)
                }
                Event::SequenceStart { anchor_id, tag, .. } => {
                    (Value::List(self.nodes()?.into()), anchor_id, tag)
                }
                Event::MappingStart { anchor_id, tag, .. } => {
                    (Value::Map(pair_up(&self.nodes()?)?.into()), anchor_id, tag)
                }
                Event::Alias { anchor_id, .. } => match self.anchors.get(&anchor_id) {
                    Some(value) if can_copy(value, MAX_ALIAS_DEPTH, &mut self.aliased_bytes) => {
                        (value.clone(), anchor_id, None)
                    }
                    Some(_) => {
                        return Err(
                            location.error("the aliases stand for too much, or nest too deeply")
                        );
                    }
                    None => return Err(location.error("this alias is inside its own anchor")),
                },
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ => continue,
            };
            if tag.is_some_and(|tag| tag.core_suffix().is_none()) {
                return Err(location.error("a value that starts with `!` needs quotes"));
            }
            if matches!(&value, Value::Bare(text) if text.contains(NO_BREAK_SPACE)) {
                return Err(
                    location.error("a no-break space (U+00A0); type a space, or use quotes")
                );
            }
            self.anchors.insert(anchor, value.clone());
            nodes.push(Node { location, value });
        }
        Ok(nodes)
    }
}

/// Adds to `bytes` what a copy of the value would take, and returns true if that is within the
/// limits.
fn can_copy(value: &Value, depth: usize, bytes: &mut usize) -> bool {
    *bytes += size_of::<Entry>();
    let within = match value {
        _ if depth == 0 => false,
        Value::Null => true,
        Value::Bare(text) | Value::Quoted(text) => {
            *bytes += text.len();
            true
        }
        Value::List(items) => items.iter().all(|item| can_copy(&item.value, depth - 1, bytes)),
        Value::Map(entries) => entries.iter().all(|entry| {
            *bytes += entry.key.len();
            can_copy(&entry.node.value, depth - 1, bytes)
        }),
    };
    within && *bytes <= MAX_ALIASED_BYTES
}

/// Turns keys and values, in turn, into entries. A map's own keys win over those that `<<` brings.
fn pair_up(nodes: &[Node]) -> Result<Vec<Entry>> {
    let (mut entries, mut merged) = (Vec::new(), Vec::new());
    for [key, node] in nodes.as_chunks().0 {
        match (key.scalar(), &node.value) {
            (Some("<<"), Value::Map(_)) => merged.push(node),
            (Some("<<"), Value::List(maps)) if maps.iter().all(|map| map.scalar().is_none()) => {
                merged.extend(maps.iter());
            }
            (Some(name), _) => entries.push(Entry {
                key: name.into(),
                location: key.location.clone(),
                node: node.clone(),
            }),
            (None, _) => return Err(key.location.error("a key must be text, not a list or a map")),
        }
    }
    for entry in merged.into_iter().flat_map(Node::entries) {
        if entries.iter().all(|own| own.key != entry.key) {
            entries.push(entry.clone());
        }
    }
    Ok(entries)
}
