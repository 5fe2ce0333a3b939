//! What the black-box tests cannot cover by example: any body, and the bounds.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::ApiFormat;
use crate::references::{Kind, in_json, rename};

/// JSON whose keys mostly mean something to a provider.
fn request() -> impl Strategy<Value = Value> {
    let key = "model|Models|tools|fallbacks|parameters|type|id|input|content|file_id|url|other";
    let leaf = prop_oneof![
        "openrouter:advisor|default|files/é|(?s).{0,4}".prop_map(Value::from),
        Just(Value::Null),
        Just(json!(7)),
    ];
    leaf.prop_recursive(5, 40, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key, inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(greenroom_fuzz::seeded())]

    #[test]
    fn renaming_replaces_every_model_and_leaves_valid_json(request in request()) {
        let body = format!("{request:#}");
        let found = in_json(ApiFormat::Gemini, &body).unwrap();
        let models = found.iter().filter(|it| it.kind == Kind::Model);
        let changes: Vec<_> = models.map(|it| (it, "a\"b".to_owned())).collect();
        let renamed = String::from_utf8(rename(body.as_bytes(), &changes)).unwrap();
        prop_assert!(serde_json::from_str::<Value>(&renamed).is_ok());
        let again = in_json(ApiFormat::Gemini, &renamed).unwrap();
        let names: Vec<_> = again.iter().filter(|it| it.kind == Kind::Model).map(|it| &*it.name).collect();
        prop_assert_eq!(names, vec!["a\"b"; changes.len()]);
    }
}

#[test]
fn deep_nesting_is_refused_only_where_a_reference_could_hide() {
    let nested = |key| format!(r#"{{"{key}":{}"m"{}}}"#, "[".repeat(10_000), "]".repeat(10_000));
    assert!(in_json(ApiFormat::OpenAi, &nested("models")).is_err());
    assert_eq!(in_json(ApiFormat::OpenAi, &nested("metadata")), Ok(Vec::new()));
}
