//! Finds the models and the stored objects that a request names.
//!
//! Only the places that a vendor's API defines are read, so a caller's own JSON (schemas, arguments,
//! metadata) is never taken for a reference. A provider's parser may differ from ours, so every
//! repetition of a key counts, in any case and with or without its underscores.

use std::borrow::Cow;
use std::ops::Range;

use greenroom_protocol::{Json, split};

use super::places::{NameKind, Node, normalize};
use super::{ApiFormat, InvalidParameter, edit, stored};

const MAX_DEPTH: usize = 24;
/// The most references in one request, which leaves room for the largest batch that the vendors take.
const MAX_REFERENCES: usize = 250_000;
/// These tools and plugins of OpenRouter choose among all of its models, unless they have these keys.
const MODEL_CHOOSERS: [(&str, &[&str]); 3] = [
    ("openrouter:advisor", &["model"]),
    ("openrouter:fusion", &["model", "analysismodels"]),
    ("fusion", &["model", "analysismodels"]),
];

/// The kind of thing that a reference names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ReferenceKind {
    /// A model that the provider may run.
    Model,
    /// A model, or a wildcard of models, among which the provider's router chooses.
    ModelPattern,
    /// A parameter that leaves the choice of a model to the provider.
    AnyModel,
    /// A stored object that the provider would read or change.
    Object,
    /// A stored file of requests that the provider would run.
    BatchInput,
    /// An id that a client repeats from an earlier answer, which may never have been stored.
    Replayed,
}

/// One name in a request, and where it stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub kind: ReferenceKind,
    pub name: String,
    range: Range<usize>,
    is_json: bool,
}

/// Returns the references in a body that is valid JSON, in their order.
pub fn in_json(format: ApiFormat, body: &str) -> Result<Vec<Reference>, InvalidParameter> {
    let mut finder = Finder::new(format, body.as_bytes());
    finder.value(Node::Request, body.trim_ascii(), 0)?;
    Ok(finder.found)
}

/// Returns the references in a query. They have no range in the body, so they cannot be renamed.
pub fn in_query<'a>(
    format: ApiFormat,
    pairs: impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)>,
) -> Result<Vec<Reference>, InvalidParameter> {
    let mut found = Vec::new();
    for (name, value) in pairs {
        let mut finder = Finder::new(format, value.as_bytes());
        finder.field(&name, value.as_bytes())?;
        found.append(&mut finder.found);
    }
    Ok(found)
}

/// Returns the references in a multipart form, and whether it uploads a batch, whose requests are
/// read too.
pub fn in_form(
    format: ApiFormat,
    content_type: &str,
    body: &[u8],
) -> Result<(Vec<Reference>, bool), InvalidParameter> {
    let fields = edit::form_fields(content_type, body)
        .filter(|_| body.trim_ascii_start().starts_with(b"--"))
        .ok_or_else(|| InvalidParameter::new("body", "is not well-formed multipart/form-data"))?;
    let is_batch = fields
        .iter()
        .any(|(name, range)| name == "purpose" && body[range.clone()].starts_with(b"batch"));
    let mut finder = Finder::new(format, body);
    for (name, range) in fields {
        if is_batch && name != "purpose" && !name.starts_with("expires_after") {
            finder.batch(&body[range])?;
        } else {
            finder.field(&name, &body[range])?;
        }
    }
    Ok((finder.found, is_batch))
}

/// Returns the body with new names in place of these references, which must be in their order.
pub fn rename(body: &[u8], changes: &[(&Reference, String)]) -> Vec<u8> {
    let (mut renamed, mut copied) = (Vec::with_capacity(body.len()), 0);
    for (reference, name) in changes {
        renamed.extend(body.get(copied..reference.range.start).unwrap_or_default());
        match reference.is_json {
            true => renamed.extend(Json::of(name).text().as_bytes()),
            false => renamed.extend(name.as_bytes()),
        }
        copied = reference.range.end;
    }
    renamed.extend(body.get(copied..).unwrap_or_default());
    renamed
}

struct Finder<'a> {
    format: ApiFormat,
    body: &'a [u8],
    found: Vec<Reference>,
}

/// Returns a JSON string's contents. Any other value, or a string with a broken escape, stands for
/// itself.
fn unquote(text: &str) -> Cow<'_, str> {
    match text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if !inner.contains('\\') => inner.into(),
        _ => serde_json::from_str::<String>(text).map_or(text.into(), Cow::Owned),
    }
}

fn members(object: &str) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    let mut parts = split::parts(object);
    std::iter::from_fn(move || Some((normalize(unquote(parts.next()?)), parts.next()?)))
}

/// The members of an object that decide what its other members mean.
#[derive(Default)]
struct Siblings<'a> {
    /// The values of `type`, or of a plugin's `id`.
    types: Vec<Cow<'a, str>>,
    has_role: bool,
    has_model: bool,
}

impl<'a> Siblings<'a> {
    fn of(node: Node, object: &'a str) -> Self {
        let mut siblings = Self::default();
        if matches!(node, Node::Item | Node::Tool | Node::Fallback) {
            for (key, value) in members(object) {
                match &*key {
                    "type" => siblings.types.push(unquote(value)),
                    "id" if node == Node::Tool => siblings.types.push(unquote(value)),
                    "role" => siblings.has_role = true,
                    "model" => siblings.has_model = true,
                    _ => {}
                }
            }
        }
        siblings
    }

    fn is(&self, test: impl Fn(&str) -> bool) -> bool {
        self.types.iter().any(|each| test(each))
    }

    /// Returns what an input item's `id` refers to. Messages and function calls carry their own
    /// content.
    fn item_id(&self) -> Option<Node> {
        let is_complete = |kind: &str| {
            matches!(kind, "message" | "function_call" | "custom_tool_call")
                || kind.ends_with("_output")
        };
        if self.is(|kind| matches!(kind, "item_reference" | "null"))
            || (self.types.is_empty() && !self.has_role)
        {
            return Some(Node::Name(NameKind::Object("")));
        }
        self.is(|kind| !is_complete(kind)).then_some(Node::Name(NameKind::Replayed))
    }
}

impl<'a> Finder<'a> {
    fn new(format: ApiFormat, body: &'a [u8]) -> Self {
        Self { format, body, found: Vec::new() }
    }

    fn value(&mut self, node: Node, text: &str, depth: usize) -> Result<(), InvalidParameter> {
        match text.as_bytes().first() {
            _ if depth > MAX_DEPTH => Err(InvalidParameter::new("body", "is nested too deeply")),
            None | Some(b'n') => Ok(()),
            _ if node == Node::Name(NameKind::AnyModel) => self.name(node, text, true),
            Some(b'[') => split::parts(text).try_for_each(|it| self.value(node, it, depth + 1)),
            Some(b'{') => self.object(node, text, depth),
            Some(_) => self.name(node, text, true),
        }
    }

    fn object(&mut self, node: Node, text: &str, depth: usize) -> Result<(), InvalidParameter> {
        let siblings = Siblings::of(node, text);
        for (key, value) in members(text) {
            let child = match (node, &*key) {
                (Node::Item, "id") => siblings.item_id(),
                // In any other tool these are the caller's own schema.
                (Node::Tool, "parameters") => {
                    siblings.is(|kind| kind.starts_with("openrouter:")).then_some(Node::Tool)
                }
                // LiteLLM maps the name of a model to its fallbacks.
                (Node::Fallback, _) if !siblings.has_model => {
                    node.child(self.format, &key).or(Some(Node::Name(NameKind::Model)))
                }
                _ => node.child(self.format, &key),
            };
            if let Some(child) = child {
                self.value(child, value, depth + 1)?;
            }
        }
        for (kind, needed) in MODEL_CHOOSERS {
            if !siblings.is(|each| each == kind) {
                continue;
            }
            let settings = members(text).filter(|(key, _)| key == "parameters").last();
            let settings = settings.map_or(text, |(_, settings)| settings);
            let is_given = |wanted: &&str| {
                members(settings).any(|(key, value)| key == *wanted && value.contains('"'))
            };
            if !needed.iter().all(is_given) {
                return self.push(ReferenceKind::AnyModel, kind.into(), text, true);
            }
        }
        Ok(())
    }

    /// Reads a field of a form or a query, whose name is a path such as `svg[model]`.
    fn field(&mut self, name: &str, value: &[u8]) -> Result<(), InvalidParameter> {
        let mut keys = name.split(['[', ']', '.']).filter(|key| key.contains(char::is_alphabetic));
        let node = keys
            .try_fold(Node::Request, |node, key| node.child(self.format, &normalize(key.into())));
        let Some((node, text)) = node.zip(str::from_utf8(value).ok()) else { return Ok(()) };
        if text.trim_start().starts_with(['{', '[']) && is_json(text) {
            return self.value(node, text.trim_ascii(), 0);
        }
        self.name(node, text, false)
    }

    /// Reads a file with one request on each line.
    fn batch(&mut self, file: &[u8]) -> Result<(), InvalidParameter> {
        let malformed = || InvalidParameter::new("file", "must hold one JSON request on each line");
        let text = str::from_utf8(file).map_err(|_| malformed())?;
        for line in text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim_ascii) {
            if !line.is_empty() && !is_json(line) {
                return Err(malformed());
            }
            self.value(Node::Request, line, 0)?;
        }
        Ok(())
    }

    fn name(&mut self, node: Node, text: &str, is_json: bool) -> Result<(), InvalidParameter> {
        let name_kind = match node {
            Node::Name(name_kind) => name_kind,
            Node::Fallback => NameKind::Model,
            _ => return Ok(()),
        };
        let name = if is_json { unquote(text) } else { text.into() };
        let id = |collection| stored::object_id(self.format, collection, &name);
        let (kind, name) = match name_kind {
            NameKind::Model if node == Node::Fallback && name == "default" => {
                (ReferenceKind::AnyModel, "fallbacks".into())
            }
            NameKind::Model => (ReferenceKind::Model, name.to_string()),
            NameKind::ModelPattern => (ReferenceKind::ModelPattern, name.to_string()),
            NameKind::AnyModel => (ReferenceKind::AnyModel, "router settings".into()),
            _ if name.is_empty() => return Ok(()),
            // The vendors' own skills have plain names, such as `xlsx`.
            NameKind::Skill if !name.starts_with("skill") => return Ok(()),
            NameKind::Skill => (ReferenceKind::Object, id("skills")),
            // A prebuilt voice has a plain name, such as `Kore`.
            NameKind::Voice if !name.starts_with("voice_") && !name.starts_with("voices/") => {
                return Ok(());
            }
            NameKind::Voice => (ReferenceKind::Object, id("voices")),
            NameKind::Logs if !matches!(&*name, "stored_completions" | "responses" | "logs") => {
                return Ok(());
            }
            NameKind::Logs => (ReferenceKind::Object, name.to_string()),
            NameKind::Container if matches!(&*name, "auto" | "remote") => return Ok(()),
            NameKind::Container => (ReferenceKind::Object, id("environments")),
            NameKind::Object("files") if name.starts_with("http") => match stored::file_at(&name) {
                Some(id) => (ReferenceKind::Object, id),
                None => return Ok(()),
            },
            NameKind::Address => match stored::file_at(&name) {
                Some(id) => (ReferenceKind::Object, id),
                None => return Ok(()),
            },
            NameKind::Object(collection) => (ReferenceKind::Object, id(collection)),
            NameKind::BatchInput => (ReferenceKind::BatchInput, id("files")),
            NameKind::Replayed => (ReferenceKind::Replayed, name.to_string()),
        };
        self.push(kind, name, text, is_json)
    }

    /// Adds a reference. `text` must be a slice of the body.
    fn push(
        &mut self,
        kind: ReferenceKind,
        name: String,
        text: &str,
        is_json: bool,
    ) -> Result<(), InvalidParameter> {
        if self.found.len() >= MAX_REFERENCES {
            return Err(InvalidParameter::new("body", "names too many models and stored objects"));
        }
        let start = text.as_ptr().addr().saturating_sub(self.body.as_ptr().addr());
        self.found.push(Reference { kind, name, range: start..start + text.len(), is_json });
        Ok(())
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}
