//! Tests servers whose API is nearly OpenAI's.

use actix_web::HttpResponse;

use super::*;

fn operations(harness: &Harness) -> Vec<String> {
    harness.seen(|request| request.path.rsplit('/').next().unwrap().into())
}

#[test]
fn a_server_without_responses_is_found_out_once() {
    let refusals: [fn() -> HttpResponse; 5] = [
        || status(404, json!({"detail": "Not Found"})),
        || HttpResponse::NotFound().body("404 page not found"),
        || {
            status(
                404,
                json!({"error": {"message": "File Not Found", "type": "not_found_error", "code": 404}}),
            )
        },
        || HttpResponse::MethodNotAllowed().finish(),
        || status(200, json!({"error": "Unexpected endpoint or method. (POST /v1/responses)"})),
    ];
    for refusal in refusals {
        let script = move |it: &Received| {
            if it.path.ends_with("/responses") { refusal() } else { answer(it) }
        };
        run(json!({}), script, async |harness| {
            for stream in [true, false] {
                harness.send(Call::new(Api::Responses, "m", stream)).await.assert_answered();
            }
            assert_eq!(operations(harness), ["responses", "completions", "completions"]);
            assert_eq!(
                (harness.report("p").last_error, harness.charged().await.input),
                (None, 200)
            );
        });
    }
}

#[test]
fn llama_cpp_is_called_by_chat_unless_the_config_says_otherwise() {
    let script = |request: &Received| with_headers(answer(request), &[("server", "llama.cpp")]);
    for (settings, expected) in [
        (json!({}), &["responses", "completions", "completions"][..]),
        (speaking(Api::Responses), &["responses", "responses"]),
    ] {
        run(json!({"providers": {"p": settings}}), script, async |harness| {
            for user in ["alice", "bob"] {
                harness.send(Call::new(Api::Responses, "m", true).by(user)).await.assert_answered();
            }
            assert_eq!(operations(harness), expected);
        });
    }
}

#[test]
fn a_missing_item_is_not_taken_for_a_missing_route() {
    let missing = json!({"error": {"message": "Item with id 'rs_1' not found.", "type": "invalid_request_error", "param": "input"}});
    run(
        json!({}),
        move |_| status(404, missing.clone()),
        async |harness| {
            assert_eq!(harness.send(Call::new(Api::Responses, "m", false)).await.status, 404);
            assert_eq!(operations(harness), ["responses"]);
        },
    );
}

#[test]
fn a_model_that_has_only_responses_is_found_out_once() {
    let script = |request: &Received| match request.path.ends_with("/completions") {
        true => error(
            404,
            "This model is only supported in v1/responses and not in v1/chat/completions.",
        ),
        false => answer(request),
    };
    run(json!({}), script, async |harness| {
        for _ in 0..2 {
            harness.send(Call::new(Api::Messages, "m", true)).await.assert_answered();
        }
        assert_eq!(operations(harness), ["completions", "responses", "responses"]);
    });
}

#[test]
fn a_translated_call_of_a_reasoning_model_uses_responses_unless_only_chat_can_express_it() {
    run(json!({"providers": {"p": {"models": ["gpt-5.5", "gpt-4.1"]}}}), answer, async |harness| {
        let call = |model| Call::new(Api::Messages, model, false);
        let stopping = call("gpt-5.5").with(json!({"stop_sequences": ["."]}));
        for call in
            [call("gpt-5.5"), stopping, call("gpt-5.5"), call("gpt-4.1"), Call::chat("gpt-5.5")]
        {
            harness.send(call).await.assert_answered();
        }
        assert_eq!(
            operations(harness),
            ["responses", "completions", "responses", "completions", "completions"]
        );
    });
}

#[test]
fn a_server_that_refuses_stream_options_streams_without_them() {
    let script = |request: &Received| match request.body.get("stream_options") {
        Some(_) => {
            let detail = json!({"type": "extra_forbidden", "loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted"});
            status(422, json!({"detail": [detail]}))
        }
        None => answer(request),
    };
    let asking = json!({"stream_options": {"include_usage": true}});
    for (api, more) in [(Api::Chat, json!({})), (Api::Chat, asking), (Api::Messages, json!({}))] {
        run(json!({}), script, async |harness| {
            for user in ["alice", "alice", "bob"] {
                harness
                    .send(Call::new(api, "m", true).with(more.clone()).by(user))
                    .await
                    .assert_answered();
            }
            let asked = harness.seen(|request| request.body.get("stream_options").is_some());
            assert_eq!(asked, [true, false, false, true, false]);
            assert_eq!(harness.report("p").last_error, None);
        });
    }
}

#[test]
fn a_callers_own_bad_stream_options_do_not_turn_metering_off() {
    let script = |request: &Received| match request.body["stream_options"].get("odd") {
        Some(_) => error(400, "Unknown parameter: 'stream_options.odd'."),
        None => answer(request),
    };
    run(json!({}), script, async |harness| {
        let call = || Call::new(Api::Chat, "m", true);
        assert_eq!(
            harness.send(call().with(json!({"stream_options": {"odd": 1}}))).await.status,
            400
        );
        harness.send(call()).await.assert_answered();
        assert_eq!(harness.last().body["stream_options"]["include_usage"], true);
    });
}

#[test]
fn a_server_that_ignores_stream_or_mislabels_its_events_still_streams() {
    let scripts: [fn(&Received) -> HttpResponse; 2] = [
        |request| status(200, answers(request).0),
        |request| HttpResponse::Ok().content_type("text/plain").body(framed(&answers(request).1)),
    ];
    for script in scripts {
        run(json!({"providers": {"p": speaking(Api::Chat)}}), script, async |harness| {
            for api in ENTRANCES {
                let reply = harness.send(Call::new(api, "m", true)).await;
                reply.assert_answered();
                assert_eq!(reply.header("content-type"), Some("text/event-stream"));
            }
            let charged = harness.charged().await;
            assert_eq!((charged.output, charged.estimated), (40, 0));
        });
    }
}

#[test]
fn a_model_is_found_under_the_name_that_its_list_has_and_obeys_the_rules_for_that() {
    let settings = json!({
        "providers": {"a": {"models": ["llama3.2:latest", "secret:latest", "both:latest", "models/flash"]}, "b": {"models": ["both"]}},
        "groups": {"eng": {"models": ["a/llama*", "a/both*", "a/models/*", "a/secret", "b/*"]}},
    });
    run(settings, answer, async |harness| {
        for model in ["llama3.2", "a/llama3.2", "flash", "both"] {
            harness.send(Call::chat(model)).await.assert_answered();
        }
        assert_eq!(harness.send(Call::chat("a/secret")).await.status, 404);
        let models = harness.seen(|request| request.body["model"].clone());
        assert_eq!(models, ["llama3.2:latest", "llama3.2:latest", "models/flash", "both"]);
    });
}

#[test]
fn reasoning_that_another_account_encrypted_is_left_out_at_the_second_try() {
    let script = |request: &Received| match request.body.to_string().contains("gAAAA") {
        true => status(
            400,
            json!({"error": {"code": "invalid_encrypted_content", "message": "The encrypted content gAAAA could not be verified."}}),
        ),
        false => answer(request),
    };
    run(json!({}), script, async |harness| {
        let reasoning = json!({"type": "reasoning", "summary": [], "encrypted_content": "gAAAAB"});
        let input = json!([{"role": "user", "content": "a"}, reasoning, {"role": "assistant", "content": "b"}, {"role": "user", "content": "c"}]);
        harness
            .send(Call::new(Api::Responses, "m", true).with(json!({"input": input})))
            .await
            .assert_answered();
        assert_eq!(operations(harness), ["responses"; 2]);
    });
}

#[test]
fn a_route_that_was_missing_only_for_a_moment_is_used_again_when_it_is_needed() {
    let script = |request: &Received| match request.body["input"] == "unlucky" {
        true => HttpResponse::NotFound().body("404 page not found"),
        false => answer(request),
    };
    run(json!({}), script, async |harness| {
        let call = |more| Call::new(Api::Responses, "m", false).with(more);
        let id = harness.send(call(json!({}))).await.json(200)["id"].take();
        for more in [json!({"input": "unlucky"}), json!({"previous_response_id": id}), json!({})] {
            harness.send(call(more)).await.assert_answered();
        }
        assert_eq!(operations(harness)[2..], ["completions", "responses", "responses"]);
    });
}
