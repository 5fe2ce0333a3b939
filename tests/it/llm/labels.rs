//! Tests which models get metric labels of their own.

use super::*;

#[test]
fn made_up_models_use_up_neither_the_labels_of_listed_ones_nor_another_users() {
    // It has no list, and answers for any model that is not called `missing`.
    let stub = Stub::new(|hit, reply| match &*hit.verb {
        "POST" if hit.json()["model"] != "missing" => reply.json(200, &completion()),
        _ => reply.json(404, &json!({"error": {"message": "not found"}})),
    });
    let open = json!({"type": "openai", "baseUrl": stub.url(), "apiKey": PROVIDER_KEY});
    let more = json!({"users": [user("alice", "eng"), user("bob", "eng")]});
    let gateway = gateway(json!({"p": provider("openai", &stub, &["listed"]), "open": open}), more);
    chat(&gateway, "open/missing", json!({})).send().assert_status(404);
    for number in 0..60 {
        chat(&gateway, &format!("open/made-up-{number}"), json!({})).send().ok();
    }
    chat(&gateway, "p/listed", json!({})).send().ok();
    chat(&gateway, "open/real", json!({})).without("authorization").key(&key_of("bob")).send().ok();

    let text = gateway.admin().get("/metrics").body;
    let series = |name: &str, label: &str| {
        text.lines().filter(|line| line.starts_with(name) && line.contains(label)).count()
    };
    for name in ["greenroom_requests_total", "greenroom_llm_unpriced_requests_total"] {
        let found = ["made-up", "missing", "listed", "real"].map(|label| series(name, label));
        assert_eq!(found, [50, 0, 1, 1], "{name}");
    }
    assert!(text.contains(r#"greenroom_llm_unpriced_requests_total{model="(other)"} 10"#));
}
