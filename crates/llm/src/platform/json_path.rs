//! Edits the values at a path in a JSON body, and keeps the bytes of all others.
//!
//! A path is keys joined by dots, in which `*` stands for each item of an array.

use greenroom_protocol::Json;

/// Shows `change` each value at the path, and puts in what it returns. Returns None if nothing
/// changed. A value that becomes `{}` is removed.
pub fn rewrite(
    value: &Json,
    path: &'static str,
    change: &impl Fn(&Json) -> Option<Json>,
) -> Option<Json> {
    match path.split_once('.').unwrap_or((path, "")) {
        ("", _) => change(value),
        ("*", rest) => {
            let (mut items, mut has_changed) = (value.items()?, false);
            items.retain_mut(|item| {
                let Some(new) = rewrite(item, rest, change) else { return true };
                (*item, has_changed) = (new, true);
                *item != Json::EMPTY
            });
            has_changed.then(|| Json::array(&items))
        }
        (key, rest) => {
            let mut members = value.object()?;
            match rewrite(members.get(key)?, rest, change)? {
                new if new == Json::EMPTY => members.retain(|name| name != key),
                new => members.set(key, new),
            }
            Some(members.to_json())
        }
    }
}

/// Removes the values at the path. Returns None if there are none.
pub fn remove(value: &Json, path: &'static str) -> Option<Json> {
    let key = path.rsplit('.').next()?;
    value.mentions(&format!("\"{key}\"")).then(|| rewrite(value, path, &|_| Some(Json::EMPTY)))?
}
