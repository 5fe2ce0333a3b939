//! Tests that each provider's native route obeys the same rules.

use super::*;

#[test]
fn messages_route_by_alias_and_keep_their_headers_and_query() {
    let stub = answering();
    let providers =
        json!({"p": provider("openai", &stub, &["m"]), "a": provider("anthropic", &stub, &["c"])});
    let gateway = gateway(providers, json!({"modelAliases": {"smart": ["p/m", "a/c"]}}));
    let request = gateway
        .keyless()
        .header("x-api-key", &key_of("alice"))
        .http("POST", "/v1/messages?beta=true");
    let request =
        request.header("anthropic-beta", "new-thing").header("anthropic-version", "2030-01-01");
    assert_eq!(request.body(r#"{"model":"smart"}"#).send().ok(), anthropic_message());
    let [hit] = &stub.hits()[..] else { panic!("one hit") };
    assert_eq!((hit.path.as_str(), hit.json()), ("/v1/messages?beta=true", json!({"model": "c"})));
    let headers =
        ["anthropic-beta", "anthropic-version", "x-api-key"].map(|name| hit.header(name).unwrap());
    assert_eq!(headers, ["new-thing", "2030-01-01", PROVIDER_KEY]);
    assert_eq!(gateway.usage()["models"]["a/c"]["tokensInToday"], 55);
}

#[test]
fn a_gemini_key_in_the_query_is_taken_and_not_sent_on() {
    let stub = answering();
    let gateway = gateway(json!({"g": provider("gemini", &stub, &["m"])}), json!({}));
    let path = format!("/g/v1beta/models/m:generateContent?key={}&alt=json", key_of("alice"));
    assert_eq!(gateway.keyless().http("POST", &path).body("{}").send().ok(), gemini_answer());
    assert_eq!(stub.hits()[0].path, "/v1beta/models/m:generateContent?alt=json");
    assert_refused(
        &gateway.keyless().http("POST", &(path + "&fields=candidates")).body("{}").send(),
        400,
        "`fields`",
    );
    assert_eq!(gateway.usage()["users"]["alice"]["tokensOutToday"], 2);
}

#[test]
fn a_gemini_alias_is_replaced_wherever_the_body_names_the_model() {
    let stub = answering();
    let aliases = json!({"modelAliases": {"quick": "g/m"}});
    let gateway = gateway(json!({"g": provider("gemini", &stub, &["m"])}), aliases);
    let bodies = |model: &str| {
        let request = json!({"model": model, "content": {"parts": [{"text": "models/quick"}]}});
        [
            ("batchEmbedContents", json!({"requests": [request, request]})),
            ("countTokens", json!({"generateContentRequest": request})),
            ("embedContent", request),
            ("generateContent", json!({"contents": []})),
        ]
    };
    for ((verb, asked), (_, sent)) in bodies("models/quick").into_iter().zip(bodies("models/m")) {
        post(&gateway, &format!("/g/v1beta/models/quick:{verb}"), asked).send().ok();
        let hit = stub.hits().pop().unwrap();
        assert_eq!((hit.json(), hit.path), (sent, format!("/v1beta/models/m:{verb}")));
    }
}

#[test]
fn a_native_route_cannot_bypass_the_rules_or_leave_the_base_url() {
    let stub = Stub::new(|_, reply| {
        reply.json(200, &json!({"data": [{"id": "m"}, {"id": "costly"}, {"id": "unlisted"}]}))
    });
    let opened =
        json!({"baseUrl": format!("{}/team", stub.url()), "paths": ["v1/files*", "v1/chat/*"]});
    let providers = json!({
        "p": provider("openai", &stub, &["m", "costly"]).with(opened.clone()),
        "q": provider("openai", &stub, &["m"]).with(opened),
        "g": provider("gemini", &stub, &["costly"]),
    });
    let gateway = gateway(providers, json!({"groups": {"eng": {"models": ["p/m"]}}}));
    for (path, model) in [
        ("/p/v1/chat/completions", "costly"),
        ("/p/v1/responses", "q/m"),
        ("/q/v1/chat/completions", "p/m"),
        ("/g/v1beta/models/costly:generateContent", "m"),
        ("/p/v1/batches", "m"),
        ("/p/v1/chat/completion%73", "costly"),
        ("/q/v1/files", "m"),
        ("/p/v1/files/../chat/completions", "costly"),
        ("/p/v1/files/%2e%2e/%2e%2e/other", "m"),
        ("/p/v1/files%2f..%2fbatches", "m"),
        ("/p//other.example/v1/files", "m"),
    ] {
        assert_eq!(post(&gateway, path, json!({"model": model})).send().status, 404, "{path}");
    }
    assert_eq!(stub.hits().len(), 0);

    let alice = gateway.user("alice");
    assert_eq!(alice.get("/p/v1/models").ok()["data"], json!([{"id": "m"}]));
    gateway.admin().http("DELETE", "/p/v1/files/file-1").send().ok();
    post(&gateway, "/p/chat/completions", json!({"model": "m"})).send().ok();
    let paths: Vec<_> =
        stub.hits().into_iter().map(|hit| format!("{} {}", hit.verb, hit.path)).collect();
    assert_eq!(
        paths,
        ["GET /team/v1/models", "DELETE /team/v1/files/file-1", "POST /team/v1/chat/completions"]
    );
}

#[test]
fn a_provider_may_not_take_the_name_of_a_route() {
    let gateway = Gateway::prepare();
    gateway.write_config(&json!({"providers": {"admin": {"type": "openai", "models": []}}}));
    let checked = gateway.command(&["check", "--config", "greenroom.yaml"]).output().unwrap();
    assert!(
        !checked.status.success()
            && String::from_utf8_lossy(&checked.stderr).contains("own route /admin")
    );
}
