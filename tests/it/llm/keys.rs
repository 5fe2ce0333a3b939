//! Tests a provider with several keys across a restart.

use super::*;

const KEYS: [&str; 3] = ["the-first-key", "the-second-key", "the-third-key"];

#[test]
fn conversations_and_stored_responses_keep_their_keys_across_a_restart() {
    let stub = Stub::new(|hit, reply| {
        reply.json(200, &json!({"id": format!("resp_{}", hit.number), "object": "response"}));
    });
    let provider = provider("openai", &stub, &["m"]).with(json!({"apiKey": KEYS}));
    let mut gateway = gateway(json!({"p": provider}), json!({}));
    let respond = |gateway: &Gateway, more: Value| {
        post(gateway, "/v1/responses", json!({"model": "m"}).with(more)).send().ok();
        stub.hits().pop().unwrap().header("authorization").unwrap().replace("Bearer ", "")
    };
    let open = |gateway: &Gateway, at: usize| respond(gateway, json!({"input": at.to_string()}));
    let keys: Vec<_> = (0..20).map(|at| open(&gateway, at)).collect();
    assert!(KEYS.iter().all(|key| keys.iter().any(|used| used == key)));
    gateway.relaunch(Signal::TERM);
    for (at, key) in keys.iter().enumerate() {
        let next = json!({"input": "go on", "previous_response_id": format!("resp_{at}")});
        assert_eq!([&open(&gateway, at), &respond(&gateway, next)], [key; 2]);
    }
}
