//! Finds JSON that a hook would read in one way, and the server or client behind it maybe in
//! another.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};

use bytestring::ByteString;
use greenroom_protocol::Json;

/// These bound the work of one check: the levels of the arguments that a schema describes, the
/// distinct places in the schema that they reach, and the alternatives at one place.
const MAX_DEPTH: usize = 32;
const MAX_SCHEMA_NODES: usize = 1024;
const MAX_ALTERNATIVES: usize = 1024;

/// Returns true if any object repeats a key, at any depth and however it is escaped. Some parsers
/// keep the first value and some the last. This takes one pass, where opening each level would take
/// many.
pub fn repeats_a_key(json: &Json) -> bool {
    // These are the keys of the objects that are open, and where those of each begin.
    let (mut keys, mut starts) = (Vec::new(), Vec::new());
    let (mut opened, mut escaped, mut last_string) = (None, false, "");
    for (at, byte) in json.text().bytes().enumerate() {
        match (opened, byte) {
            (Some(start), b'"') if !escaped => {
                (opened, last_string) = (None, &json.text()[start..=at]);
            }
            (Some(_), _) => escaped = byte == b'\\' && !escaped,
            (None, b'"') => opened = Some(at),
            (None, b':') => keys.push(unquote(last_string)),
            (None, b'{') => starts.push(keys.len()),
            (None, b'}') => {
                let start = starts.pop().unwrap_or_default();
                keys[start..].sort_unstable();
                if keys[start..].windows(2).any(|pair| pair[0] == pair[1]) {
                    return true;
                }
                keys.truncate(start);
            }
            (None, _) => {}
        }
    }
    false
}

/// Decodes a key. Keys with half of a surrogate pair count as one, since parsers replace that half.
fn unquote(string: &str) -> Cow<'_, str> {
    match string.contains('\\') {
        true => serde_json::from_str(string).unwrap_or(Cow::Borrowed("\u{fffd}")),
        false => Cow::Borrowed(string.trim_matches('"')),
    }
}

/// Says why the case of the arguments' keys could mislead a hook.
pub enum CaseError {
    /// An argument names this parameter in another case. A server written in Go obeys such an
    /// argument, and a hook that looks for the parameter does not find it.
    Parameter(ByteString),
    /// The arguments follow a recursive schema further than can be checked.
    TooComplex,
}

/// Compares the keys of the arguments, at every depth, with those that the tool's schema declares.
pub fn check_case(arguments: Json, tool: &Json) -> Result<(), CaseError> {
    let Some(root) = tool.at(&["inputSchema"]) else { return Ok(()) };
    // All the values at one place in the schema are checked together, so a long list costs one place.
    let mut nodes = vec![(vec![arguments], vec![root.clone()], 0)];
    let mut checked = 0;
    while let Some((values, schemas, depth)) = nodes.pop() {
        checked += 1;
        if depth > MAX_DEPTH || checked > MAX_SCHEMA_NODES {
            return Err(CaseError::TooComplex);
        }
        let shape = Shape::of(schemas, &root);
        let mut spellings = HashMap::<_, Vec<_>>::new();
        shape
            .properties
            .keys()
            .for_each(|name| spellings.entry(fold(name)).or_default().push(name));
        // The key is a property, or None for a list's items and the values of undeclared keys.
        let mut inner = HashMap::<Option<ByteString>, Vec<Json>>::new();
        let mut descend = |property, value: &Json| {
            if value.text().starts_with(['{', '[']) {
                inner.entry(property).or_default().push(value.clone());
            }
        };
        for value in &values {
            value.items().iter().flatten().for_each(|item| descend(None, item));
            for (name, value) in value.object().unwrap_or_default().iter() {
                if shape.properties.contains_key(name) {
                    descend(Some(name.clone()), value);
                } else if let Some([declared, ..]) = spellings.get(&fold(name)).map(Vec::as_slice) {
                    return Err(CaseError::Parameter((*declared).clone()));
                } else {
                    descend(None, value);
                }
            }
        }
        for (property, values) in inner {
            let schemas = property.map_or(&shape.others, |name| &shape.properties[&name]);
            nodes.extend((!schemas.is_empty()).then(|| (values, schemas.clone(), depth + 1)));
        }
    }
    Ok(())
}

fn fold(name: &str) -> String {
    name.to_uppercase().to_lowercase()
}

/// What the schemas at one place, with all their alternatives, say of the values within.
#[derive(Default)]
struct Shape {
    properties: BTreeMap<ByteString, Vec<Json>>,
    /// The schemas of a list's items, and of the values of undeclared keys.
    others: Vec<Json>,
}

impl Shape {
    fn of(mut schemas: Vec<Json>, root: &Json) -> Self {
        let (mut shape, mut seen) = (Self::default(), HashSet::new());
        while let Some(schema) = schemas.pop().filter(|_| seen.len() < MAX_ALTERNATIVES) {
            if !seen.insert(schema.clone()) {
                continue;
            }
            schemas.extend(schema.items().unwrap_or_default());
            for (keyword, value) in schema.object().unwrap_or_default().iter() {
                match &keyword[..] {
                    "allOf" | "anyOf" | "oneOf" | "then" | "else" => schemas.push(value.clone()),
                    "$ref" => schemas.extend(value.string().and_then(|it| resolve(&it, root))),
                    "items" | "prefixItems" | "additionalProperties" => {
                        shape.others.push(value.clone())
                    }
                    "properties" => {
                        for (name, schema) in value.object().unwrap_or_default().iter() {
                            shape.properties.entry(name.clone()).or_default().push(schema.clone());
                        }
                    }
                    _ => {}
                }
            }
        }
        shape
    }
}

/// Follows a pointer within the schema, such as `#/$defs/File`.
fn resolve(pointer: &str, root: &Json) -> Option<Json> {
    let steps = pointer.strip_prefix('#')?.split('/').skip(1);
    steps.map(|step| step.replace("~1", "/").replace("~0", "~")).try_fold(
        root.clone(),
        |at, step| {
            at.at(&[&step]).or_else(|| at.items()?.get(step.parse::<usize>().ok()?).cloned())
        },
    )
}
