//! Writes the JSON Schemas of tools and answers in a form that the provider takes. A schema that needs
//! no change keeps its bytes.

use std::collections::{HashMap, HashSet};

use crate::json::{Lazy, Node, Raw, Text, Value, Writer, array};

/// Below this depth, a schema is copied as it is.
const MAX_DEPTH: u8 = 32;
/// The limit on the branches that are merged into one object.
const MAX_BRANCHES: usize = 256;
/// Providers refuse these at the top of a tool's schema.
const COMBINATORS: [&str; 5] = ["anyOf", "oneOf", "allOf", "$ref", "not"];
const FREE_FORM: &str = concat!(
    r#"{"type":"object","properties":{"input":{"type":"string"}},"#,
    r#""required":["input"],"additionalProperties":false}"#,
);

#[derive(Clone, Copy, Default)]
pub enum Schema<'a> {
    /// The tool takes no arguments.
    #[default]
    None,
    /// The tool takes one text, as `input`.
    FreeForm,
    Json(Node<'a>),
    /// Google's dialect, with types in capitals and `nullable`.
    OpenApi(Node<'a>),
}

/// What a provider asks of a schema.
#[derive(Clone, Copy, Default)]
pub struct Rules {
    /// Each object forbids other properties. Whatever fits the closed schema fits the open one too.
    pub closed: bool,
    /// There is no `$schema`.
    pub no_draft: bool,
    /// Each array has `items`.
    pub needs_items: bool,
}

impl<'a> Schema<'a> {
    /// Takes a tool's schema. One that is absent or empty means no arguments.
    pub fn of_tool(schema: Node<'a>) -> Self {
        if schema.is_empty() { Self::None } else { Self::Json(schema) }
    }

    /// Describes the schema of a tool's arguments, which must be one object.
    pub fn for_tool(self, rules: Rules) -> impl Value {
        Lazy(move |out| match self {
            Self::None if rules.closed => {
                Raw(r#"{"type":"object","properties":{},"additionalProperties":false}"#).write(out);
            }
            Self::None => Raw(r#"{"type":"object","properties":{}}"#).write(out),
            Self::FreeForm => Raw(FREE_FORM).write(out),
            Self::Json(root) | Self::OpenApi(root) => self.writer(root, rules).tool(root, out),
        })
    }

    /// Describes the schema of an answer.
    pub fn for_answer(self, rules: Rules) -> impl Value {
        Lazy(move |out| match self {
            Self::None | Self::FreeForm => self.for_tool(rules).write(out),
            Self::Json(root) | Self::OpenApi(root) => {
                let writer = self.writer(root, rules);
                obj! { ; |out| writer.members(root, 0, &[], out) }.write(out);
            }
        })
    }

    /// Returns true if OpenAI can enforce the schema once it is closed. For that, every property must be
    /// required.
    pub fn can_be_strict(self) -> bool {
        let (Self::Json(root) | Self::OpenApi(root)) = self else { return true };
        let is_strict = |node: Node| {
            let properties = node.get("properties");
            let is_object = properties.is_object() || node.kind().eq_ignore_ascii_case("object");
            let others = node.get("additionalProperties");
            !is_object
                || (properties.is_object()
                    && matches!(others.raw(), "null" | "false")
                    && properties.members().count() == node.get("required").items().count())
        };
        root.kind().eq_ignore_ascii_case("object")
            && !needs_flattening(root)
            && is_strict(root)
            && root.descendants().all(is_strict)
    }

    fn writer(self, root: Node, rules: Rules) -> SchemaWriter {
        let is_openapi = matches!(self, Self::OpenApi(_));
        let lacks_items = |node: Node| node.kind() == "array" && !node.get("items").is_present();
        let rewrites = is_openapi
            || rules.closed
            || (rules.needs_items && root.descendants().any(lacks_items));
        SchemaWriter { rules, is_openapi, rewrites, is_flattened: false }
    }
}

/// Returns true if a tool's schema is a choice or a combination of schemas.
pub fn needs_flattening(schema: Node) -> bool {
    schema.members().any(|member| COMBINATORS.contains(&member.key()))
}

fn refers_to_branch(member: Node) -> bool {
    let first = member.word().strip_prefix("#/").and_then(|path| path.split('/').next());
    member.key() == "$ref" && first.is_some_and(|key| COMBINATORS.contains(&key))
}

#[derive(Clone, Copy)]
struct SchemaWriter {
    rules: Rules,
    is_openapi: bool,
    /// False if the inner schemas can be copied.
    rewrites: bool,
    /// True if the branches at the top are gone, so that nothing can refer to them.
    is_flattened: bool,
}

impl SchemaWriter {
    fn tool(mut self, root: Node, out: &mut Writer) {
        out.open('{');
        if needs_flattening(root) {
            self.is_flattened = true;
            self.rewrites |= root.descendants().any(refers_to_branch);
            let own = ["type", "properties", "required", "additionalProperties"];
            self.members(root, 0, &[&COMBINATORS[..], &own].concat(), out);
            self.flattened(root, out);
        } else {
            let is_typed = root.kind().eq_ignore_ascii_case("object");
            self.members(root, 0, if is_typed { &[] } else { &["type"] }, out);
            out.member("type", (!is_typed).then_some("object"));
            out.member("properties", (!root.get("properties").is_present()).then_some(Raw("{}")));
        }
        out.close('}');
    }

    /// Writes one object that has the properties of every branch. It requires what they all require.
    fn flattened(self, root: Node, out: &mut Writer) {
        let mut merged = Merged {
            root,
            properties: Vec::new(),
            positions: HashMap::new(),
            seen: HashSet::new(),
            room: root.raw().len(),
        };
        let required = merged.add(root);
        out.member("type", "object");
        out.member("properties", obj! { ; |out| {
            for forms in &merged.properties {
                let any = array(|out| forms.iter().for_each(|form| out.item(self.inner(*form, 1))));
                match forms[..] {
                    [only] => out.member(only.key(), self.inner(only, 1)),
                    _ => out.member(forms[0].key(), obj! { "anyOf": any }),
                }
            }
        }});
        let names = merged.properties.iter().map(|forms| forms[0].key());
        let names: Vec<_> =
            names.filter(|name| required.contains(name)).map(Text::escaped).collect();
        out.member("required", &names[..]);
        out.member("additionalProperties", self.rules.closed.then_some(false));
    }

    fn inner(self, schema: Node, depth: u8) -> impl Value {
        Lazy(move |out| self.write_inner(schema, depth, out))
    }

    fn write_inner(self, schema: Node, depth: u8, out: &mut Writer) {
        if !self.rewrites || depth > MAX_DEPTH || !(schema.is_object() || schema.is_array()) {
            schema.write(out);
        } else if schema.is_array() {
            array(|out| schema.items().for_each(|it| out.item(self.inner(it, depth + 1))))
                .write(out);
        } else {
            obj! { ; |out| self.members(schema, depth, &[], out) }.write(out);
        }
    }

    fn members(self, schema: Node, depth: u8, skipped: &[&str], out: &mut Writer) {
        let is_nullable = self.is_openapi && schema.get("nullable").is_true();
        for member in schema.members().filter(|member| !skipped.contains(&member.key())) {
            let key = if self.is_openapi { standard_key(member.key()) } else { member.key() };
            match key {
                "$schema" if self.rules.no_draft => {}
                "$ref" if self.is_flattened && refers_to_branch(member) => {}
                "$ref" if self.is_openapi => {
                    out.member(key, Text::escaped(member.word().replacen("#/defs/", "#/$defs/", 1)))
                }
                "enum" if self.is_openapi => out.member(key, openapi_enum(schema, is_nullable)),
                "anyOf" if is_nullable => {
                    let branches = array(|out| {
                        member.items().for_each(|it| out.item(self.inner(it, depth + 1)));
                        out.item(obj! { "type": "null" });
                    });
                    out.member(key, branches);
                }
                "nullable" | "propertyOrdering" | "example" if self.is_openapi => {}
                "type" if self.is_openapi && member.is_string() => {
                    let names =
                        [Text::escaped(member.word().to_ascii_lowercase()), Text::escaped("null")];
                    match names[0].as_str() {
                        "type_unspecified" => {}
                        _ if is_nullable && depth > 0 => out.member(key, &names[..]),
                        _ => out.member(key, &names[0]),
                    }
                }
                // Google writes its 64-bit numbers as strings.
                _ if self.is_openapi && (key.starts_with("min") || key.starts_with("max")) => {
                    match member.word().parse::<u64>() {
                        Ok(limit) => out.member(key, limit),
                        Err(_) => out.member(key, member),
                    }
                }
                "items" | "prefixItems" | "anyOf" | "oneOf" | "allOf" | "additionalProperties" => {
                    out.member(key, self.inner(member, depth + 1));
                }
                "properties" | "$defs" | "definitions" if self.rewrites && member.is_object() => {
                    out.member(key, obj! { ; |out| {
                        member.members().for_each(|it| out.member(it.key(), self.inner(it, depth + 1)));
                    }});
                }
                _ => out.member(key, Raw(member.raw())),
            }
        }
        let lacks = |key| {
            !skipped.contains(&key) && !schema.members().any(|it| standard_key(it.key()) == key)
        };
        if self.rules.closed && !lacks("properties") && lacks("additionalProperties") {
            out.member("additionalProperties", false);
        }
        if self.rules.needs_items && schema.kind().eq_ignore_ascii_case("array") && lacks("items") {
            out.member("items", Raw("{}"));
        }
    }
}

/// Describes the values of an `enum` in Google's dialect, where they are strings whatever the type.
fn openapi_enum(schema: Node, is_nullable: bool) -> impl Value {
    let is_integer = schema.kind().eq_ignore_ascii_case("integer");
    array(move |out| {
        for value in schema.get("enum").items() {
            match value.word().parse::<i64>() {
                Ok(number) if is_integer => out.item(number),
                _ => out.item(Raw(value.raw())),
            }
        }
        out.item(is_nullable.then_some(Raw("null")));
    })
}

/// Returns JSON Schema's spelling of a keyword that Google spells otherwise.
fn standard_key(key: &str) -> &str {
    match key {
        "ref" => "$ref",
        "defs" => "$defs",
        "any_of" => "anyOf",
        "additional_properties" => "additionalProperties",
        "property_ordering" => "propertyOrdering",
        "min_items" => "minItems",
        "max_items" => "maxItems",
        "min_length" => "minLength",
        "max_length" => "maxLength",
        "min_properties" => "minProperties",
        "max_properties" => "maxProperties",
        other => other,
    }
}

/// The properties of all the branches of a schema.
struct Merged<'a> {
    root: Node<'a>,
    /// The different forms of each property, in the order in which the properties were met.
    properties: Vec<Vec<Node<'a>>>,
    positions: HashMap<&'a str, usize>,
    /// The addresses of the branches that have been added, since references can form a cycle.
    seen: HashSet<usize>,
    /// The bytes that may still be added. Branches can lie inside one another, and be repeated so.
    room: usize,
}

impl<'a> Merged<'a> {
    /// Adds a branch, and returns the names that it requires.
    fn add(&mut self, schema: Node<'a>) -> HashSet<&'a str> {
        if self.seen.len() >= MAX_BRANCHES || !self.seen.insert(schema.raw().as_ptr().addr()) {
            return HashSet::new();
        }
        for property in schema.get("properties").members() {
            let Some(room) = self.room.checked_sub(property.raw().len()) else { continue };
            self.room = room;
            let position = *self.positions.entry(property.key()).or_insert(self.properties.len());
            match self.properties.get_mut(position) {
                None => self.properties.push(vec![property]),
                Some(forms) if forms.iter().all(|it| it.raw() != property.raw()) => {
                    forms.push(property);
                }
                Some(_) => {}
            }
        }
        let mut required: HashSet<_> = schema.get("required").items().map(Node::word).collect();
        let reference = schema.get("$ref").word().strip_prefix("#/");
        let referred = reference.map(|path| path.split('/').fold(self.root, Node::get));
        for branch in schema.get("allOf").items().chain(referred) {
            required.extend(self.add(branch));
        }
        for key in ["anyOf", "oneOf"] {
            let branches = schema.get(key).items().map(|branch| self.add(branch));
            required.extend(
                branches
                    .reduce(|mut all, next| {
                        all.retain(|name| next.contains(name));
                        all.shrink_to_fit();
                        all
                    })
                    .unwrap_or_default(),
            );
        }
        required
    }
}
