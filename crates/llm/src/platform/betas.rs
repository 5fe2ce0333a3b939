//! Chooses which of Anthropic's beta flags go to a cloud, which refuses a request for any that it lacks.
//!
//! A flag is known by its stem, which is its name less the date.

/// No cloud takes these. They are for Anthropic's own service, or their features need no flag there.
const REFUSED: [&str; 9] = [
    "claude-code",
    "extended-cache-ttl",
    "fast-mode",
    "files-api",
    "oauth",
    "prompt-caching",
    "prompt-caching-scope",
    "redact-thinking",
    "token-counting",
];
/// The clouds are known to take these, for at least their newer models.
const ACCEPTED: [&str; 11] = [
    "compact",
    "computer-use",
    "context-1m",
    "context-management",
    "interleaved-thinking",
    "mid-conversation-output-config",
    "mid-conversation-tool-changes",
    "thinking-binding-controls",
    "thinking-display-updates",
    "tool-examples",
    "tool-search-tool",
];
/// The clouds have the tool search of the first flag under the second.
const TOOL_SEARCH: (&str, &str) = ("advanced-tool-use", "tool-search-tool-2025-10-19");
/// The most flags that are read from one request.
const MAX_FLAGS: usize = 32;

/// The flags that a model has been found to refuse.
#[derive(Clone, Default, PartialEq)]
pub struct RefusedBetas(Vec<String>);

fn stem(flag: &str) -> &str {
    flag.split_once("-20").map_or(flag, |(stem, _)| stem)
}

/// Returns the distinct flags in some comma-separated lists.
pub fn parse<'a>(lists: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let is_plain = |flag: &&str| {
        (1..=64).contains(&flag.len())
            && flag.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it))
    };
    let mut flags = Vec::new();
    for flag in lists.into_iter().flat_map(|list| list.split(',')).map(str::trim).filter(is_plain) {
        if flags.len() < MAX_FLAGS && !flags.iter().any(|it| it == flag) {
            flags.push(flag.to_owned());
        }
    }
    flags
}

impl RefusedBetas {
    /// Returns the flags to send, and those of the `requested` ones that are left out. The
    /// `configured` ones are left out only once the cloud has refused them.
    pub fn select(
        &self,
        configured: &[String],
        requested: &[String],
    ) -> (Vec<String>, Vec<String>) {
        let (mut sent, mut dropped) = (Vec::new(), Vec::new());
        for flag in configured.iter().chain(requested) {
            let name = if stem(flag) == TOOL_SEARCH.0 { TOOL_SEARCH.1 } else { flag };
            let is_refused = self.0.iter().any(|it| it == name)
                || (REFUSED.contains(&stem(name)) && !configured.contains(flag));
            let (list, name) =
                if is_refused { (&mut dropped, flag.as_str()) } else { (&mut sent, name) };
            if !list.iter().any(|it| it == name) {
                list.push(name.to_owned());
            }
        }
        (sent, dropped)
    }

    /// Notes which of the flags that were `sent` an error refuses. Returns true if there are any.
    ///
    /// Bedrock does not say which flag it means. So the unknown ones go first, and then the rest.
    pub fn learn(&mut self, sent: &[String], message: &str) -> bool {
        let those = |test: &dyn Fn(&str) -> bool| {
            Vec::from_iter(sent.iter().filter(|it| test(it)).cloned())
        };
        let refused = if message.contains("`anthropic-beta` header") {
            those(&|flag| message.contains(&format!("`{flag}`")))
        } else if message.contains("invalid beta flag") {
            Some(those(&|flag| !ACCEPTED.contains(&stem(flag))))
                .filter(|it| !it.is_empty())
                .unwrap_or(sent.to_vec())
        } else {
            Vec::new()
        };
        self.0.extend_from_slice(&refused);
        !refused.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLAGS: &str = "claude-code-20250219,oauth-2025-04-20, context-1m-2025-08-07,\
                         advanced-tool-use-2025-11-20,next-2027-01-01,next-2027-01-01,a b";

    #[test]
    fn a_refusal_that_names_no_flag_costs_the_unknown_ones_first() {
        let (mut refused, requested) = (RefusedBetas::default(), parse([FLAGS]));
        for expected in [
            "context-1m-2025-08-07,tool-search-tool-2025-10-19,next-2027-01-01",
            "context-1m-2025-08-07,tool-search-tool-2025-10-19",
            "",
        ] {
            let (sent, dropped) = refused.select(&[], &requested);
            assert_eq!((sent.join(","), sent.len() + dropped.len()), (expected.into(), 5));
            assert_eq!(refused.learn(&sent, "invalid beta flag"), !sent.is_empty());
        }
    }

    #[test]
    fn a_refusal_that_names_a_flag_costs_only_that() {
        let (mut refused, configured) = (RefusedBetas::default(), parse(["oauth-2025-04-20"]));
        let (sent, _) = refused.select(&configured, &parse([FLAGS]));
        assert!(!refused.learn(&sent, "max_tokens: Field required"));
        assert!(refused.learn(
            &sent,
            "Unexpected value(s) `context-1m-2025-08-07` for the `anthropic-beta` header."
        ));
        let (sent, _) = refused.select(&configured, &parse([FLAGS]));
        assert_eq!(sent, ["oauth-2025-04-20", "tool-search-tool-2025-10-19", "next-2027-01-01"]);
    }
}
