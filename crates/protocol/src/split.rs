//! Finds where the parts of an object or an array begin and end.
//!
//! The text is known to be valid JSON, so nothing is checked again, and strings are passed over many
//! bytes at a time. On any other text the parts mean nothing, but nothing panics.

/// Returns an array's items, or an object's keys and values in turn.
pub fn parts(container: &str) -> impl Iterator<Item = &str> {
    let (bytes, mut at) = (container.as_bytes(), 1);
    std::iter::from_fn(move || {
        while is_between(*bytes.get(at)?) {
            at += 1;
        }
        let start = at;
        at = match bytes[start] {
            b'}' | b']' => return None,
            b'"' => string_end(bytes, start)?,
            b'{' | b'[' => container_end(bytes, start)?,
            _ => start + bytes[start..].iter().position(|&byte| ends_scalar(byte))?,
        };
        container.get(start..at)
    })
}

fn is_between(byte: u8) -> bool {
    matches!(byte, b',' | b':' | b' ' | b'\t' | b'\n' | b'\r')
}

fn ends_scalar(byte: u8) -> bool {
    is_between(byte) || matches!(byte, b'}' | b']')
}

fn string_end(bytes: &[u8], mut quote: usize) -> Option<usize> {
    loop {
        quote += 1 + memchr::memchr(b'"', &bytes[quote + 1..])?;
        let backslashes = bytes[..quote].iter().rev().take_while(|&&byte| byte == b'\\').count();
        if backslashes % 2 == 0 {
            return Some(quote + 1);
        }
    }
}

fn container_end(bytes: &[u8], start: usize) -> Option<usize> {
    let (mut at, mut depth) = (start + 1, 1_usize);
    while depth > 0 {
        match bytes.get(at)? {
            b'"' => at = string_end(bytes, at)? - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    Some(at)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::value::RawValue;

    use super::*;

    fn json_text() -> impl Strategy<Value = String> {
        let string = r#""([a,:é \[\]{}]|\\\\|\\"|\\u005c|\\n){0,6}""#;
        let spaced = |text| ("[ \t\r\n]{0,2}", text, "[ \t\r\n]{0,2}");
        let leaf = prop_oneof![r"null|false|-?[1-9](\.[0-9])?(E\+1)?", string];
        leaf.prop_recursive(4, 32, 4, move |inner| {
            let item = spaced(inner).prop_map(|(before, text, after)| before + &text + &after);
            let member = (string, item.clone()).prop_map(|(key, value)| format!("{key} :{value}"));
            let all = |parts| prop::collection::vec(parts, 0..4).prop_map(|all| all.join(","));
            prop_oneof![
                all(item.boxed()).prop_map(|items| format!("[{items}]")),
                all(member.boxed()).prop_map(|members| format!("{{{members}}}")),
            ]
        })
    }

    proptest! {
        #![proptest_config(greenroom_fuzz::seeded())]

        #[test]
        fn the_parts_are_those_that_serde_finds(items in prop::collection::vec(json_text(), 0..6)) {
            let text = format!("[{}]", items.join(", "));
            let expected: Vec<&RawValue> = serde_json::from_str(&text).unwrap();
            let expected: Vec<&str> = expected.into_iter().map(RawValue::get).collect();
            prop_assert_eq!(parts(&text).collect::<Vec<_>>(), expected);
        }

        #[test]
        fn any_other_text_is_at_worst_split_wrongly(text in r#"[a1é"\\,: \[\]{}]{0,24}"#) {
            prop_assert!(parts(&text).map(str::len).sum::<usize>() <= text.len());
        }
    }
}
