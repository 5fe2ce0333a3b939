//! Remembers what a provider's errors have shown about how a model must be called.
//!
//! A caller's own request can provoke such an error. So what one caller has found out applies to that
//! caller alone, until a second has found the same.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use greenroom_llm_format::Adjustments;
use parking_lot::RwLock;

/// What was found out is forgotten after this long, since a server may be upgraded.
const EXPIRY: Duration = Duration::from_secs(3600);
const MAX_ENTRIES: usize = 1024;

/// The changes that one operation on one model needs.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Adaptation {
    /// The number of [plans](crate::plan::Plan) to skip, because the provider lacks their routes.
    pub skipped_plans: usize,
    pub adjustments: Adjustments,
}

struct Entry {
    confirmed: Adaptation,
    /// What one caller has found out since.
    unconfirmed: Option<(Arc<str>, Adaptation)>,
    updated: Instant,
}

/// A model's full name, and the name of an operation.
pub type Subject = (Arc<str>, &'static str);

/// The adaptations of one provider.
#[derive(Default)]
pub struct Adaptations(RwLock<HashMap<Subject, Entry>>);

impl Adaptations {
    /// Returns the adaptation with which this caller's request should start.
    pub fn get(&self, subject: &Subject, caller: &str) -> Adaptation {
        match self.0.read().get(subject).filter(|entry| entry.updated.elapsed() < EXPIRY) {
            Some(Entry { unconfirmed: Some((finder, found)), .. }) if **finder == *caller => *found,
            Some(entry) => entry.confirmed,
            None => Adaptation::default(),
        }
    }

    /// Remembers an adaptation with which a caller's request has succeeded.
    pub fn remember(&self, subject: Subject, caller: &Arc<str>, found: Adaptation) {
        let (mut entries, updated) = (self.0.write(), Instant::now());
        entries.retain(|_, entry| updated - entry.updated < EXPIRY);
        if entries.len() >= MAX_ENTRIES && !entries.contains_key(&subject) {
            return;
        }
        let new = Entry { confirmed: Adaptation::default(), unconfirmed: None, updated };
        let entry = entries.entry(subject).or_insert(new);
        match entry.unconfirmed.take() {
            Some((finder, same)) if finder != *caller && same == found => entry.confirmed = found,
            _ => entry.unconfirmed = Some((caller.clone(), found)),
        }
        entry.updated = updated;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_applies_to_everybody_once_two_callers_have_made_it() {
        let (adaptations, subject) = (Adaptations::default(), ("p/m".into(), "responses"));
        let found = Adaptation { skipped_plans: 1, ..Adaptation::default() };
        let skipped = || ["al", "cy"].map(|it| adaptations.get(&subject, it).skipped_plans);
        for (caller, expected) in [("al", [1, 0]), ("al", [1, 0]), ("bo", [1, 1])] {
            adaptations.remember(subject.clone(), &caller.into(), found);
            assert_eq!(skipped(), expected);
        }
    }
}
