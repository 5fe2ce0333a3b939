//! Reads a server's `prefix`, and the keys that choose and reword its tools.

use std::collections::BTreeMap;

use greenroom_protocol::curation::{Curation, Override};
use greenroom_protocol::pattern::Pattern;
use greenroom_protocol::{Json, Object};

use super::error::{Result, quote, suggest};
use super::field::Field;
use super::section::{Section, allow_list};

/// The annotations that MCP defines. Clients refuse a whole list in which one has the wrong type.
const ANNOTATIONS: [&str; 5] =
    ["title", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];

/// Reads the keys of a server that choose and reword its tools.
pub fn read(server: &Section) -> Result<Curation> {
    Ok(Curation {
        tools: allow_list(server, "tools")?.map(globs).transpose()?,
        denied: server.get("denyTools", globs)?.unwrap_or_default(),
        disabled: server.get("disabledTools", Field::words)?.unwrap_or_default(),
        read_only: server.get("readOnlyTools", Field::words)?.unwrap_or_default(),
        overrides: server.get("overrides", overrides)?.unwrap_or_default(),
    })
}

/// Reads a server's `prefix`, where `true` means the server's name and `false` means none.
pub fn prefix(field: Field, server: &str) -> Result<Option<String>> {
    if let Ok(flag) = field.flag() {
        return Ok(flag.then(|| server.into()));
    }
    // One `_` is put after it in any case.
    let text = field.word()?;
    let prefix = Some(text.strip_suffix('_').unwrap_or(&text)).filter(|text| is_legal(text));
    let message = "must be true or false, or letters, digits, `_` and `-`";
    prefix.map(|prefix| Some(prefix.into())).ok_or_else(|| field.error(message))
}

fn is_legal(name: &str) -> bool {
    !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

fn globs(list: Field) -> Result<Vec<Pattern>> {
    list.list(|field| super::pattern::read(field, &field.word()?))
}

fn overrides(field: Field) -> Result<BTreeMap<String, Override>> {
    let mut all: BTreeMap<String, Override> = BTreeMap::new();
    for entry in field.entries()? {
        let section = Section::new(entry, &["name", "description", "annotations", "arguments"])?;
        let new = Override {
            name: section.get("name", name)?,
            description: section.get("description", Field::text)?,
            annotations: section
                .get("annotations", |all| members(all, annotation))?
                .unwrap_or_default(),
            arguments: section.get("arguments", |all| members(all, value))?.unwrap_or_default(),
        };
        if let Some((other, _)) =
            all.iter().find(|(_, it)| it.name.is_some() && it.name == new.name)
        {
            return Err(entry.error(format!("gets the same `name` as `{other}`")));
        }
        all.insert(entry.key.into(), new);
    }
    Ok(all)
}

fn name(field: Field) -> Result<String> {
    let name = Some(field.word()?).filter(|name| is_legal(name));
    name.ok_or_else(|| field.error("takes letters, digits, `_` and `-`"))
}

fn members(field: Field, read: fn(Field) -> Result<Json>) -> Result<Object> {
    field.entries()?.into_iter().map(|entry| Ok((entry.key.into(), read(entry)?))).collect()
}

fn value(field: Field) -> Result<Json> {
    Ok(if field.node.is_null() { Json::NULL } else { Json::of(&field.json()?) })
}

fn annotation(field: Field) -> Result<Json> {
    match field.key {
        "title" => Ok(Json::of(&field.text()?)),
        hint if ANNOTATIONS.contains(&hint) => Ok(Json::of(&field.flag()?)),
        other => {
            let advice = suggest(other, &ANNOTATIONS);
            field.warn(format!("{} is not one of MCP's annotations; {advice}", quote(other)));
            value(field)
        }
    }
}
