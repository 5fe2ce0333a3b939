//! Tests the service in process, through its routes. `tests/it/llm` covers the rest through the binary.

mod harness;

use actix_web::{rt, test::read_body_json};
use greenroom_storage::DOLLAR;
use greenroom_telemetry::CallOutcome;
use serde_json::{Value, json};

use self::harness::{Harness, PROVIDER_KEY};

const CHAT: &str = "/v1/chat/completions";

fn run(group: Value, test: impl AsyncFnOnce(&Harness)) {
    rt::System::new().block_on(async { test(&Harness::start(group)).await });
}

#[test]
fn a_chat_reaches_the_provider_by_either_route_and_is_charged() {
    run(json!({}), async |harness| {
        for (path, model) in [(CHAT, "p/cheap"), ("/p/v1/chat/completions", "cheap")] {
            let answer: Value = read_body_json(harness.chat(path, model).await).await;
            assert_eq!(answer["choices"][0]["message"]["content"], "hi", "{answer}");
            let received = harness.received.borrow();
            let last = received.last().unwrap();
            assert_eq!(last.body["model"], "cheap");
            assert_eq!(last.authorization, format!("Bearer {PROVIDER_KEY}"));
        }
        let charged = harness.charged().await;
        assert_eq!((charged.input, charged.output, charged.cost), (200, 20, DOLLAR * 4 / 10));
        let outcomes: Vec<_> = harness.calls().iter().map(|call| call.outcome.label()).collect();
        assert_eq!(outcomes, [CallOutcome::Ok.label(); 2]);
    });
}

#[test]
fn a_model_outside_the_rules_is_refused_before_the_provider_is_called() {
    run(json!({"models": ["p/cheap"]}), async |harness| {
        assert_eq!(harness.chat(CHAT, "p/dear").await.status(), 404);
        assert!(harness.received.borrow().is_empty());
        assert!(matches!(harness.calls()[0].outcome, CallOutcome::Refused));
        assert_eq!(harness.chat(CHAT, "p/cheap").await.status(), 200);
    });
}

#[test]
fn a_request_during_a_reload_obeys_the_rules_of_the_config_that_serves_it() {
    run(json!({}), async |harness| {
        assert_eq!(harness.chat(CHAT, "p/dear").await.status(), 200);
        let directory = harness.begin_reload(json!({"models": ["p/cheap"]}));
        assert_eq!(harness.chat(CHAT, "p/dear").await.status(), 404);
        harness.service.dependencies.authenticator.commit(directory);
        assert_eq!(harness.chat(CHAT, "p/cheap").await.status(), 200);
    });
}

#[test]
fn a_spent_budget_refuses_the_next_call() {
    for limits in [json!({"tokensPerMonth": 100}), json!({"costPerMonthUSD": 0.1})] {
        run(json!({"limits": limits}), async |harness| {
            assert_eq!(harness.chat(CHAT, "p/cheap").await.status(), 200);
            let refused = harness.chat(CHAT, "p/cheap").await;
            assert_eq!(refused.status(), 429, "{limits}");
            assert!(refused.headers().contains_key("retry-after"));
            assert_eq!(harness.received.borrow().len(), 1);
        });
    }
}

#[test]
fn a_dropped_request_is_charged_an_estimate_and_recorded() {
    run(json!({}), async |harness| {
        let mut received = harness.received.clone();
        tokio::select! {
            response = harness.chat(CHAT, "p/silent") => panic!("answered {}", response.status()),
            _ = received.wait_for(|all| !all.is_empty()) => {}
        }
        let charged = harness.charged().await;
        assert_eq!((charged.estimated, charged.output), (1, 0));
        assert!(charged.input > 0 && charged.cost > 0);
        let [call] = &harness.calls()[..] else { panic!("there should be one record") };
        assert!(matches!(call.outcome, CallOutcome::Cancelled));
        assert_eq!((call.server.as_deref(), call.tool.as_deref()), (Some("p"), Some("silent")));
    });
}
