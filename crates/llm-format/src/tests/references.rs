//! Checks the search for references on the vendors' rarer parameters, on any body, and at its bounds.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::ApiFormat;
use crate::references::{ReferenceKind, in_json, rename};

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
        let models = found.iter().filter(|it| it.kind == ReferenceKind::Model);
        let changes: Vec<_> = models.map(|it| (it, "a\"b".to_owned())).collect();
        let renamed = String::from_utf8(rename(body.as_bytes(), &changes)).unwrap();
        prop_assert!(serde_json::from_str::<Value>(&renamed).is_ok());
        let again = in_json(ApiFormat::Gemini, &renamed).unwrap();
        let names: Vec<_> = again.iter().filter(|it| it.kind == ReferenceKind::Model).map(|it| &*it.name).collect();
        prop_assert_eq!(names, vec!["a\"b"; changes.len()]);
    }
}

/// Returns what a request names, with `$` in the body replaced by `name`.
fn named(format: ApiFormat, body: &str, name: &str) -> Vec<(ReferenceKind, String)> {
    let found = in_json(format, &body.replace('$', name)).unwrap();
    found.into_iter().map(|it| (it.kind, it.name)).collect()
}

#[test]
fn a_model_is_found_in_inline_tools_and_nested_settings() {
    let addition = r#"{"type":"tool_addition","tool":{"type":"tool_definition","definition":{"type":"advisor_20260301","name":"advisor","model":"$"}}}"#;
    let in_message = format!(r#"{{"messages":[{{"role":"system","content":[{addition}]}}]}}"#);
    let compaction = format!(r#"{{"type":"compaction","tool_changes":[{addition}]}}"#);
    let in_compaction = format!(r#"{{"messages":[{{"content":[{compaction}]}}]}}"#);
    let in_batch = format!(r#"{{"requests":[{{"params":{in_compaction}}}]}}"#);
    for body in [
        &in_message,
        &in_compaction,
        &in_batch,
        r#"{"input":[{"role":"developer","tools":{"add":[{"definition":{"model":"$"}}]}}]}"#,
        r#"{"input":[{"role":"developer","tools":{"replace":[{"definition":{"model":"$"}}]}}]}"#,
        r#"{"data_source":{"sampling_params":{"tools":[{"model":"$"}]}}}"#,
        r#"{"method":{"reinforcement":{"grader":{"graders":{"model":"$"}}}}}"#,
        r#"{"events":[{"outcome":{"model":"$"}}]}"#,
        r#"{"target":{"agent":{"model":"$"}}}"#,
        r#"{"interaction":{"model":"$"}}"#,
    ] {
        for format in [ApiFormat::OpenAi, ApiFormat::Anthropic, ApiFormat::Gemini] {
            assert_eq!(
                named(format, body, "dear"),
                [(ReferenceKind::Model, "dear".into())],
                "{body}"
            );
        }
    }
}

#[test]
fn a_stored_object_is_found_in_nested_settings() {
    let openai = [
        r#"{"previous_request_id":"$"}"#,
        r#"{"tools":[{"store_id":"$"}]}"#,
        r#"{"target":{"session_id":"$"}}"#,
        r#"{"workflow":{"id":"$"}}"#,
        r#"{"environment":{"environment_template_id":"$"}}"#,
        r#"{"default_environment":{"files":[{"file_id":"$"}]}}"#,
        r#"{"session":{"audio":{"output":{"voice":{"id":"$"}}}}}"#,
        r#"{"tool_resources":{"file_search":{"vector_stores":[{"file_ids":["$"]}]}}}"#,
        r#"{"data_source":{"input_messages":{"template":[{"content":{"file_id":"$"}}]}}}"#,
    ];
    let anthropic = [
        r#"{"initial_events":[{"content":[{"source":{"file_id":"$"}}]}]}"#,
        r#"{"events":[{"rubric":{"file_id":"$"}}]}"#,
        r#"{"inputs":[{"memory_store_id":"$"}]}"#,
        r#"{"output_behavior":{"memory_store_id":"$"}}"#,
        r#"{"multiagent":{"subagents":{"predefined_agents":[{"id":"$"}]}}}"#,
        r#"{"multiagent":{"workflows":{"predefined_agents":["$"]}}}"#,
    ];
    let gemini = [
        (
            "voices/voice_1",
            r#"{"generationConfig":{"speechConfig":{"voiceConfig":{"voice":"voice_1"}}}}"#,
        ),
        ("agents/a", r#"{"base_agent":"a"}"#),
        ("environments/e", r#"{"base_environment":{"environment_id":"e"}}"#),
        ("files/f", r#"{"input":[{"type":"function_result","result":[{"uri":"$"}]}]}"#),
        (
            "fileSearchStores/s",
            r#"{"input":[{"added_tools":[{"file_search_store_names":["$"]}]}]}"#,
        ),
    ];
    let cases = (openai.map(|body| (ApiFormat::OpenAi, "x", body)).into_iter())
        .chain(anthropic.map(|body| (ApiFormat::Anthropic, "x", body)))
        .chain(gemini.map(|(id, body)| (ApiFormat::Gemini, id, body)));
    for (format, id, body) in cases {
        assert_eq!(named(format, body, id), [(ReferenceKind::Object, id.into())], "{body}");
    }
}

#[test]
fn labels_prebuilt_voices_and_echoed_history_name_nothing() {
    for body in [
        r#"{"session_id":"$"}"#,
        r#"{"generationConfig":{"speechConfig":{"voiceConfig":{"voice":"Kore"}}}}"#,
        r#"{"generationConfig":{"responseSchema":{"model":"$"}}}"#,
        r#"{"input":[{"type":"function_result","result":{"file_id":"$","model":"$"}}]}"#,
        r#"{"messages":[{"content":[{"type":"fallback","from":{"model":"$"},"to":{"model":"$"}}]}]}"#,
    ] {
        assert_eq!(named(ApiFormat::Gemini, body, "x"), [], "{body}");
    }
}

#[test]
fn deep_nesting_is_refused_only_where_a_reference_could_hide() {
    let nested = |key| format!(r#"{{"{key}":{}"m"{}}}"#, "[".repeat(10_000), "]".repeat(10_000));
    assert!(in_json(ApiFormat::OpenAi, &nested("models")).is_err());
    assert_eq!(in_json(ApiFormat::OpenAi, &nested("metadata")), Ok(Vec::new()));
}
