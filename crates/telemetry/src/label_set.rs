//! Bounds the values of a metric's label, so that no one source of names can use them all up.

use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;

#[derive(Default)]
struct Names {
    /// The names that have a label, by their server or provider.
    by_server: HashMap<String, HashSet<String>>,
    /// How many of them each owner has brought in.
    counts: HashMap<String, usize>,
    total: usize,
}

/// The names of tools or models that have series of their own.
pub struct LabelSet {
    max: usize,
    max_per_owner: usize,
    names: RwLock<Names>,
}

impl Names {
    fn contains(&self, server: &str, name: &str) -> bool {
        self.by_server.get(server).is_some_and(|names| names.contains(name))
    }
}

impl LabelSet {
    /// Makes an empty set.
    pub fn new(max: usize, max_per_owner: usize) -> Self {
        Self { max, max_per_owner, names: RwLock::default() }
    }

    /// Returns true if a server's name has a label.
    pub fn contains(&self, server: &str, name: &str) -> bool {
        self.names.read().contains(server, name)
    }

    /// Returns true if a server's name has a label or now gets one, which counts against `owner`. An
    /// owner gets no more labels once they have as many as are left for everybody else.
    pub fn admit(&self, owner: &str, server: &str, name: &str) -> bool {
        if self.contains(server, name) {
            return true;
        }
        let mut names = self.names.write();
        if names.contains(server, name) {
            return true;
        }
        let owned = names.counts.get(owner).copied().unwrap_or(0);
        let has_room = owned < self.max_per_owner.min(self.max - names.total);
        if has_room {
            names.by_server.entry(server.into()).or_default().insert(name.into());
            names.counts.insert(owner.into(), owned + 1);
            names.total += 1;
        }
        has_room
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_owner_leaves_room_for_the_next_and_keeps_what_it_has() {
        let labels = LabelSet::new(100, 40);
        let fill = |owner| (0..200).filter(|n| labels.admit(owner, owner, &n.to_string())).count();
        assert_eq!(["a", "b", "c", "a"].map(fill), [40, 30, 15, 40]);
    }
}
