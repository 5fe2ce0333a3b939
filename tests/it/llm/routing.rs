//! Tests which provider a model's name leads to, and what that provider is sent.

use super::*;

#[test]
fn only_the_model_changes_on_the_way_to_an_openai_provider() {
    let stub = answering();
    let base = json!({"baseUrl": format!("{}/v1/", stub.url())});
    let gateway = gateway(
        json!({"p": provider("openai", &stub, &["org/m"]).with(base)}),
        json!({"modelAliases": {"smart": "p/org/m"}}),
    );
    let body = |model: &str| {
        format!(
            "{{ \"seed\": 123456789012345678901234567890,\n \"model\" : \"{model}\", \"x\": 1.50, \"messages\": [] }}"
        )
    };
    for name in ["p/org/m", "org/m", "smart"] {
        let reply =
            gateway.user("alice").http("POST", "/v1/chat/completions").body(body(name)).send();
        assert_eq!(reply.ok(), completion());
        let hit = stub.hits().pop().unwrap();
        assert_eq!(
            (hit.path.as_str(), String::from_utf8(hit.body).unwrap()),
            ("/v1/chat/completions", body("org/m"))
        );
    }
}

#[test]
fn each_provider_gets_its_own_key_in_its_own_header_and_never_the_clients() {
    let bearer = format!("Bearer {PROVIDER_KEY}");
    for (kind, header, value, path) in [
        ("openai", "authorization", bearer.as_str(), "/v1/chat/completions"),
        ("anthropic", "x-api-key", PROVIDER_KEY, "/v1/messages"),
        ("gemini", "x-goog-api-key", PROVIDER_KEY, "/v1beta/models/m:generateContent"),
    ] {
        let stub = answering();
        let gateway = gateway(json!({"p": provider(kind, &stub, &["m"])}), json!({}));
        let reply = chat(&gateway, "p/m", json!({})).header("X-Api-Key", &key_of("alice")).send();
        assert_eq!(reply.ok()["choices"][0]["message"]["content"], "hi");
        let hit = &stub.hits()[0];
        assert_eq!((hit.header(header), hit.path.as_str()), (Some(value), path));
        assert!(!format!("{:?}", hit.headers).contains(&key_of("alice")));
    }
}

#[test]
fn the_list_merges_pages_hides_what_is_denied_and_outlasts_a_provider_that_is_down() {
    let paged = Stub::new(|hit, reply| match hit.path.contains("after_id=first") {
        false => reply
            .json(200, &json!({"data": [{"id": "first"}], "has_more": true, "last_id": "first"})),
        true => reply
            .json(200, &json!({"data": [{"id": "second"}, {"id": "costly"}], "has_more": false})),
    });
    let closed = Port::reserve();
    let providers = json!({
        "claude": provider("anthropic", &paged, &[]).with(json!({"discovery": true})),
        "down": {"type": "openai", "baseUrl": format!("http://{}", closed.address()), "models": ["known"], "discovery": true},
    });
    let rules = json!({"eng": {"models": ["claude/first", "claude/s*", "down/*"]}});
    let aliases = json!({"smart": ["claude/costly", "claude/first"], "best": "claude/costly"});
    let gateway = gateway(providers, json!({"groups": rules, "modelAliases": aliases}));
    let listed = gateway.user("alice").get("/v1/models").ok();
    let ids: Vec<_> = listed["data"].as_array().unwrap().iter().map(|model| &model["id"]).collect();
    assert_eq!(ids, ["claude/first", "claude/second", "down/known", "smart"]);

    for name in ["claude/costly", "costly", "best", "claude/seconds", "nobody/m"] {
        assert_refused(&chat(&gateway, name, json!({})).send(), 404, "does not exist");
    }
    assert!(paged.hits().iter().all(|hit| hit.verb == "GET"));
    let states = gateway.admin().get("/admin/api/providers").ok();
    assert_eq!(
        [&states["providers"][0]["state"], &states["providers"][1]["state"]],
        ["healthy", "failing"]
    );
}

#[test]
fn a_bad_request_is_refused_in_its_routes_own_shape_and_reaches_no_provider() {
    let stub = answering();
    let gateway = gateway(
        json!({"p": provider("openai", &stub, &["m"]), "a": provider("anthropic", &stub, &["c"])}),
        json!({}),
    );
    let raw =
        |body: &str| gateway.user("alice").http("POST", "/v1/chat/completions").body(body).send();
    assert_refused(&gateway.keyless().get("/v1/models"), 401, "key");
    assert_refused(&raw("{"), 400, "JSON");
    assert_refused(&raw("{}"), 400, "`model`");
    assert_refused(&raw(r#"{"model":"m","Model":"other"}"#), 400, "once");
    assert_refused(
        &chat(&gateway, "a/c", json!({"logit_bias": {"1": 5}})).send(),
        400,
        "logit_bias",
    );
    assert_refused(
        &post(&gateway, "/v1/responses", json!({"model": "m", "background": true})).send(),
        400,
        "background",
    );
    assert_refused(
        &chat(&gateway, "m", json!({})).header("Origin", "https://elsewhere.example").send(),
        403,
        "Origin",
    );
    assert_refused(
        &chat(&gateway, "m", json!({"padding": "x".repeat(32 << 20)})).send(),
        413,
        "33554432",
    );
    let wrong_type = post(&gateway, "/v1/messages", json!({"model": "p/m"})).send();
    assert_eq!((wrong_type.status, wrong_type.json()["type"].as_str()), (400, Some("error")));
    assert_eq!(stub.hits().len(), 0);
}

#[test]
fn a_providers_error_keeps_its_status_and_its_words_but_not_its_key() {
    let stub = Stub::new(|hit, reply| {
        let status = hit.json()["max_tokens"].as_u64().unwrap() as u16;
        reply.json(status, &json!({"type": "error", "error": {"type": "x", "message": format!("too long for {PROVIDER_KEY}")}}));
    });
    let gateway = gateway(json!({"a": provider("anthropic", &stub, &["c"])}), json!({}));
    let failing = |status: u16| chat(&gateway, "a/c", json!({"max_tokens": status})).send();
    assert_refused(&failing(400), 400, "too long for ***");
    assert_refused(&failing(401), 502, "the gateway's own credentials");
    let said = ["config", "calls", "providers"]
        .map(|route| gateway.admin().get(&format!("/admin/api/{route}")).body);
    assert!(!(said.concat() + &gateway.log()).contains(PROVIDER_KEY));
}

#[test]
fn no_secret_in_a_providers_url_or_key_comes_back_in_an_error_or_the_config() {
    let stub = Stub::new(|hit, reply| {
        reply.json(200, &json!({"error": {"message": format!("{} {:?}", hit.path, hit.headers)}}))
    });
    let base = json!({"baseUrl": format!("{}/token-0123456789abcdef", stub.url())});
    let gateway = gateway(json!({"p": provider("openai", &stub, &["m"]).with(base)}), json!({}));
    let refused = chat(&gateway, "m", json!({})).send();
    assert_refused(&refused, 502, "/***/v1/chat/completions");
    let said = refused.body + &gateway.admin().get("/admin/api/config").body;
    assert!(!said.contains("0123456789abcdef") && !said.contains(PROVIDER_KEY), "{said}");
}
