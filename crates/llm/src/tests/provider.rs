//! Runs a scripted provider on loopback, and writes the answers and errors of each API.

use std::convert::Infallible;
use std::net::TcpListener;
use std::sync::Arc;

use actix_web::http::StatusCode;
use actix_web::http::header::HeaderMap;
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::watch;

/// A request that the provider has received.
#[derive(Clone)]
pub struct Received {
    pub path: String,
    /// The key, from whichever header carried it.
    pub key: String,
    pub headers: HeaderMap,
    pub body: Value,
}

/// Starts a provider that answers by this script. Returns its URL and what it has received.
pub fn start(
    script: impl Fn(&Received) -> HttpResponse + Send + Sync + 'static,
) -> (String, watch::Receiver<Vec<Received>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, received) = watch::channel(Vec::new());
    let script = Arc::new(script);
    let answer = move |request: HttpRequest, body: Bytes| {
        let headers = request.headers().clone();
        let key = ["authorization", "x-api-key", "x-goog-api-key"].map(|name| headers.get(name));
        let key = key.into_iter().flatten().next().map_or("", |key| key.to_str().unwrap());
        let (path, key) = (request.uri().to_string(), key.trim_start_matches("Bearer ").into());
        let body = serde_json::from_slice(&body).unwrap_or_default();
        let received = Received { path, key, headers, body };
        sender.send_modify(|all| all.push(received.clone()));
        std::future::ready(script(&received))
    };
    let app = move || {
        App::new()
            .app_data(web::PayloadConfig::new(4 << 20))
            .default_service(web::to(answer.clone()))
    };
    actix::spawn(HttpServer::new(app).workers(1).disable_signals().listen(listener).unwrap().run());
    (url, received)
}

/// Answers with a status and a JSON body.
pub fn status(status: u16, body: Value) -> HttpResponse {
    HttpResponse::build(StatusCode::from_u16(status).unwrap()).json(body)
}

/// Answers with an error in the shape that the vendors share.
pub fn error(code: u16, message: &str) -> HttpResponse {
    status(code, json!({"error": {"message": message}}))
}

/// Adds headers to an answer.
pub fn with_headers(mut response: HttpResponse, headers: &[(&str, &str)]) -> HttpResponse {
    for (name, value) in headers {
        response.headers_mut().insert(name.parse().unwrap(), value.parse().unwrap());
    }
    response
}

/// Returns the text of a stream, in which an event that has a `type` is named by it.
pub fn framed(events: &[Value]) -> String {
    let frame = |event: &Value| match (event["type"].as_str(), event.as_str()) {
        (Some(name), _) => format!("event: {name}\ndata: {event}\n\n"),
        (None, Some(text)) => format!("data: {text}\n\n"),
        (None, None) => format!("data: {event}\n\n"),
    };
    events.iter().map(frame).collect()
}

/// Answers with a stream of events.
pub fn events(events: &[Value]) -> HttpResponse {
    HttpResponse::Ok().content_type("text/event-stream").body(framed(events))
}

/// Answers with the `first` events at once, and with the `rest` once `gate` has ended.
pub fn gated(
    first: &[Value],
    gate: impl Future<Output = ()> + 'static,
    rest: &[Value],
) -> HttpResponse {
    let (first, rest) = (format!(":\n\n{}", framed(first)), framed(rest));
    let body = stream::iter([first]).chain(stream::once(async {
        gate.await;
        rest
    }));
    HttpResponse::Ok()
        .content_type("text/event-stream")
        .streaming(body.map(|text| Ok::<_, Infallible>(Bytes::from(text))))
}

/// Answers "hi" in the API that was called, with 100 tokens in and 10 out. A token count is 77.
pub fn answer(request: &Received) -> HttpResponse {
    let (whole, stream) = answers(request);
    let is_stream = request.body["stream"] == true || request.path.contains("alt=sse");
    if is_stream { events(&stream) } else { status(200, whole) }
}

/// Returns the answer to a request, whole and as events.
pub fn answers(request: &Received) -> (Value, Vec<Value>) {
    match &request.path {
        path if path.contains("countTokens") => (json!({"totalTokens": 77}), Vec::new()),
        path if path.contains("_tokens") => (json!({"input_tokens": 77}), Vec::new()),
        path if path.contains("/messages") => message(),
        path if path.contains("/responses") => response(&format!("resp_{}", fastrand::u64(..))),
        path if path.contains("/models/") => generated_content(),
        _ => completion(),
    }
}

fn completion() -> (Value, Vec<Value>) {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110});
    let choice = json!({"index": 0, "message": {"role": "assistant", "content": "hi"}, "finish_reason": "stop"});
    let chunk = |delta, reason: Option<&str>| json!({"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]});
    let events = vec![
        chunk(json!({"role": "assistant", "content": ""}), None),
        chunk(json!({"content": "hi"}), None),
        chunk(json!({}), Some("stop")),
        json!({"object": "chat.completion.chunk", "choices": [], "usage": usage}),
        json!("[DONE]"),
    ];
    (json!({"object": "chat.completion", "choices": [choice], "usage": usage}), events)
}

/// Returns a response of the Responses API, whole and as events.
pub fn response(id: &str) -> (Value, Vec<Value>) {
    let part = |text| json!({"type": "output_text", "text": text, "annotations": []});
    let item = |content: &[Value]| json!({"type": "message", "id": "msg_1", "role": "assistant", "content": content});
    let usage = json!({"input_tokens": 100, "output_tokens": 10, "total_tokens": 110});
    let whole = json!({"id": id, "object": "response", "status": "completed", "error": null, "output": [item(&[part("hi")])], "usage": usage});
    let events = vec![
        json!({"type": "response.created", "response": {"id": id, "status": "in_progress", "error": null, "output": []}}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": item(&[])}),
        json!({"type": "response.content_part.added", "output_index": 0, "content_index": 0, "part": part("")}),
        json!({"type": "response.output_text.delta", "output_index": 0, "content_index": 0, "delta": "hi"}),
        json!({"type": "response.output_item.done", "output_index": 0, "item": item(&[part("hi")])}),
        json!({"type": "response.completed", "response": whole}),
    ];
    (whole, events)
}

/// Returns the two events with which the Responses API ends a stream that has failed.
pub fn response_failure(code: &str, message: &str) -> [Value; 2] {
    let error = json!({"code": code, "message": message});
    [
        json!({"type": "error", "error": error}),
        json!({"type": "response.failed", "response": {"id": "resp_1", "status": "failed", "error": error, "usage": null}}),
    ]
}

fn message() -> (Value, Vec<Value>) {
    let message = |content: Value, reason: Option<&str>, output| {
        let usage = json!({"input_tokens": 100, "output_tokens": output});
        json!({"type": "message", "id": "msg_1", "role": "assistant", "content": content, "stop_reason": reason, "usage": usage})
    };
    let events = vec![
        json!({"type": "message_start", "message": message(json!([]), None, 1)}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "hi"}}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 10}}),
        json!({"type": "message_stop"}),
    ];
    (message(json!([{"type": "text", "text": "hi"}]), Some("end_turn"), 10), events)
}

fn generated_content() -> (Value, Vec<Value>) {
    let candidate =
        json!({"content": {"role": "model", "parts": [{"text": "hi"}]}, "finishReason": "STOP"});
    let usage =
        json!({"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110});
    let whole = json!({"candidates": [candidate], "usageMetadata": usage});
    (whole.clone(), vec![whole])
}
