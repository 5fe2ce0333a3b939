//! Every model that a request names obeys the rules, wherever it stands.

use super::*;

/// Starts a gateway whose providers each have `cheap`, `small` and `dear`. Alice may not use `dear`.
fn restricted(stub: &Stub, more: Value) -> Gateway {
    let provider =
        |kind| provider(kind, stub, &["cheap", "small", "dear"]).with(json!({"paths": ["*"]}));
    let providers =
        json!({"p": provider("openai"), "a": provider("anthropic"), "g": provider("gemini")});
    let config = json!({
        "groups": {"eng": {"models": ["*/cheap", "*/small"]}, "all": {}},
        "users": [user("alice", "eng"), user("bob", "all")],
        "modelAliases": {"helper": ["g/small", "a/small", "p/small"]},
    });
    gateway(providers, config.with(more))
}

/// Each entry is a path and a body, either of which has `$` for a model.
const PLACES: [(&str, &str); 25] = [
    ("/v1/messages", r#"{"model":"cheap","tools":[{"type":"advisor_20260301","model":"$"}]}"#),
    ("/a/v1/messages", r#"{"model":"cheap", "fallbacks":[{"model":"$","max_tokens":1.0}]}"#),
    (
        "/a/v1/messages",
        r#"{"model":"cheap","messages":[{"role":"system","content":[{"type":"tool_addition","tool":{"type":"tool_definition","definition":{"type":"advisor_20260301","name":"advisor","model":"$"}}}]}]}"#,
    ),
    (
        "/a/v1/messages",
        r#"{"model":"cheap","messages":[{"role":"assistant","content":[{"type":"compaction","tool_changes":[{"type":"tool_addition","tool":{"type":"tool_definition","definition":{"model":"$"}}}]}]}]}"#,
    ),
    ("/a/v1/messages/count_tokens", r#"{"model":"cheap","tools":[{"model":"$"}]}"#),
    ("/a/v1/messages/batches", r#"{"requests":[{"params":{"model":"$"}}]}"#),
    ("/a/v1/agents", r#"{"model":{"id":"$"}}"#),
    ("/p/v1/chat/completions", r#"{"model":"cheap","models":["cheap","$"]}"#),
    ("/p/v1/chat/completions", r#"{"model":"cheap","models":["$"],"models":[]}"#),
    ("/p/v1/chat/completions", r#"{"model":"cheap","M\u004fdel\u017f":["$"]}"#),
    ("/p/v1/chat/completions", r#"{"model":"cheap","fallbacks":["$"]}"#),
    ("/p/v1/chat/completions", r#"{"model":"cheap","context_window_fallbacks":[{"cheap":["$"]}]}"#),
    ("/p/v1/chat/completions", r#"{"model":"cheap","extra_body":{"model":"$"}}"#),
    ("/p/v1/chat/completions", r#"{"model":"cheap","moderation":{"model":"$"}}"#),
    (
        "/p/v1/chat/completions",
        r#"{"model":"cheap","tools":[{"parameters":{"model":"$"},"type":"openrouter:advisor"}]}"#,
    ),
    (
        "/p/v1/chat/completions",
        r#"{"model":"cheap","plugins":[{"id":"fusion","model":"cheap","analysis_models":["$"]}]}"#,
    ),
    ("/v1/responses", r#"{"model":"cheap","tools":[{"type":"image_generation","model":"$"}]}"#),
    ("/v1/responses", r#"{"model":"cheap","input":[{"role":"user","tools":[{"model":"$"}]}]}"#),
    ("/p/v1/images/generations", r#"{"model":"cheap","svg":{"model":"$"}}"#),
    ("/p/v1/moderations", r#"{"model":"$"}"#),
    ("/p/v1/responses/compact", r#"{"model":"$"}"#),
    ("/p/openai/deployments/$/embeddings", "{}"),
    ("/g/v1beta/cachedContents", r#"{"model":"models/$"}"#),
    ("/g/v1beta/models/$:batchGenerateContent", "{}"),
    (
        "/g/v1beta/models/cheap:batchGenerateContent",
        r#"{"batch":{"input_config":{"requests":{"requests":[{"request":{"model":"models/$"}}]}}}}"#,
    ),
];

#[test]
fn a_denied_model_is_refused_and_an_allowed_one_gets_the_providers_id() {
    let stub = answering();
    let gateway = restricted(&stub, json!({}));
    for (path, body) in PLACES {
        let send = |model| {
            // On `/v1` the main model says which provider is meant.
            let main = match path {
                "/v1/messages" => "a/cheap",
                "/v1/responses" => "p/cheap",
                _ => "cheap",
            };
            let request = gateway.user("alice").http("POST", &path.replace('$', model));
            request.body(body.replacen("cheap", main, 1).replace('$', model)).send()
        };
        let before = stub.hits().len();
        let refused = send("dear");
        assert_eq!((refused.status, stub.hits().len()), (404, before), "{path} {body}");
        assert_refused(&refused, 404, r#"the model "dear" does not exist"#);

        assert_eq!(send("helper").status, 200, "{path} {body}");
        let hit = stub.hits().pop().unwrap();
        assert_eq!(String::from_utf8(hit.body).unwrap(), body.replace('$', "small"));
        assert_eq!(hit.path.contains("/small"), path.contains('$'), "{}", hit.path);
    }
}

#[test]
fn a_callers_own_json_is_untouched() {
    let stub = answering();
    let gateway = restricted(&stub, json!({}));
    let own = json!({"model": "dear", "models": ["helper"], "file_id": "file-1"});
    let call = json!({"type": "tool_use", "id": "t", "name": "f", "input": own});
    let part = json!({"functionCall": {"args": own}, "functionResponse": {"response": own}});
    for (path, body) in [
        (
            "/a/v1/messages",
            json!({"tools": [{"input_schema": own, "input_examples": [own]}], "messages": [{"content": [call]}]}),
        ),
        (
            "/p/v1/responses",
            json!({"tools": [{"type": "function", "parameters": own}], "metadata": own, "text": {"format": {"schema": own}}}),
        ),
        (
            "/p/v1/chat/completions",
            json!({"tools": [{"function": {"parameters": own}}], "messages": [{"content": own.to_string()}]}),
        ),
        (
            "/p/v1/responses",
            json!({"tools": [{"type": "computer_use_preview", "environment": "mac"}]}),
        ),
        ("/g/v1beta/cachedContents", json!({"contents": [{"parts": [part]}]})),
    ] {
        let body = body.with(json!({"model": "cheap"}));
        post(&gateway, path, body.clone()).send().ok();
        assert_eq!(stub.hits().pop().unwrap().body, body.to_string().as_bytes());
    }
}

#[test]
fn only_a_caller_who_may_use_every_model_leaves_the_choice_to_the_provider() {
    let stub = answering();
    let gateway = restricted(&stub, json!({}));
    for (path, more) in [
        ("/a/v1/messages", json!({"fallbacks": "default"})),
        ("/p/v1/chat/completions", json!({"tools": [{"type": "openrouter:advisor"}]})),
        ("/p/v1/chat/completions", json!({"plugins": [{"id": "fusion", "model": "cheap"}]})),
        ("/p/v1/chat/completions", json!({"user_config": {"model_list": []}})),
    ] {
        let body = more.with(json!({"model": "cheap"}));
        assert_refused(&post(&gateway, path, body.clone()).send(), 400, "choose any model");
        gateway.user("bob").http("POST", path).body(body.to_string()).send().ok();
        assert_eq!(stub.hits().pop().unwrap().json(), body);
    }
    assert_eq!(stub.hits().len(), 4);
}

#[test]
fn forms_batch_files_queries_and_odd_bodies_cannot_bypass_the_rules() {
    let stub = answering();
    let gateway = restricted(&stub, json!({}));
    let to = |path: &str| gateway.user("alice").http("POST", path);
    let line = |model: &str| json!({"custom_id": "1", "body": {"model": model}}).to_string();
    let batch = |model| {
        let file = format!("{}\n{}\n", line("cheap"), line(model));
        multipart(to("/p/v1/files"), &[("file", &file), ("purpose", "batch")])
    };
    let utf16: Vec<u8> = r#"{"model":"dear"}"#.bytes().flat_map(|byte| [0, byte]).collect();
    for (request, status) in [
        (batch("dear"), 404),
        (multipart(to("/p/v1/videos"), &[("model", "dear")]), 404),
        (multipart(to("/p/v1/images/edits"), &[("model", "cheap"), ("svg[model]", "dear")]), 404),
        (to("/p/v1/chat/completions?model=dear").body(r#"{"model":"cheap"}"#), 404),
        (to("/p/v1/moderations").body(r#"{"model":"dear","x":NaN}"#), 400),
        (to("/p/v1/moderations").body("model=dear"), 400),
        (to("/p/v1/moderations").body(utf16), 400),
    ] {
        assert_eq!(request.send().status, status);
    }
    assert_eq!(stub.hits().len(), 0);
    batch("p/small").send().ok();
    assert!(String::from_utf8_lossy(&stub.hits()[0].body).contains(&line("small")));
}

#[test]
fn under_a_cost_limit_a_further_model_needs_a_price_too() {
    let limited = json!({
        "groups": {"eng": {"models": ["*"], "limits": {"costPerDayUSD": 1}}, "all": {}},
        "pricing": {"p/cheap": {"inputPerM": 1}},
    });
    let gateway = restricted(&answering(), limited);
    let refused = chat(&gateway, "p/cheap", json!({"models": ["dear"]})).send();
    assert_refused(&refused, 403, "p/dear has no price");
}
