//! Tests the translations, the meter and the edits, and holds the helpers that those tests share.

mod formats;
mod metering;
mod mutations;
mod properties;
mod references;
mod replies;
mod requests;

use greenroom_protocol::{Json, Object};

use super::ResponseMeta;

fn json(text: &str) -> Json {
    Json::parse(&text.into()).unwrap()
}

fn object(text: &str) -> Object {
    json(text).object().unwrap()
}

fn meta() -> ResponseMeta {
    ResponseMeta { model: "p/m".into(), created: 7, id: "abc".into() }
}

/// Compares text, so that key order and long numbers count.
#[track_caller]
fn assert_json(actual: &Json, expected: &str) {
    assert_eq!(actual.compact().text(), json(expected).compact().text());
}
