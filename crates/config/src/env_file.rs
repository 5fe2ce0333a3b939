//! Parses files of `NAME=value` lines. Nothing in them expands, so a `$` in a password stays as it
//! is.

use std::collections::BTreeMap;

use super::error::{Location, Result};

const HARMLESS_VARIABLES: &[&str] =
    &["HOME", "LANG", "LOGNAME", "OLDPWD", "PATH", "PWD", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];

/// The values of variables, by name.
pub type Variables = BTreeMap<String, String>;

/// Parses the text of an env file.
pub fn parse(text: &str, file: &Location) -> Result<Variables> {
    let mut variables = Variables::new();
    let mut lines = text.lines().zip(1..);
    while let Some((line, number)) = lines.next() {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, value) = (line.strip_prefix("export ").unwrap_or(line).split_once('='))
            .filter(|(name, _)| is_name(name.trim()))
            .ok_or_else(|| file.at(number).error("expected NAME=value"))?;
        let value = match value.trim_start().split_at_checked(1) {
            Some((quote @ ("\"" | "'"), rest)) => {
                let later = lines.by_ref().map(|(line, _)| line);
                unquote(quote, std::iter::once(rest).chain(later)).ok_or_else(|| {
                    file.at(number).error("a quoted value must end with its closing quote")
                })?
            }
            _ => without_comment(value).into(),
        };
        variables.insert(name.trim().into(), value);
    }
    Ok(variables)
}

/// Returns true if the text can be the name of a variable.
pub fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '.')
}

/// Returns true for a well-known variable that holds no secret.
pub fn is_harmless(variable: &str) -> bool {
    HARMLESS_VARIABLES.contains(&variable) || variable.starts_with("XDG_")
}

fn without_comment(text: &str) -> &str {
    let end = [" #", "\t#"].iter().filter_map(|mark| text.find(mark)).min();
    text[..end.unwrap_or(text.len())].trim()
}

/// Returns the text up to the closing quote, which may be on a later line.
fn unquote<'a>(quote: &str, lines: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut value = String::new();
    for line in lines {
        let mut chars = line.chars();
        while let Some(c) = chars.next() {
            match c {
                _ if quote.starts_with(c) => {
                    return without_comment(chars.as_str()).is_empty().then_some(value);
                }
                '\\' if quote == "\"" && chars.as_str().starts_with(['n', '"', '\\', '$']) => {
                    value.extend(chars.next().map(|c| if c == 'n' { '\n' } else { c }));
                }
                _ => value.push(c),
            }
        }
        value.push('\n');
    }
    None
}
