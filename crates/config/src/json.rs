//! Parses JSON, with comments and trailing commas, into a tree.

use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast};

use super::error::{Location, Result};
use super::tree::{Entry, Node, Value};

/// Parses a JSON document, or returns `None` if it is empty.
pub fn parse(text: &str, file: &Location) -> Result<Option<Node>> {
    let options = ParseOptions {
        allow_missing_commas: false,
        // These would quietly drop the backslashes of a path.
        allow_extended_string_escapes: false,
        ..ParseOptions::default()
    };
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options).map_err(
        |error| file.at(error.line_display()).error(format!("invalid JSON: {}", error.kind())),
    )?;
    let lines = Lines { file, ends: memchr::memchr_iter(b'\n', text.as_bytes()).collect() };
    Ok(parsed.value.map(|value| lines.node(value)))
}

struct Lines<'a> {
    file: &'a Location,
    ends: Vec<usize>,
}

impl Lines<'_> {
    fn location(&self, item: &impl Ranged) -> Location {
        self.file.at(self.ends.partition_point(|&end| end < item.start()) + 1)
    }

    fn node(&self, value: ast::Value) -> Node {
        let location = self.location(&value);
        let value = match value {
            ast::Value::NullKeyword(_) => Value::Null,
            ast::Value::StringLit(text) => Value::Quoted(text.value.into()),
            ast::Value::NumberLit(number) => Value::Bare(number.value.into()),
            ast::Value::BooleanLit(flag) => Value::Bare(flag.value.to_string()),
            ast::Value::Array(array) => {
                Value::List(array.elements.into_iter().map(|item| self.node(item)).collect())
            }
            ast::Value::Object(object) => {
                Value::Map(object.properties.into_iter().map(|pair| self.entry(pair)).collect())
            }
        };
        Node { location, value }
    }

    fn entry(&self, pair: ast::ObjectProp) -> Entry {
        Entry {
            location: self.location(&pair),
            key: pair.name.into_string(),
            node: self.node(pair.value),
        }
    }
}
