//! JSON that a hook would read in one way, and the server or client behind it maybe in another.

use std::borrow::Cow;
use std::collections::HashMap;

use bytestring::ByteString;
use greenroom_protocol::{Json, Object};

/// In one object, at any depth and however it is escaped. Some parsers keep the first value and some
/// the last. This takes one pass, where opening each level would take many.
pub fn repeats_a_key(json: &Json) -> bool {
    // The keys of the objects that are open, and where those of each begin.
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

/// Keys with half of a surrogate pair count as one, since parsers replace that half.
fn unquote(string: &str) -> Cow<'_, str> {
    match string.contains('\\') {
        true => serde_json::from_str(string).unwrap_or(Cow::Borrowed("\u{fffd}")),
        false => Cow::Borrowed(string.trim_matches('"')),
    }
}

/// The parameter that an argument names in another case. A server written in Go obeys such an
/// argument, and a hook that looks for the parameter does not find it.
pub fn miscased_parameter(arguments: &Object, tool: &Json) -> Option<ByteString> {
    let fold = |name: &str| name.to_uppercase().to_lowercase();
    let parameters = tool.at(&["inputSchema", "properties"])?.object()?;
    let mut spellings = HashMap::<_, Vec<_>>::new();
    parameters.iter().for_each(|(name, _)| spellings.entry(fold(name)).or_default().push(name));
    arguments.iter().find_map(|(name, _)| {
        let declared = spellings.get(&fold(name)).filter(|all| !all.contains(&name))?;
        declared.first().map(|&name| name.clone())
    })
}
