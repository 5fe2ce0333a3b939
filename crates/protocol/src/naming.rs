//! Assigns the names under which the tools and prompts of many servers share one list.

use std::cmp::Reverse;
use std::collections::HashSet;

use ring::digest::{SHA256, digest};

/// A tool or a prompt that needs a name in the merged list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate<'a> {
    pub server: &'a str,
    pub name: &'a str,
    pub prefix: Option<&'a str>,
}

impl Candidate<'_> {
    fn plain(&self) -> String {
        self.prefix.map_or(self.name.to_owned(), |prefix| format!("{prefix}_{}", self.name))
    }

    /// Returns a name that ends in a digest of the server and the name, so that it depends on no
    /// other entry.
    fn hashed(&self, limit: usize, attempt: u32) -> String {
        let identity = format!("{attempt}:{}:{}{}", self.server.len(), self.server, self.name);
        let tag = hex::encode(&digest(&SHA256, identity.as_bytes()).as_ref()[..4]);
        let mut stem = sanitize(&self.plain());
        stem.truncate(limit.saturating_sub(tag.len() + 1));
        format!("{stem}_{tag}")
    }
}

fn sanitize(text: &str) -> String {
    text.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_")
}

/// Returns a distinct, legal name for each candidate, whatever their order.
///
/// Plain names are given out first, the longer server name winning a clash. Then come names that
/// only need punctuation replaced, and the rest end in a digest.
pub fn assign(candidates: &[Candidate], limit: usize) -> Vec<String> {
    assign_beside(HashSet::new(), candidates, limit)
}

/// Does what [`assign`] does, and avoids the names that are already `taken`.
pub fn assign_beside(
    mut taken: HashSet<String>,
    candidates: &[Candidate],
    limit: usize,
) -> Vec<String> {
    let mut order: Vec<_> = candidates.iter().map(Candidate::plain).enumerate().collect();
    order.sort_by_cached_key(|(index, plain)| {
        let candidate = candidates[*index];
        (sanitize(plain) != *plain, Reverse(candidate.server.chars().count()), candidate)
    });

    let mut names = vec![String::new(); candidates.len()];
    for (index, plain) in &order {
        if plain.is_ascii() && (1..=limit).contains(&plain.len()) && taken.insert(sanitize(plain)) {
            names[*index] = sanitize(plain);
        }
    }
    for (index, _) in order {
        let mut attempt = 0;
        while names[index].is_empty() {
            let name = candidates[index].hashed(limit, attempt);
            if taken.insert(name.clone()) {
                names[index] = name;
            }
            attempt += 1;
        }
    }
    names
}

/// Returns what is left of a name that is in no list, if it starts with this server's prefix.
pub fn strip_prefix<'a>(merged: &'a str, prefix: &str) -> Option<&'a str> {
    let rest = merged.strip_prefix(prefix).or_else(|| merged.strip_prefix(&sanitize(prefix)))?;
    rest.strip_prefix('_').filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeSet, HashMap};

    use proptest::prelude::*;

    use super::*;

    /// Returns pairs of names from a small alphabet, so that clashes are common.
    fn pairs() -> impl Strategy<Value = BTreeSet<(String, String)>> {
        prop::collection::btree_set(("[ab_. é]{1,3}", "[ab_.]{0,3}|[ab]{20,24}"), 1..40)
    }

    fn candidates(pairs: &BTreeSet<(String, String)>) -> Vec<Candidate<'_>> {
        pairs
            .iter()
            .map(|(server, name)| Candidate {
                server,
                name,
                prefix: (server != "b").then_some(server),
            })
            .collect()
    }

    proptest! {
        #![proptest_config(greenroom_fuzz::seeded())]

        #[test]
        fn names_are_legal_and_each_leads_back_to_its_own_tool(pairs in pairs(), limit in 16..30usize) {
            let all = candidates(&pairs);
            let names = assign(&all, limit);
            let table: HashMap<_, _> = names.iter().zip(&all).collect();
            for (name, candidate) in names.iter().zip(&all) {
                prop_assert!((1..=limit).contains(&name.len()), "{name}");
                prop_assert!(name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b)));
                prop_assert_eq!(table[name], candidate);
            }
        }

        #[test]
        fn names_do_not_depend_on_order_or_on_unrelated_servers(pairs in pairs()) {
            let mut all = candidates(&pairs);
            let before = assign(&all, 20);
            all.push(Candidate { server: "other", name: "tool", prefix: Some("other") });
            all.reverse();
            let after: Vec<_> = assign(&all, 20).into_iter().skip(1).rev().collect();
            prop_assert_eq!(before, after);
        }

        #[test]
        fn a_prefix_comes_off_again(server in "[a-z_. ]{1,8}", name in "[a-z_]{1,8}") {
            let merged = assign(&[Candidate { server: &server, name: &name, prefix: Some(&server) }], 64);
            prop_assert_eq!(strip_prefix(&merged[0], &server), Some(name.as_str()));
        }
    }

    #[test]
    fn the_longer_server_name_keeps_the_plain_form() {
        let of = |server, name| Candidate { server, name, prefix: Some(server) };
        let names = assign(&[of("a", "b_c"), of("a_b", "c"), of("my files", "read")], 64);
        assert!(names[0].starts_with("a_b_c_"));
        assert_eq!(names[1..], ["a_b_c", "my_files_read"]);
    }
}
