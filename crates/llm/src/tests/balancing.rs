//! Tests how calls are shared among keys and targets.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;

use super::*;

const KEYS: [&str; 3] = ["the-first-key", "the-second-key", "the-third-key"];

fn in_session(session: usize) -> Call {
    Call::chat("smart").header("x-session-id", session)
}

fn with_keys(keys: &[&str]) -> Value {
    json!({"providers": {"p": {"apiKey": keys, "paths": ["v1/files*"], "shared": ["file-old"]}}, "modelAliases": {"smart": "p/m"}})
}

/// Returns the provider and the key that serve each of 60 conversations.
async fn placement(harness: &Harness) -> Vec<(String, String)> {
    let mut all = Vec::new();
    for session in 0..60 {
        harness.send(in_session(session)).await.assert_answered();
        all.push((harness.providers_called().pop().unwrap(), harness.last().key));
    }
    all
}

#[test]
fn conversations_are_spread_and_each_stays_put_in_any_process_and_order_of_the_config() {
    let mut placements = Vec::new();
    for keys in [KEYS, [KEYS[2], KEYS[0], KEYS[1]]] {
        let targets = json!([{"model": "a/m", "weight": 3}, {"model": "b/m"}, {"model": "spare/m", "weight": 0}]);
        let providers = json!({"a": {"apiKey": keys}, "b": {}, "spare": {}});
        let settings =
            json!({"providers": providers, "modelAliases": {"smart": {"targets": targets}}});
        run(settings, answer, async |harness| {
            placements.extend([placement(harness).await, placement(harness).await]);
        });
    }
    assert!(placements.iter().all(|each| *each == placements[0]));
    assert_eq!(BTreeSet::from_iter(&placements[0]).len(), 4);
    assert!(
        (38..=52).contains(&placements[0].iter().filter(|(provider, _)| provider == "a").count())
    );
}

#[test]
fn a_limited_key_rests_while_the_others_serve_and_only_its_conversations_move() {
    let mut before = Vec::new();
    run(with_keys(&KEYS), answer, async |harness| before = placement(harness).await);
    let script = |request: &Received| match request.key == KEYS[1] {
        true => with_headers(error(429, "Rate limit reached"), &[("retry-after", "600")]),
        false => answer(request),
    };
    run(with_keys(&KEYS), script, async |harness| {
        let after = placement(harness).await;
        assert!(
            before.iter().zip(&after).all(|(before, after)| before == after || before.1 == KEYS[1])
        );
        assert_eq!(harness.received.borrow().len(), 61);
        let report = harness.report("p");
        let [problem] = &report.problems[..] else { panic!("there should be one problem") };
        assert_eq!((&*report.state, &*problem.state, problem.key), ("healthy", "resting", Some(2)));
        assert!((500..=600).contains(&problem.rest_seconds.unwrap()));
    });
}

#[test]
fn a_conversation_returns_when_the_rest_is_over() {
    let is_limited = Mutex::new(true);
    let script = at_first(move |request| match std::mem::take(&mut *is_limited.lock()) {
        true => with_headers(error(429, "Rate limit reached"), &[("retry-after", "0")]),
        false => answer(request),
    });
    run(failing_over(json!({}), json!({})), script, async |harness| {
        for _ in 0..2 {
            harness.send(Call::chat("smart")).await.assert_answered();
        }
        assert_eq!(harness.providers_called(), ["first", "second", "first"]);
    });
}

#[test]
fn one_dead_key_fails_no_call_and_degrades_its_provider() {
    let script = |it: &Received| {
        if it.key == KEYS[0] { error(401, "Incorrect API key") } else { answer(it) }
    };
    run(with_keys(&KEYS), script, async |harness| {
        placement(harness).await;
        assert_eq!(harness.received.borrow().len(), 61);
        assert_eq!(harness.report("p").state, "degraded");
    });
}

/// Returns a provider whose keys are each of another account. The third has `file-old` already.
fn separate_accounts() -> impl Fn(&Received) -> actix_web::HttpResponse {
    let makers = Mutex::new(HashMap::from([("file-old".to_owned(), KEYS[2].to_owned())]));
    move |request| {
        let (mut makers, named) = (makers.lock(), format!("{} {}", request.path, request.body));
        if makers.iter().any(|(id, key)| named.contains(id) && *key != request.key) {
            return error(404, "No such object");
        } else if request.body["user"] == "unlucky" {
            return with_headers(error(429, "Rate limit reached"), &[("retry-after", "600")]);
        }
        let id = format!("id-{:04}", makers.len());
        makers.insert(id.clone(), request.key.clone());
        status(
            200,
            if request.path.contains("/files") { json!({"id": id}) } else { response(&id).0 },
        )
    }
}

#[test]
fn a_stored_response_is_continued_with_the_key_and_the_model_that_made_it() {
    let providers =
        json!({"a": {"apiKey": KEYS[..2], "models": ["m", "n"]}, "b": {"apiKey": KEYS[2]}});
    let targets = json!([{"model": "a/m"}, {"model": "a/n"}, {"model": "b/m"}]);
    let settings = json!({"providers": providers, "modelAliases": {"smart": {"targets": targets}}});
    run(settings, separate_accounts(), async |harness| {
        let turn = |text: usize, previous: &Value| {
            Call::post(
                "/v1/responses",
                json!({"model": "smart", "input": text.to_string(), "previous_response_id": previous}),
            )
        };
        let mut previous = Value::Null;
        for text in 0..12 {
            previous = harness.send(turn(text, &previous)).await.json(200)["id"].take();
        }
        let used = harness.seen(|request| (request.key.clone(), request.body["model"].to_string()));
        assert_eq!((used.len(), BTreeSet::from_iter(&used).len()), (12, 1));

        let limited = turn(0, &previous).with(json!({"user": "unlucky"}));
        assert_eq!(harness.send(limited).await.status, 429);
        assert_eq!(harness.send(turn(0, &previous).by("bob")).await.status, 404);
        assert_eq!(harness.received.borrow().len(), 13);
    });
}

#[test]
fn a_file_is_used_with_the_key_that_uploaded_it_and_one_of_no_known_key_is_searched_for() {
    run(with_keys(&KEYS), separate_accounts(), async |harness| {
        let id = harness.send(Call::post("/p/v1/files", json!({}))).await.json(200)["id"].take();
        let reordered = harness.begin_reload(with_keys(&[KEYS[1], KEYS[2], KEYS[0]]));
        harness.service.dependencies.authenticator.commit(reordered);
        for (file, key) in [(id.as_str().unwrap(), KEYS[0]), ("file-old", KEYS[2])] {
            let input =
                json!([{"role": "user", "content": [{"type": "input_file", "file_id": file}]}]);
            let uses = (0..5).map(|session| {
                Call::new(Api::Responses, "m", false)
                    .with(json!({"input": input}))
                    .header("session-id", session)
            });
            for call in uses.chain([Call::get(&format!("/p/v1/files/{file}"))]) {
                harness.send(call).await.json(200);
                assert_eq!(harness.last().key, key);
            }
        }
        assert_eq!(harness.seen(|request| request.key.clone())[..7], [KEYS[0]; 7]);
    });
}
