//! Tests that each entrance reaches each kind of provider, to generate and to count.

use super::*;

/// Returns the path below a provider at which its API generates.
fn generation_path(api: Api) -> &'static str {
    match api {
        Api::Chat => "/v1/chat/completions",
        Api::Responses => "/v1/responses",
        Api::Messages => "/v1/messages",
        Api::Gemini | Api::Converse => "/v1beta/models/m:",
    }
}

/// Returns the place of the text in an API's whole answer.
fn text_pointer(api: Api) -> &'static str {
    match api {
        Api::Chat => "/choices/0/message/content",
        Api::Responses => "/output/0/content/0/text",
        Api::Messages => "/content/0/text",
        Api::Gemini | Api::Converse => "/candidates/0/content/parts/0/text",
    }
}

#[test]
fn every_entrance_reaches_every_provider_and_is_charged_its_figures() {
    let endings =
        ["data: [DONE]", "response.completed", "message_stop", r#""finishReason":"STOP""#];
    for provider in ENTRANCES {
        run(json!({"providers": {"p": speaking(provider)}}), answer, async |harness| {
            for (api, ending) in ENTRANCES.into_iter().zip(endings) {
                let whole = harness.send(Call::new(api, "p/m", false)).await.json(200);
                assert_eq!(whole.pointer(text_pointer(api)).unwrap(), "hi");
                let streamed = harness.send(Call::new(api, "p/m", true)).await;
                streamed.assert_answered();
                let last = streamed.text.trim_end().rsplit("\n\n").next().unwrap();
                assert!(last.contains(ending), "{api:?} to {provider:?}: {last}");
            }
            assert_eq!(harness.seen(|it| it.path.contains(generation_path(provider))), [true; 8]);
            let charged = harness.charged().await;
            assert_eq!((charged.input, charged.output, charged.estimated), (800, 80, 0));
        });
    }
}

#[test]
fn a_large_request_and_its_large_answer_are_whole_and_metered() {
    let text = "word ".repeat(200_000);
    let script = |request: &Received| {
        let (mut whole, _) = answers(request);
        whole["choices"][0]["message"]["content"] = request.body["messages"][0]["content"].clone();
        status(200, whole)
    };
    run(json!({}), script, async |harness| {
        for api in [Api::Chat, Api::Messages] {
            let messages = json!({"messages": [{"role": "user", "content": text}]});
            let reply = harness.send(Call::new(api, "m", false).with(messages)).await.json(200);
            assert!(*reply.pointer(text_pointer(api)).unwrap() == text);
        }
        assert_eq!(harness.charged().await.output, 20);
    });
}

#[test]
fn a_stream_in_the_providers_own_api_keeps_its_bytes() {
    let (_, sent) = response("resp_1");
    let expected = framed(&sent);
    run(
        json!({}),
        move |_| events(&sent),
        async |harness| {
            assert_eq!(harness.send(Call::new(Api::Responses, "m", true)).await.text, expected);
        },
    );
}

#[test]
fn tokens_are_counted_by_the_provider_if_it_can_and_else_estimated() {
    let routes = [
        (Api::Responses, "/v1/responses/input_tokens", "input_tokens"),
        (Api::Messages, "/v1/messages/count_tokens", "input_tokens"),
        (Api::Gemini, "/v1beta/models/p/m:countTokens", "totalTokens"),
    ];
    let lacking: fn(&Received) -> _ = |_| status(404, json!({"detail": "Not Found"}));
    for (provider, script, is_exact) in [
        (Api::Responses, answer as fn(&Received) -> _, true),
        (Api::Messages, answer, true),
        (Api::Gemini, answer, true),
        (Api::Chat, answer, false),
        (Api::Responses, lacking, false),
        (Api::Messages, lacking, false),
    ] {
        run(json!({"providers": {"p": speaking(provider)}}), script, async |harness| {
            for (api, path, member) in routes {
                let reply = harness.send(Call::new(api, "p/m", false).at(path)).await.json(200);
                let count = reply[member].as_u64().unwrap();
                assert!(if is_exact { count == 77 } else { (1..30).contains(&count) }, "{reply}");
            }
            assert_eq!(harness.charged().await.input, 0);
            assert_eq!(harness.report("p").state, "healthy");
        });
    }
}

#[test]
fn a_history_is_compacted_by_openai_itself_or_else_by_a_summary() {
    let script = |request: &Received| match request.path.as_str() {
        "/own/v1/responses/compact" => status(
            200,
            json!({"object": "response.compaction", "output": [], "usage": {"input_tokens": 100, "output_tokens": 10}}),
        ),
        path if path.ends_with("/compact") => error(405, "Method Not Allowed"),
        _ => answer(request),
    };
    for (name, settings, paths) in [
        ("own", json!({}), &["/own/v1/responses/compact"][..]),
        ("lacking", json!({}), &["/lacking/v1/responses/compact", "/lacking/v1/chat/completions"]),
        ("claude", speaking(Api::Messages), &["/claude/v1/messages"]),
    ] {
        run(json!({"providers": {name: settings}}), script, async |harness| {
            let call = Call::new(Api::Responses, "m", false).at("/v1/responses/compact");
            assert_eq!(harness.send(call).await.json(200)["object"], "response.compaction");
            assert_eq!(harness.seen(|it| it.path.clone()), paths);
            assert_eq!(harness.charged().await.input, 100);
        });
    }
}

#[test]
fn geminis_entrance_lists_models_and_has_its_own_shapes() {
    let settings = json!({
        "providers": {"p": {"models": ["m", "hidden", "llama:7b"]}},
        "modelAliases": {"smart": "p/m"},
        "groups": {"eng": {"models": ["p/m", "p/llama*"]}},
    });
    run(settings, answer, async |harness| {
        let list = harness.send(Call::get("/v1beta/models")).await.json(200);
        let names: Vec<_> =
            list["models"].as_array().unwrap().iter().map(|it| &it["name"]).collect();
        assert_eq!(names, ["models/p/llama:7b", "models/p/m", "models/smart"]);
        let one = harness.send(Call::get("/v1beta/models/p/llama:7b")).await.json(200);
        assert_eq!(one["name"], "models/p/llama:7b");
        let missing = harness.send(Call::new(Api::Gemini, "p/hidden", false)).await.json(404);
        assert_eq!(missing["error"]["status"], "NOT_FOUND");

        let without_sse = "/v1beta/models/p/llama:7b:streamGenerateContent";
        let replies =
            harness.send(Call::new(Api::Gemini, "", false).at(without_sse)).await.json(200);
        assert_eq!(replies[0].pointer(text_pointer(Api::Gemini)).unwrap(), "hi");
    });
}

#[test]
fn gemini_draws_with_generate_content_unless_the_model_is_imagen() {
    let script = |request: &Received| {
        let part = json!({"inlineData": {"mimeType": "image/png", "data": "aGk="}});
        match request.path.as_str() {
            "/p/v1beta/models/imagen-4:predict" => {
                status(200, json!({"predictions": [{"bytesBase64Encoded": "aGk="}]}))
            }
            "/p/v1beta/models/m:generateContent" => status(
                200,
                json!({"candidates": [{"content": {"parts": [part]}, "finishReason": "STOP"}]}),
            ),
            _ => error(404, "Not Found"),
        }
    };
    let provider = json!({"type": "gemini", "models": ["m", "imagen-4"]});
    run(json!({"providers": {"p": provider}}), script, async |harness| {
        for model in ["m", "imagen-4"] {
            let call =
                Call::post("/v1/images/generations", json!({"model": model, "prompt": "a cat"}));
            assert_eq!(harness.send(call).await.json(200)["data"][0]["b64_json"], "aGk=");
        }
    });
}
