//! Records what the clients sent, and checks it against the calls that ran and the gateway's counters.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::verifier::{Call, Outcome};
use crate::support::*;

/// Maps each nonce to where it was sent, and whether it must have run.
type Calls = HashMap<String, (String, bool)>;

/// A record of every request that the clients have sent.
#[derive(Default)]
pub struct Ledger {
    nonces: AtomicUsize,
    /// Holds the least and the most that each counter may say, by its place in `/admin/api/usage`.
    counts: Mutex<BTreeMap<String, (u64, u64)>>,
    calls: Mutex<Calls>,
}

impl Ledger {
    /// Returns a nonce that has not been used.
    pub fn nonce(&self) -> String {
        format!("n{}", self.nonces.fetch_add(1, Ordering::Relaxed))
    }

    fn count(&self, kind: &str, name: &str, certain: bool) {
        let mut counts = self.counts.lock();
        let (min, max) = counts.entry(format!("/{kind}/{name}/requestsToday")).or_default();
        (*min, *max) = (*min + u64::from(certain), *max + 1);
    }

    /// Records a request that goes to no server.
    pub fn note_request(&self, user: &str) {
        self.count("users", user, true);
    }

    /// Records a request that goes to no server, and that the gateway may refuse without counting it.
    pub fn note_doubtful_request(&self, user: &str) {
        self.count("users", user, false);
    }

    /// Records a tool call and its outcome.
    pub fn note_call(&self, user: &str, call: &Call, outcome: Outcome, ran: bool) {
        self.count("users", user, outcome != Outcome::Unknown);
        self.count("servers", &call.server, ran);
        let mut calls = self.calls.lock();
        calls.entry(call.nonce.clone()).or_insert((call.server.clone(), ran));
    }

    /// Records a chat request.
    pub fn note_chat(&self, user: &str, nonce: String) {
        self.note_request(user);
        self.count("models", "p~1m", true);
        self.calls.lock().insert(nonce, ("p".into(), true));
    }

    /// Checks the record against the report of `/admin/api/usage`.
    pub fn check_usage(&self, usage: &Value) {
        for (place, (min, max)) in &*self.counts.lock() {
            let counted = counter(usage, place);
            assert!((*min..=*max).contains(&counted), "{place} is {counted}, not {min} to {max}");
        }
    }

    /// Checks the report of a gateway that was killed, which may have lost the counts that it made since
    /// it reported `saved`. The record then goes on from what is left.
    pub fn accept_loss(&self, saved: &Value, usage: &Value) {
        for (place, (min, max)) in &mut *self.counts.lock() {
            let (saved, counted) = (counter(saved, place), counter(usage, place));
            assert!(
                (saved..=*max).contains(&counted),
                "{place} is {counted}, not {saved} to {max}"
            );
            (*min, *max) = (counted, counted);
        }
    }

    /// Checks the record against the calls that ran, as [`verify_runs`] takes them.
    pub fn check_runs(&self, runs: &[(&str, String, bool)]) {
        assert_eq!(verify_runs(&self.calls.lock(), runs), Ok(()));
    }
}

fn counter(usage: &Value, place: &str) -> u64 {
    usage.pointer(place).and_then(Value::as_u64).unwrap_or(0)
}

/// Checks that each call ran once, where it was sent. Each run is a server, a nonce, and whether it brought
/// answers.
fn verify_runs(calls: &Calls, runs: &[(&str, String, bool)]) -> Result<(), String> {
    let mut seen = HashSet::new();
    for (place, nonce, with_answers) in runs {
        if calls.get(nonce).is_none_or(|(sent_to, _)| sent_to != place) {
            return Err(format!("{nonce} was not meant for {place}"));
        }
        if !seen.insert((nonce, *with_answers)) {
            return Err(format!("{nonce} ran twice on {place}"));
        }
    }
    match calls.iter().find(|(nonce, (_, ran))| *ran && !seen.contains(&(*nonce, false))) {
        Some((nonce, (place, _))) => Err(format!("{nonce} never ran on {place}")),
        None => Ok(()),
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let calls = self.calls.lock();
        let doubtful = calls.values().filter(|(_, ran)| !ran).count();
        write!(formatter, "{} calls, of which {doubtful} failed or were left", calls.len())
    }
}

#[test]
fn a_call_must_run_once_and_where_it_was_sent() {
    let calls = Calls::from([("n".into(), ("fx".into(), true))]);
    let run = |place| (place, "n".to_owned(), false);
    assert_eq!(verify_runs(&calls, &[run("fx")]), Ok(()));
    assert_eq!(verify_runs(&calls, &[run("fx"), run("fx")]), Err("n ran twice on fx".into()));
    assert_eq!(verify_runs(&calls, &[run("other")]), Err("n was not meant for other".into()));
    assert_eq!(verify_runs(&calls, &[]), Err("n never ran on fx".into()));
}
