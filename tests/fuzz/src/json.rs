//! Mutates JSON text in ways that leave it valid JSON.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::value::RawValue;

#[rustfmt::skip]
const VALUES: &[&str] = &[
    "null", "true", "false", "0", "-0", "-1", "1", "0.5", "127", "128", "4294967296", "9223372036854775807",
    "18446744073709551615", "18446744073709551616", "1e999", "1E-999", "[]", "{}", "[null]", "[ [],\r\n{} ]",
    r#""""#, r#"" ""#, r#""7""#, r#""\\""#, r#""\"}],\n""#, r#""é\u0000😀""#, r#""\ud800""#, r#"{"\ud800":1}"#,
];
const KEYS: &[&str] = &[r#""""#, r#""x""#, r#""ID""#, r#""idé""#, r#""\"id""#, r#""Model""#];
/// This depth is past serde_json's limit.
const NESTING: usize = 200;

#[derive(Clone, Debug)]
enum Change {
    Replace(&'static str),
    /// Replaces the value with another value of the same text.
    Graft(Index),
    Nest(usize),
    Drop(Index),
    Repeat(Index),
    Swap(Index, Index),
    Add(&'static str, &'static str),
}

/// Returns the text with values of the wrong type or size, and members lost, repeated, added or out of
/// order.
pub fn mutated(text: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    let change = prop_oneof![
        6 => select(VALUES).prop_map(Change::Replace),
        2 => any::<Index>().prop_map(Change::Graft),
        1 => select(&[1, NESTING][..]).prop_map(Change::Nest),
        3 => any::<Index>().prop_map(Change::Drop),
        2 => any::<Index>().prop_map(Change::Repeat),
        2 => any::<(Index, Index)>().prop_map(|(one, other)| Change::Swap(one, other)),
        1 => (select(KEYS), select(VALUES)).prop_map(|(key, value)| Change::Add(key, value)),
    ];
    (text, vec((any::<Index>(), change), 1..5)).prop_map(|(text, changes)| {
        changes.iter().fold(text, |text, (place, change)| change.apply(&text, place))
    })
}

impl Change {
    fn apply(&self, text: &str, place: &Index) -> String {
        let all = values(text, 12);
        let filled: Vec<_> = all.iter().copied().filter(|it| !members(it).is_empty()).collect();
        let (old, new) = match self {
            Self::Replace(value) => (*place.get(&all), (*value).to_owned()),
            Self::Graft(other) => (*place.get(&all), (*other.get(&all)).to_owned()),
            Self::Nest(depth) => {
                let old = *place.get(&all);
                (old, [&"[".repeat(*depth), old, &"]".repeat(*depth)].concat())
            }
            _ if filled.is_empty() => return text.into(),
            _ => {
                let old = *place.get(&filled);
                (old, self.rearrange(old))
            }
        };
        let start = old.as_ptr().addr() - text.as_ptr().addr();
        [&text[..start], &new, &text[start + old.len()..]].concat()
    }

    fn rearrange(&self, container: &str) -> String {
        let mut parts: Vec<_> = members(container).into_iter().map(|(key, it)| key + it).collect();
        let count = parts.len();
        match self {
            Self::Drop(at) => _ = parts.remove(at.index(count)),
            Self::Repeat(at) => parts.push(at.get(&parts).clone()),
            Self::Swap(one, other) => parts.swap(one.index(count), other.index(count)),
            Self::Add(key, value) if container.starts_with('{') => {
                parts.push(format!("{key} :\t{value}"));
            }
            Self::Add(_, value) => parts.push((*value).into()),
            Self::Replace(_) | Self::Graft(_) | Self::Nest(_) => {}
        }
        [&container[..1], &parts.join(",\n"), &container[container.len() - 1..]].concat()
    }
}

/// Returns the value and those within it, as slices of it.
fn values(value: &str, depth: usize) -> Vec<&str> {
    let within = members(value).into_iter().filter(|_| depth > 0);
    std::iter::once(value).chain(within.flat_map(|(_, it)| values(it, depth - 1))).collect()
}

/// Returns the members of a value, each with the `"key":` before it, which in an array is empty.
fn members(value: &str) -> Vec<(String, &str)> {
    let items: Vec<&RawValue> = serde_json::from_str(value).unwrap_or_default();
    let named: BTreeMap<String, &RawValue> = serde_json::from_str(value).unwrap_or_default();
    let named = named.into_iter().map(|(key, it)| (format!("{}:", serde_json::json!(key)), it));
    let all = items.into_iter().map(|item| (String::new(), item)).chain(named);
    all.map(|(key, value)| (key, value.get())).collect()
}
