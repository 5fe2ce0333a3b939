//! A provider that quotes its credentials shows them to no user.

use super::*;

const HEADER_SECRET: &str = "9f86d081884c7d659a2feaa0c55ad015";
const BETA: &str = "context-1m-2025-08-07";

/// Starts a provider that says `words` in every place that it can.
fn quoting(words: String) -> Stub {
    Stub::new(move |hit, reply| match hit.path.as_str() {
        "/v1/responses" => {
            reply.head(200, &[("content-type", "text/event-stream")]);
            let delta = json!({"type": "response.output_text.delta", "delta": words});
            let failed =
                json!({"type": "response.failed", "response": {"error": {"message": words}}});
            reply.chunk(format!("event: {words}\ndata: {delta}\n\ndata: {failed}\n\n"));
            reply.end();
        }
        "/v1/debug" => {
            reply.head(200, &[("content-type", "text/plain"), ("content-disposition", &words)]);
            words.bytes().for_each(|byte| reply.chunk([byte]));
            reply.end();
        }
        "/v1/embeddings" => {
            reply.head(400, &[("retry-after", &words)]);
            reply.chunk(json!({"error": {"message": words}}).to_string());
            reply.end();
        }
        "/v1/messages" => {
            let content = json!({"content": [{"type": "text", "text": words}]});
            reply.json(200, &anthropic_message().with(content));
        }
        _ => reply.json(200, &json!({"id": "x", "note": words})),
    })
}

/// Checks that the user reads `read` wherever the provider said `said`.
fn assert_relayed_as(key: &str, said: &str, read: &str) {
    let stub = quoting(said.into());
    let headers = json!({"X-Tenant": HEADER_SECRET, "anthropic-beta": BETA, "X-Max": "128000"});
    let settings = json!({"apiKey": key, "headers": headers, "paths": ["*"]});
    let provider = |kind| provider(kind, &stub, &["m"]).with(settings.clone());
    let gateway = gateway(json!({"p": provider("openai"), "a": provider("anthropic")}), json!({}));
    let to = |path| post(&gateway, path, json!({"model": "m"}));
    for (request, times) in [
        (to("/p/v1/responses"), 3),
        (to("/p/v1/debug"), 2),
        (to("/p/v1/embeddings"), 2),
        (to("/p/v1/chat/completions"), 1),
        (to("/p/v1/conversations"), 1),
        (chat(&gateway, "a/m", json!({})), 1),
    ] {
        let reply = request.send();
        let all = format!("{:?} {}", reply.headers, reply.body);
        assert_eq!(all.matches(read).count(), times, "{all}");
    }
}

#[test]
fn a_key_and_a_headers_secret_are_masked_wherever_a_provider_quotes_them() {
    let said = format!("sent {PROVIDER_KEY} and {HEADER_SECRET}");
    assert_relayed_as(PROVIDER_KEY, &said, "sent *** and ***");
}

#[test]
fn an_ordinary_header_value_is_not_masked() {
    let said = format!("{BETA} allows 128000 tokens");
    assert_relayed_as(PROVIDER_KEY, &said, &said);
}

#[test]
fn a_placeholder_key_garbles_nothing() {
    for key in ["ollama", "not-needed", "EMPTY", "sk-no-key-required"] {
        let said = format!("set the key to {key} here");
        assert_relayed_as(key, &said, &said);
    }
}
