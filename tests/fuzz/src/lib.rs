//! Provides bad input for the property tests of every crate. Random bytes seldom get past a parser's first
//! check, so these start from good input and spoil it.

mod json;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

pub use self::json::mutated;

/// Returns a config that gives the same cases on every run, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES`
/// is set.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7330), failure_persistence: None, ..Config::default() }
}

/// Each of these means something to one of our parsers.
#[rustfmt::skip]
pub const MARKS: &[&str] = &[
    "\"", "'", "\\", "{", "}", "[", "]", ",", ":", ";", "=", "#", "-", "--", "*", "&", "!", "|", ">", "?",
    ".", "/", "//", "$", "${", "~", "0", "e", "\\u", " ", "\t", "\n", "\r\n", "\0", "\u{a0}", "\u{feff}", "é",
];

/// Generates the text with up to `max_edits` edits: characters lost, added or replaced, or the end cut off.
pub fn damaged(
    text: impl Strategy<Value = String>,
    max_edits: usize,
) -> impl Strategy<Value = String> {
    let lost = prop_oneof![8 => 0..2usize, 1 => 2..6usize, 1 => Just(usize::MAX)];
    let added = prop_oneof![1 => Just(""), 2 => select(MARKS)];
    (text, vec((any::<Index>(), lost, added), 1..=max_edits)).prop_map(|(mut text, edits)| {
        for (place, lost, added) in edits {
            let start = text.floor_char_boundary(place.index(text.len() + 1));
            text.replace_range(start..text.floor_char_boundary(start.saturating_add(lost)), added);
        }
        text
    })
}

/// Generates one of these texts.
pub fn one_of(texts: &'static [&'static str]) -> impl Strategy<Value = String> {
    select(texts).prop_map(String::from)
}
