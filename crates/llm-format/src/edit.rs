//! Edits a request, and leaves every other byte of it alone.
//!
//! The provider reads the body with a parser of its own. A body in which that parser could find
//! another model than the one that was authorised is refused.

use std::ops::Range;

use greenroom_protocol::Json;
use greenroom_protocol::json::looks_like;
use memchr::memmem;

use super::InvalidParameter;

/// Replaces or adds one top-level member. Returns None if the key is repeated or has a look-alike.
pub fn set_member(body: &Json, key: &'static str, value: &Json) -> Option<Json> {
    let (object, body) = (body.object()?, body.text());
    let mut duplicates = object.iter().filter(|(name, _)| looks_like(name, key));
    let (range, lead) = match (duplicates.next(), duplicates.next()) {
        (Some((name, old)), None) if name == key => {
            // A member is a slice of the body.
            let start = old.text().as_ptr().addr().checked_sub(body.as_ptr().addr())?;
            (start..start + old.text().len(), String::new())
        }
        (None, _) => {
            let end = body.rfind('}')?;
            let comma = if object.is_empty() { "" } else { "," };
            (end..end, format!("{comma}{}:", Json::of(key).text()))
        }
        _ => return None,
    };
    let pieces = [body.get(..range.start)?, &lead, value.text(), body.get(range.end..)?];
    Some(Json::assembled(pieces.concat()))
}

/// Returns the value and the byte range of the one `model` field of a multipart body.
pub fn form_model(
    content_type: &str,
    body: &[u8],
) -> Result<(String, Range<usize>), InvalidParameter> {
    let refuse = |problem| InvalidParameter::new("model", problem);
    let malformed = || refuse("cannot be read: the body is not well-formed multipart/form-data");
    if boundary(content_type).is_none() {
        return Err(refuse("must be sent as multipart/form-data, with one boundary"));
    }
    let fields = form_fields(content_type, body).ok_or_else(malformed)?.into_iter();
    let values: Vec<_> =
        fields.filter(|(name, _)| looks_like(name, "model")).map(|(_, range)| range).collect();
    match values.as_slice() {
        [] => Err(refuse("is required")),
        [range] => match str::from_utf8(&body[range.clone()]) {
            Ok(model) => Ok((model.to_owned(), range.clone())),
            Err(_) => Err(refuse("must be text")),
        },
        _ => Err(refuse("is given more than once")),
    }
}

/// Returns the name and the value's byte range of each field of a multipart body, or None if the body
/// is malformed.
pub(super) fn form_fields(content_type: &str, body: &[u8]) -> Option<Vec<(String, Range<usize>)>> {
    let field = |part: Range<usize>| {
        let bytes = body.get(part.clone())?;
        let head = memmem::find(bytes, b"\r\n\r\n")?;
        let name = field_name(&String::from_utf8_lossy(&bytes[..head]))?.to_owned();
        Some((name, part.start + head + 4..part.end))
    };
    parts(body, boundary(content_type)?)?.into_iter().map(field).collect()
}

fn boundary(content_type: &str) -> Option<&str> {
    parameter(content_type, "multipart/form-data", "boundary")
}

/// Returns the byte range of each part, with its headers.
fn parts(body: &[u8], boundary: &str) -> Option<Vec<Range<usize>>> {
    let delimiter = format!("--{boundary}");
    let (mut parts, mut open, mut closed) = (Vec::new(), None, false);
    for at in memmem::find_iter(body, &delimiter) {
        let (before, after) = (&body[..at], &body[at + delimiter.len()..]);
        let begins_line = matches!(before.last(), None | Some(b'\n' | b'\r'));
        let ends_there =
            after.starts_with(b"--") || after.first().is_none_or(u8::is_ascii_whitespace);
        if !(begins_line && ends_there) {
            continue;
        }
        if closed {
            return None;
        }
        if let Some(start) = open {
            parts.push(start..before.strip_suffix(b"\r\n")?.len());
        }
        closed = after.starts_with(b"--");
        if !closed {
            open = Some(body.len() - after.strip_prefix(b"\r\n")?.len());
        }
    }
    closed.then_some(parts)
}

fn field_name(headers: &str) -> Option<&str> {
    let mut disposition = None;
    for line in headers.split("\r\n") {
        let (name, value) = line.split_once(':')?;
        let is_folded = name.contains([' ', '\t']) || line.contains(['\r', '\n']);
        let is_disposition = name.eq_ignore_ascii_case("content-disposition");
        // Go decodes a quoted-printable part before its handler sees it.
        let is_encoded = name.eq_ignore_ascii_case("content-transfer-encoding")
            && !["binary", "8bit", "7bit"].iter().any(|it| value.trim().eq_ignore_ascii_case(it));
        if is_folded || is_encoded || (is_disposition && disposition.replace(value).is_some()) {
            return None;
        }
    }
    parameter(disposition?, "form-data", "name")
}

/// Returns the parameter `key` of a header such as `kind; key="value"`, if it occurs once and has no
/// escapes.
fn parameter<'a>(header: &'a str, kind: &str, key: &str) -> Option<&'a str> {
    let (mut quoted, mut escaped) = (false, false);
    let mut pieces = header.split(|letter| {
        quoted ^= letter == '"' && !escaped;
        escaped = letter == '\\' && !escaped;
        letter == ';' && !quoted
    });
    pieces.next().filter(|found| found.trim().eq_ignore_ascii_case(kind))?;
    let mut duplicates = pieces.filter_map(|piece| piece.split_once('=')).filter(|(name, _)| {
        name.split('*').next().is_some_and(|stem| stem.trim().eq_ignore_ascii_case(key))
    });
    let (name, value) = duplicates.next()?;
    let value = value.trim().trim_matches('"');
    let is_plain = !name.contains('*') && !value.is_empty() && !value.contains(['\\', '"']);
    (is_plain && duplicates.next().is_none()).then_some(value)
}
