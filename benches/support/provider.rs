//! Provides an OpenAI-compatible provider that does as little as it can, and the request for it.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use actix_web::{HttpResponse, web};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::client::Request;
use super::mock::{self, ANSWER};
use crate::Result;

/// The provider serves this model.
pub const MODEL: &str = "chat";
/// Each answer reports this many output tokens.
pub const OUTPUT_TOKENS: u64 = 120;
/// This event ends a stream.
pub const DONE: &str = "data: [DONE]\n\n";

const PATH: &str = "/v1/chat/completions";
const EVENT_INTERVAL: Duration = Duration::from_secs(1);

/// Streams go on until this is cancelled, and then end in good order.
pub static STREAMS: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

static WHOLE: LazyLock<Bytes> = LazyLock::new(|| {
    let message = json!({"role": "assistant", "content": format!("{ANSWER}. ").repeat(20)});
    let choices = json!([{"index": 0, "message": message, "finish_reason": "stop"}]);
    completion("chat.completion", choices, usage()).to_string().into()
});

#[derive(Deserialize)]
struct Chat {
    #[serde(default)]
    stream: bool,
}

/// Returns a conversation of about 2 KB.
pub fn request(base: &str, stream: bool) -> Request {
    let messages = json!([
        {"role": "system", "content": "Answer from the passages below, and cite each one. ".repeat(30)},
        {"role": "user", "content": "How long does a call take?"},
        {"role": "assistant", "content": "It depends on the server.\nWhich one do you mean? ".repeat(6)},
        {"role": "user", "content": "The one named \"search\"."},
    ]);
    let body = json!({"model": format!("mock/{MODEL}"), "messages": messages, "stream": stream});
    Request::new(&format!("{base}{PATH}"), &body)
}

fn usage() -> Value {
    json!({"prompt_tokens": 500, "completion_tokens": OUTPUT_TOKENS, "total_tokens": 500 + OUTPUT_TOKENS})
}

fn completion(object: &str, choices: Value, usage: Value) -> Value {
    json!({
        "id": "chatcmpl-1", "object": object, "created": 1, "model": MODEL, "choices": choices, "usage": usage,
    })
}

fn event(choices: Value, usage: Value) -> Bytes {
    format!("data: {}\n\n", completion("chat.completion.chunk", choices, usage)).into()
}

fn events() -> impl Stream<Item = Bytes> {
    let word = event(json!([{"index": 0, "delta": {"content": ANSWER}}]), Value::Null);
    let stop = event(json!([{"index": 0, "delta": {}, "finish_reason": "stop"}]), Value::Null);
    let later = stream::repeat(word.clone()).then(|word| async {
        sleep(EVENT_INTERVAL).await;
        word
    });
    let ending = [stop, event(json!([]), usage()), DONE.into()];
    stream::iter([word]).chain(later.take_until(STREAMS.cancelled())).chain(stream::iter(ending))
}

async fn post(chat: web::Json<Chat>) -> HttpResponse {
    mock::count_chat();
    let mut reply = HttpResponse::Ok();
    if chat.stream {
        reply.content_type("text/event-stream").streaming(events().map(Ok::<_, Infallible>))
    } else {
        reply.content_type("application/json").body(WHOLE.clone())
    }
}

/// Starts the provider and returns its address.
pub fn serve() -> Result<SocketAddr> {
    mock::listen(|| web::resource(PATH).post(post))
}
