//! Qualifies resource URIs so that two servers' equal URIs differ, and matches URIs against
//! templates.

use bytestring::ByteString;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::json::{Json, Object};

const MAX_LINK_DEPTH: usize = 8;
const PREFIX: &str = "greenroom://";
/// Clients know an app by its scheme, so that stays.
const APP_PREFIX: &str = "ui://greenroom/";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Returns a server's name as one segment of a URL.
pub fn segment(server: &str) -> String {
    utf8_percent_encode(server, RESERVED).to_string()
}

/// Returns a URI that also names its server. The server's own text follows unchanged, so a template
/// stays a template.
pub fn qualify(server: &str, uri: &str) -> String {
    let prefix = if uri.starts_with("ui://") { APP_PREFIX } else { PREFIX };
    format!("{prefix}{}/{uri}", segment(server))
}

/// Returns the server's name and its own URI.
pub fn unqualify(uri: &str) -> Option<(String, &str)> {
    let (server, own) =
        uri.strip_prefix(PREFIX).or(uri.strip_prefix(APP_PREFIX))?.split_once('/')?;
    Some((percent_decode_str(server).decode_utf8().ok()?.into_owned(), own))
}

/// Returns how much of `uri` an RFC 6570 template spells out, or `None` if it cannot produce it. An
/// expression matches any text, since servers differ on whether `{path}` may hold a slash.
pub fn template_fit(template: &str, uri: &str) -> Option<usize> {
    let mut parts = template.split('{');
    let head = parts.next()?;
    let mut literals: Vec<_> =
        parts.map(|part| part.split_once('}').map_or(part, |(_, text)| text)).collect();
    let fit = head.len() + literals.iter().map(|text| text.len()).sum::<usize>();
    let Some(tail) = literals.pop() else { return (template == uri).then_some(fit) };
    let middle = uri.strip_prefix(head)?.strip_suffix(tail)?;
    literals.iter().try_fold(middle, |rest, text| Some(rest.split_once(text)?.1))?;
    Some(fit)
}

/// Shows `change` each resource URI in a result or a definition, and puts in what it returns.
/// Returns `None` if nothing changed. Text and structured content are the server's own words, and
/// are not looked into.
pub fn relink(
    value: &Json,
    change: &mut impl FnMut(&ByteString) -> Option<String>,
) -> Option<Json> {
    value.mentions("ri\"").then(|| walk(value, false, MAX_LINK_DEPTH, change))?
}

fn walk(
    value: &Json,
    in_meta: bool,
    depth: usize,
    change: &mut impl FnMut(&ByteString) -> Option<String>,
) -> Option<Json> {
    let depth = depth.checked_sub(1)?;
    let mut changed = false;
    let mut keep =
        |new: Option<Json>, old: &Json| new.inspect(|_| changed = true).unwrap_or(old.clone());
    if !value.is_object() {
        let items = value.text().starts_with('[').then(|| value.items())??;
        let items: Vec<Json> =
            items.iter().map(|item| keep(walk(item, in_meta, depth, change), item)).collect();
        return changed.then(|| Json::array(&items));
    }
    let members = value.object()?;
    let members = members.iter().map(|(key, member)| {
        let new = match key.as_ref() {
            name if name == "uri" || (in_meta && name.ends_with("Uri")) => {
                member.string().and_then(|uri| change(&uri)).map(|uri| Json::of(&uri))
            }
            "_meta" => walk(member, true, depth, change),
            "content" | "contents" | "messages" | "resource" => {
                walk(member, in_meta, depth, change)
            }
            _ => in_meta.then(|| walk(member, true, depth, change)).flatten(),
        };
        (key.clone(), keep(new, member))
    });
    let members: Object = members.collect();
    changed.then(|| members.to_json())
}

/// Returns whether an update of `uri` concerns a subscriber of `subscribed`, which includes what is
/// below it.
pub fn is_within(uri: &str, subscribed: &str) -> bool {
    uri.strip_prefix(subscribed).is_some_and(|rest| {
        rest.is_empty() || subscribed.ends_with('/') || rest.starts_with(['/', '#', '?'])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_qualified_uri_leads_back() {
        let qualified = qualify("my/files é", "file:///a b?c#d");
        assert_eq!(unqualify(&qualified), Some(("my/files é".into(), "file:///a b?c#d")));
    }

    #[test]
    fn links_are_rewritten_and_the_servers_own_words_are_not() {
        let shape = |uri: &str| {
            let links =
                format!(r#""content":[{{"uri":"{uri}"}},{{"resource":{{"uri":"{uri}"}}}}]"#);
            let app = format!(r#""_meta":{{"ui":{{"resourceUri":"{uri}"}}}}"#);
            format!(r#"{{{links},{app},"structuredContent":{{"uri":"a"}}}}"#)
        };
        let result = Json::parse(&shape("a").into()).unwrap();
        assert_eq!(relink(&result, &mut |_| Some("b".into())).unwrap().text(), shape("b"));
        assert_eq!(relink(&result, &mut |_| None), None);
    }

    #[test]
    fn templates_match_by_their_literal_parts() {
        assert_eq!(template_fit("db://{table}/rows/{id}", "db://t/rows/1"), Some(11));
        assert_eq!(template_fit("db://{table}/rows/{id}", "db://t/cols/1"), None);
        assert_eq!(template_fit("file:///{+path}.md", "file:///a/b.md"), Some(11));
        assert_eq!(template_fit("a://b", "a://bc"), None);
    }

    #[test]
    fn a_sibling_with_a_longer_name_is_not_within() {
        assert!(is_within("file:///a/b", "file:///a"));
        assert!(!is_within("file:///ab", "file:///a"));
    }
}
