//! Reads JSON-RPC envelopes one level deep, and writes them afresh around payloads that are not
//! touched.

use bytes::Bytes;
use bytestring::ByteString;

use crate::json::{Json, Object, write_string};

/// The error code for a message that is not JSON.
pub const PARSE_ERROR: i64 = -32700;
/// The error code for a message that is not a valid request.
pub const INVALID_REQUEST: i64 = -32600;
/// The error code for an unknown method.
pub const METHOD_NOT_FOUND: i64 = -32601;
/// The error code for params that are wrong, an unknown tool's name included.
pub const INVALID_PARAMS: i64 = -32602;
/// The error code for a failure of the receiver's own.
pub const INTERNAL_ERROR: i64 = -32603;
/// The generic code of JSON-RPC's range for servers' own errors.
pub const SERVER_ERROR: i64 = -32000;
/// The error code for a session that is unknown or has ended.
pub const SESSION_NOT_FOUND: i64 = -32001;
/// The error code for an unknown resource.
pub const RESOURCE_NOT_FOUND: i64 = -32002;
/// The error code for a request that needs the user to open a URL first.
pub const URL_ELICITATION_REQUIRED: i64 = -32042;
/// The error code for headers that disagree with the body.
pub const HEADER_MISMATCH: i64 = -32020;
/// The error code for a request that needs a capability which the client did not declare.
pub const MISSING_CAPABILITY: i64 = -32021;
/// The error code for a protocol version that is not supported.
pub const UNSUPPORTED_VERSION: i64 = -32022;

const MAX_IN_BATCH: usize = 100;
const MAX_JOINED_BYTES: usize = 64 << 10;

/// A `result`, or an `error` object.
pub type Outcome = Result<Json, Json>;

/// One JSON-RPC message.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    Request {
        id: Json,
        method: ByteString,
        params: Object,
    },
    Notification {
        method: ByteString,
        params: Object,
    },
    /// A response. Real servers leave out the id, the outcome or both.
    Response {
        id: Json,
        outcome: Option<Outcome>,
    },
}

/// The reason why some text is not a JSON-RPC message.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error("the body is not valid JSON: {0}")]
    Syntax(String),
    #[error("{reason}")]
    Envelope { id: Json, reason: &'static str },
    #[error("params must be an object")]
    Params { id: Json },
}

/// The contents of one body, line or event: a message or a batch.
#[derive(Debug, PartialEq)]
pub enum Frame {
    One(Message),
    Batch(Vec<Json>),
}

impl Frame {
    /// Takes a batch of any length, though its items may need many times the memory of its text.
    pub fn parse(bytes: Bytes) -> Result<Self, Malformed> {
        Self::read(bytes, usize::MAX)
    }

    /// Parses a frame whose batch may hold at most 100 messages. Use it for what clients and
    /// servers send.
    pub fn parse_bounded(bytes: Bytes) -> Result<Self, Malformed> {
        Self::read(bytes, MAX_IN_BATCH)
    }

    fn read(bytes: Bytes, max_in_batch: usize) -> Result<Self, Malformed> {
        let syntax = |error: &dyn std::error::Error| Malformed::Syntax(error.to_string());
        let text = ByteString::try_from(bytes).map_err(|error| syntax(&error))?;
        let text = text.slice_ref(text.trim_start_matches('\u{feff}'));
        if text.trim_start().starts_with('{') {
            let envelope = Object::parse(&text).map_err(|error| syntax(&error))?;
            return Message::from_envelope(&envelope).map(Self::One);
        }
        let value = Json::parse(&text).map_err(|error| syntax(&error))?;
        if !value.text().starts_with('[') {
            return Err(NOT_AN_OBJECT);
        }
        let reason = "a batch may hold at most 100 messages";
        let items = value.items_up_to(max_in_batch);
        items.map(Self::Batch).ok_or(Malformed::Envelope { id: Json::NULL, reason })
    }

    /// Returns the readable messages in this frame.
    pub fn messages(self) -> impl Iterator<Item = Message> {
        let (one, batch) = match self {
            Self::One(message) => (Some(message), Vec::new()),
            Self::Batch(items) => (None, items),
        };
        one.into_iter().chain(batch.into_iter().filter_map(|item| Message::parse(&item).ok()))
    }
}

#[allow(clippy::declare_interior_mutable_const)] // Static bytes have no count to share.
const NOT_AN_OBJECT: Malformed =
    Malformed::Envelope { id: Json::NULL, reason: "a message must be a JSON object" };

impl Message {
    /// Reads a message from a JSON value.
    pub fn parse(value: &Json) -> Result<Self, Malformed> {
        Self::from_envelope(&value.object().ok_or(NOT_AN_OBJECT)?)
    }

    fn from_envelope(envelope: &Object) -> Result<Self, Malformed> {
        let id = envelope.get("id");
        let echo = || id.filter(|id| id.is_identifier()).cloned().unwrap_or(Json::NULL);
        let invalid = |reason| Malformed::Envelope { id: echo(), reason };
        if ["id", "method", "params"].iter().any(|key| envelope.repeats(key)) {
            return Err(invalid("id, method and params may each appear only once"));
        }
        let Some(method) = envelope.get("method") else {
            let error = envelope.get("error").filter(|error| error.is_object());
            let outcome = error.cloned().map(Err).or(envelope.get("result").cloned().map(Ok));
            return Ok(Self::Response { id: echo(), outcome });
        };
        if envelope.get("jsonrpc").is_some_and(|version| version.text() != r#""2.0""#) {
            return Err(invalid(r#"jsonrpc must be "2.0""#));
        }
        let method = method.string().ok_or_else(|| invalid("method must be a string"))?;
        let params = match envelope.get("params").filter(|params| !params.is_null()) {
            Some(params) => params.object().ok_or_else(|| Malformed::Params { id: echo() })?,
            None => Object::default(),
        };
        match id {
            None => Ok(Self::Notification { method, params }),
            Some(id) if id.is_identifier() => Ok(Self::Request { id: id.clone(), method, params }),
            Some(_) => Err(invalid("id must be a string or a number")),
        }
    }
}

/// Writes a request.
pub fn request(id: &Json, method: &str, params: &Object) -> Json {
    call(Some(id), method, params)
}

/// Writes a notification.
pub fn notification(method: &str, params: &Object) -> Json {
    call(None, method, params)
}

fn call(id: Option<&Json>, method: &str, params: &Object) -> Json {
    let mut text = String::with_capacity(params.size() + method.len() + 80);
    text.push_str(r#"{"jsonrpc":"2.0","#);
    if let Some(id) = id {
        text.extend([r#""id":"#, id.text(), ","]);
    }
    text.push_str(r#""method":"#);
    write_string(&mut text, method);
    if !params.is_empty() {
        text.push_str(r#","params":"#);
        params.write(&mut text);
    }
    text.push('}');
    Json::assembled(text)
}

/// Writes a response.
pub fn response(id: &Json, outcome: &Outcome) -> Json {
    Json::assembled(response_parts(id, outcome).concat())
}

fn response_parts<'a>(id: &'a Json, outcome: &'a Outcome) -> [&'a str; 5] {
    let (key, value) = match outcome {
        Ok(result) => (r#","result":"#, result),
        Err(error) => (r#","error":"#, error),
    };
    [r#"{"jsonrpc":"2.0","id":"#, id.text(), key, value.text(), "}"]
}

/// A message on its way out.
#[derive(Debug, PartialEq)]
pub enum Outgoing {
    Joined(Json),
    /// A large result is not copied into its envelope, unless it must be.
    Split {
        head: Box<str>,
        result: Json,
    },
}

impl Outgoing {
    /// Makes a response, without copying a large result.
    pub fn response(id: &Json, outcome: Outcome) -> Self {
        match &outcome {
            Ok(result) if result.text().len() > MAX_JOINED_BYTES => Self::Split {
                head: response_parts(id, &outcome)[..3].concat().into(),
                result: result.clone(),
            },
            _ => Self::Joined(response(id, &outcome)),
        }
    }

    /// Returns the length of the message in bytes.
    pub fn size(&self) -> usize {
        match self {
            Self::Joined(message) => message.text().len(),
            Self::Split { head, result } => head.len() + result.text().len() + 1,
        }
    }

    /// Returns the id of the request that this answers, if it is a response.
    pub fn response_id(&self) -> Option<Json> {
        let envelope = match self {
            Self::Joined(message) => message.object()?,
            Self::Split { head, .. } => Object::parse(&format!("{head}null}}").into()).ok()?,
        };
        envelope.get("id").filter(|_| envelope.get("method").is_none()).map(Json::detached)
    }

    /// Returns the message as one JSON value.
    pub fn joined(self) -> Json {
        match self {
            Self::Joined(message) => message,
            Self::Split { head, result } => Json::assembled([&head, result.text(), "}"].concat()),
        }
    }

    /// Returns the text, in parts of which some may be empty.
    pub fn into_parts(self) -> [Bytes; 3] {
        match self {
            Self::Joined(message) => [message.into_bytes(), Bytes::new(), Bytes::new()],
            Self::Split { head, result } => {
                [head.into_boxed_bytes().into(), result.into_bytes(), Bytes::from_static(b"}")]
            }
        }
    }
}

impl From<Json> for Outgoing {
    fn from(message: Json) -> Self {
        Self::Joined(message)
    }
}

/// Makes an `error` object.
pub fn error(code: i64, message: &str, data: Option<Json>) -> Json {
    let error = Object::default().with("code", Json::of(&code)).with("message", Json::of(message));
    error.with_some("data", data).to_json()
}

/// Returns the code of an `error` object.
pub fn error_code(error: &Json) -> Option<i64> {
    error.at(&["code"])?.decode()
}

/// Returns the message of an `error` object, or empty text if it has none.
pub fn error_message(error: &Json) -> ByteString {
    error.at(&["message"]).and_then(|message| message.string()).unwrap_or_default()
}

/// Returns the message as one line, newline included. Line breaks in JSON text are only ever white
/// space.
pub fn line(message: Json) -> Vec<u8> {
    let mut bytes = Vec::from(message.into_bytes());
    if memchr::memchr2(b'\n', b'\r', &bytes).is_some() {
        bytes.retain(|byte| !matches!(byte, b'\n' | b'\r'));
    }
    bytes.push(b'\n');
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Result<Frame, Malformed> {
        Frame::parse(Bytes::copy_from_slice(text.as_bytes()))
    }

    fn json_text() -> impl Strategy<Value = String> {
        let leaf = prop_oneof![
            "null|true|-?[1-9][0-9]{0,40}(\\.[0-9]{1,30})?(e-?[0-9]{1,3})?",
            any::<String>().prop_map(|text| Json::of(&text).text().to_owned()),
        ];
        leaf.prop_recursive(3, 16, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4)
                    .prop_map(|items| format!("[\r\n{}]", items.join(" ,\n"))),
                inner.prop_map(|value| format!("{{\"id\" :\t{value}}}")),
            ]
        })
    }

    proptest! {
        #![proptest_config(greenroom_fuzz::seeded())]

        #[test]
        fn a_request_keeps_its_id_method_and_payload(
            id in "0|-?[1-9][0-9]{0,30}|\"[a-z ]{0,8}\"",
            method in any::<String>(),
            payload in json_text(),
        ) {
            let sent = format!(
                r#" {{"params":{{"arguments":{payload}}}, "method":{}, "id":{id}}}"#,
                Json::of(&method).text()
            );
            let Ok(Frame::One(read)) = parse(&sent) else { panic!("unreadable: {sent}") };
            let Message::Request { id: read_id, method: read_method, params } = &read else {
                panic!("not a request: {sent}")
            };
            prop_assert_eq!(read_id.text(), id);
            prop_assert_eq!(read_method, &method);
            prop_assert_eq!(params.get("arguments").unwrap().text(), payload);
            let rewritten = request(read_id, read_method, params);
            prop_assert_eq!(Message::parse(&rewritten), Ok(read));
        }

        #[test]
        fn a_line_has_one_newline_and_the_same_meaning(payload in json_text()) {
            let result = Json::parse(&payload.as_str().into()).unwrap();
            let framed = line(response(&Json::of(&1), &Ok(result)));
            prop_assert_eq!(memchr::memchr2(b'\n', b'\r', &framed), Some(framed.len() - 1));
            let outcome = Some(Ok(Json::parse(&payload.replace(['\n', '\r'], "").into()).unwrap()));
            let expected = Message::Response { id: Json::of(&1), outcome };
            prop_assert_eq!(Frame::parse(framed.into()), Ok(Frame::One(expected)));
        }

        #[test]
        fn damage_is_a_syntax_error_exactly_when_it_breaks_the_json(
            payload in json_text(),
            place in any::<prop::sample::Index>(),
            byte in any::<u8>(),
        ) {
            let mut bytes = format!(r#"{{"id":1,"method":"m","params":{{"a":{payload}}}}}"#).into_bytes();
            *place.get_mut(&mut bytes) = byte;
            let valid = serde_json::from_slice::<&serde_json::value::RawValue>(&bytes).is_ok();
            let refused = matches!(Frame::parse(bytes.into()), Err(Malformed::Syntax(_)));
            prop_assert_eq!(refused, !valid);
        }
    }

    #[test]
    fn a_response_reads_the_same_joined_and_in_parts() {
        for length in [0, MAX_JOINED_BYTES - 2, MAX_JOINED_BYTES] {
            let (id, value) = (Json::of("é"), Json::of(&"x".repeat(length)));
            for outcome in [Ok(value.clone()), Err(value)] {
                let expected = response(&id, &outcome);
                let outgoing = || Outgoing::response(&id, outcome.clone());
                assert_eq!(outgoing().size(), expected.text().len());
                assert_eq!(outgoing().into_parts().concat(), expected.text().as_bytes());
                assert_eq!(outgoing().joined(), expected);
            }
        }
    }

    #[test]
    fn ambiguous_envelopes_are_refused() {
        for text in [
            r#"{"id":1,"method":"ping","method":"tools/call"}"#,
            r#"{"id":null,"method":"ping"}"#,
            r#"{"id":{},"method":"ping"}"#,
            r#"{"id":1,"method":7}"#,
            r#"{"jsonrpc":"1.0","id":1,"method":"ping"}"#,
            "42",
        ] {
            assert!(matches!(parse(text), Err(Malformed::Envelope { .. })), "{text}");
        }
    }
}
