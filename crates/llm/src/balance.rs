//! Orders the targets and keys that can serve a call.
//!
//! The order comes from rendezvous hashing of the conversation's id, so it is the same on every node and
//! after a restart. When a key or a target is added or removed, only its own conversations move.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Instant;

use crate::health::Availability;
use crate::target::ModelTarget;
use crate::wire::stable_hash;

/// A target, with one of its provider's keys.
#[derive(Clone)]
pub struct Candidate {
    pub target: ModelTarget,
    pub key: usize,
    pub availability: Availability,
    /// True unless the target is the one that the conversation has while all are healthy.
    pub is_fallback: bool,
}

impl Candidate {
    /// Returns the id of the key, which does not depend on its place in the config.
    pub fn key_id(&self) -> u64 {
        self.target.provider.key_id(self.key)
    }
}

/// Mixes two hashes into a third, with the finaliser of SplitMix64.
fn mix(conversation: u64, id: u64) -> u64 {
    let mut bits = conversation ^ id;
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// Returns a target's score for a conversation. Its chance of the highest is in proportion to its weight.
fn score(conversation: u64, name: &str, weight: u32) -> f64 {
    let uniform = ((mix(conversation, stable_hash(name)) >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
    f64::from(weight) / -uniform.ln()
}

/// Returns every key of every target, in the order in which to try them. `conversation` is called only
/// if there is a choice to make by it.
pub fn candidates(
    mut targets: Vec<ModelTarget>,
    caller: &str,
    conversation: impl FnOnce() -> u64,
) -> VecDeque<Candidate> {
    let key_count = |target: &ModelTarget| target.provider.spec.key_count();
    let is_weighted = targets.len() > 1 && targets.iter().any(|target| target.weight.is_some());
    let is_shared = is_weighted || targets.iter().any(|target| key_count(target) > 1);
    let conversation = if is_shared { conversation() } else { 0 };
    if is_weighted {
        // The bits of a float that is not negative sort as it does.
        targets.sort_by_cached_key(|target| {
            Reverse(score(conversation, &target.name, target.weight.unwrap_or(1)).to_bits())
        });
    }
    let mut all = Vec::with_capacity(targets.len());
    for target in targets {
        let (first, availability) = (all.len(), Availability::Ready);
        let candidate =
            |key| Candidate { target: target.clone(), key, availability, is_fallback: first > 0 };
        all.extend((0..key_count(&target)).map(candidate));
        all[first..].sort_by_key(|candidate| mix(conversation, candidate.key_id()));
    }
    if all.len() > 1 {
        let now = Instant::now();
        for Candidate { target, key, availability, .. } in &mut all {
            *availability = target.provider.health.availability(*key, &target.name, caller, now);
        }
        all.sort_by_key(|candidate| candidate.availability);
    }
    all.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn winner<'a>(conversation: u64, targets: &[(&'a str, u32)]) -> &'a str {
        let best = targets.iter().max_by_key(|(name, it)| score(conversation, name, *it).to_bits());
        best.unwrap().0
    }

    #[test]
    fn conversations_are_shared_by_weight_and_only_a_removed_targets_own_move() {
        let targets = [("spare", 0), ("a", 6), ("b", 3), ("c", 1)];
        let mut counts = [0; 4];
        for conversation in (0..10_000).map(|it: u32| stable_hash(&it.to_string())) {
            let chosen = winner(conversation, &targets);
            counts[targets.iter().position(|(name, _)| *name == chosen).unwrap()] += 1;
            assert!(chosen == "c" || winner(conversation, &targets[..3]) == chosen);
        }
        assert_eq!(counts.map(|count| (count + 250) / 500 * 500), [0, 6000, 3000, 1000]);
    }

    /// Nodes of different releases must agree, and an upgrade must not move every conversation.
    #[test]
    fn the_hashes_are_the_published_ones() {
        assert_eq!(stable_hash("abc"), 0xba78_16bf_8f01_cfea);
        assert_eq!(mix(0x9e37_79b9_7f4a_7c15, 0), 0xe220_a839_7b1d_cdaf);
    }
}
