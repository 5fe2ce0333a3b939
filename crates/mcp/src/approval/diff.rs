//! Shows a change in a form that a person can read, with nothing left invisible.

use std::time::Instant;

use icu_properties::props::{DefaultIgnorableCodePoint, GeneralCategory, GeneralCategoryGroup};
use icu_properties::{CodePointMapData, CodePointSetData};
use similar::algorithms::{Capture, Compact, Replace, myers};

use super::canonical;

const CONTEXT_LINES: usize = 5;
const BLANK_BRAILLE: char = '\u{2800}';

/// Returns the difference between two definitions. Each line starts with `+`, `-` or a space, or is
/// `…` for unchanged lines that are left out. Past the deadline the difference is still whole,
/// though maybe not the shortest.
pub fn lines(old: Option<&str>, new: &str, deadline: Instant) -> Vec<String> {
    let (old, new) = (old.map(canonical::lines).unwrap_or_default(), canonical::lines(new));
    let [old, new] = [&old, &new].map(|text| text.lines().collect::<Vec<_>>());
    // `TextDiff` picks its algorithm as it runs, which would put all of them in the binary.
    let mut ops = Compact::new(Replace::new(Capture::new()), &old, &new);
    let Ok(()) =
        myers::diff_deadline(&mut ops, &old, 0..old.len(), &new, 0..new.len(), Some(deadline));
    let mut lines = Vec::new();
    for group in ops.into_inner().into_inner().into_grouped_ops(CONTEXT_LINES) {
        if !lines.is_empty() {
            lines.push("…".into());
        }
        for change in group.iter().flat_map(|op| op.iter_changes(&old, &new)) {
            lines.push(format!("{} {}", change.tag(), visible(change.value())));
        }
    }
    lines
}

/// Spells out controls, bidirectional marks, tags, variation selectors, odd spaces and the like.
pub fn visible(text: &str) -> String {
    let is_unseen = |letter: char| {
        let category = CodePointMapData::<GeneralCategory>::new().get(letter);
        GeneralCategoryGroup::Other.contains(category)
            || (GeneralCategoryGroup::Separator.contains(category) && letter != ' ')
            || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(letter)
            || letter == BLANK_BRAILLE
    };
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_unseen(letter) {
            shown.extend(letter.escape_unicode());
        } else {
            shown.push(letter);
        }
    }
    shown
}
