//! Checks URIs, their templates, and globs.

use proptest::collection::vec;
use proptest::prelude::*;

use crate::pattern::Pattern;
use crate::uri::{qualify, template_fit, unqualify};

/// Returns true if the template can produce the URI, by trying every way.
fn can_produce(literals: &[String], uri: &str) -> bool {
    let Some(rest) = uri.strip_prefix(&literals[0]) else { return false };
    match &literals[1..] {
        [] => rest.is_empty(),
        later => (0..=rest.len()).any(|at| rest.get(at..).is_some_and(|it| can_produce(later, it))),
    }
}

proptest! {
    #![proptest_config(greenroom_fuzz::seeded())]

    #[test]
    fn any_qualified_uri_leads_back(server in "[a/%2Fé ]{0,6}", uri in "(ui://|greenroom://a/)?.{0,8}") {
        let qualified = qualify(&server, &uri);
        prop_assert_eq!(unqualify(&qualified), Some((server, uri.as_str())));
    }

    #[test]
    fn a_template_fits_just_what_it_can_produce(literals in vec("[aé]{0,2}", 1..5), uri in "[aé]{0,7}") {
        let expected = can_produce(&literals, &uri).then(|| literals.concat().len());
        prop_assert_eq!(template_fit(&literals.join("{+x}"), &uri), expected);
    }

    #[test]
    fn a_broken_template_claims_no_more_than_the_uri_has(template in "[aé{}]{0,7}", uri in "[aé}]{0,5}") {
        prop_assert!(template_fit(&template, &uri).is_none_or(|fit| fit <= uri.len()));
    }

    /// No name may slip past a rule that denies by `*`.
    #[test]
    fn a_star_matches_any_text(head in "[aé.]{0,2}", middle in "[a/.\n\0é]{0,4}", tail in "[aé.]{0,2}") {
        let (glob, name) = (format!("{head}*{tail}"), format!("{head}{middle}{tail}"));
        prop_assert!(Pattern::new(&glob).unwrap().matches(&name));
    }

    #[test]
    fn any_pattern_matches_its_own_text(text in r"[aé*?\[\]{},!^\\/-]{0,8}") {
        prop_assert!(Pattern::new(&text).is_none_or(|pattern| pattern.matches(&text)));
    }
}

#[test]
fn a_glob_that_is_too_deep_or_too_long_to_compile_is_refused() {
    let nested = |depth| ["{a,".repeat(depth), "}".repeat(depth)].join("b");
    assert!(Pattern::new(&nested(8)).unwrap().matches("b"));
    assert!(Pattern::new(&"a*[!a]?{,a}".repeat(1489)).is_some());
    for text in [nested(300), nested(50_000), "?".repeat(500_000)] {
        assert!(Pattern::new(&text).is_none());
    }
}
