//! Sends requests to one MCP route of the gateway. Whatever goes wrong on the way becomes a
//! JSON-RPC error.

use std::fmt::Display;
use std::time::Duration;

use awc::http::{Method, StatusCode};
use bytes::Bytes;
use greenroom_net::CallError;
use greenroom_net::http::{BodyItem, BodyReader};
use greenroom_protocol::jsonrpc::{self, Frame, Message};
use greenroom_protocol::{Json, mirror};

use crate::connection::{Connection, mcp_path};

/// The gateway caps results by its config. This only bounds what a wrong address can make us hold.
const MAX_MESSAGE_BYTES: usize = 1 << 30;
/// This bounds the requests that the gateway answers without asking a server.
const STEP_TIMEOUT: Duration = Duration::from_secs(30);

/// A list of header names and values.
pub type Headers = Vec<(String, String)>;

/// One MCP route of a gateway.
pub struct Route {
    connection: Connection,
    path: String,
}

/// A response with a status of success.
pub struct SuccessResponse {
    pub session: Option<String>,
    pub reader: BodyReader,
}

/// The failure of a request, as a JSON-RPC error.
pub struct RequestError {
    /// The status is set if the request was refused, as opposed to lost.
    pub status: Option<StatusCode>,
    pub error: Json,
}

impl RequestError {
    /// Returns true if the gateway refused the request with this JSON-RPC code.
    pub fn is_refusal_with(&self, code: i64) -> bool {
        self.status.is_some() && jsonrpc::error_code(&self.error) == Some(code)
    }

    /// Prints the error to stderr, for when no request of the client's is waiting for it.
    pub fn warn(&self) {
        eprintln!("warning: {}", jsonrpc::error_message(&self.error));
    }
}

impl Route {
    /// Makes the route of one server, or of all of them merged.
    pub fn new(connection: Connection, server: Option<&str>) -> Self {
        Self { connection, path: mcp_path(server) }
    }

    /// Sends a request, and returns the response if its status is a success.
    pub async fn send(
        &self,
        verb: Method,
        headers: &Headers,
        body: Bytes,
    ) -> Result<SuccessResponse, RequestError> {
        let target = self.connection.target(&self.path, headers).map_err(|why| self.error(why))?;
        let request = target.request(verb).content_type("application/json");
        let request = request.insert_header(("accept", "application/json, text/event-stream"));
        let response = request.send_body(body).await;
        let response = response.map_err(|error| self.error(CallError::from(error)))?;
        let status = response.status();
        let session = response.headers().get(mirror::SESSION).and_then(|id| id.to_str().ok());
        let session = session.map(str::to_owned);
        let mut reply =
            SuccessResponse { session, reader: BodyReader::new(response, MAX_MESSAGE_BYTES) };
        if status.is_success() {
            return Ok(reply);
        }
        let error = match reply.outcome().await {
            _ if status == StatusCode::UNAUTHORIZED => {
                self.error(format!("HTTP {status}: {}", self.connection.key_advice())).error
            }
            Some(Err(error)) if jsonrpc::error_code(&error).is_some() => error,
            _ => self.error(format!("HTTP {status}")).error,
        };
        Err(RequestError { status: Some(status), error })
    }

    /// Posts a request, and gives its result and any session that it has opened.
    pub async fn request(
        &self,
        headers: &Headers,
        body: Bytes,
    ) -> Result<(Json, Option<String>), RequestError> {
        let mut reply = self.send(Method::POST, headers, body).await?;
        let outcome = reply.outcome().await.ok_or_else(|| self.unanswered())?;
        Ok((outcome.map_err(|error| RequestError { status: None, error })?, reply.session))
    }

    /// Bounds a step that the client's later messages wait behind.
    pub async fn with_timeout<T>(
        &self,
        step: impl Future<Output = Result<T, RequestError>>,
    ) -> Result<T, RequestError> {
        let timed = tokio::time::timeout(STEP_TIMEOUT, step).await;
        timed.unwrap_or_else(|_| Err(self.error(CallError::TimedOut)))
    }

    /// Returns the error for a response that ended without an answer.
    pub fn unanswered(&self) -> RequestError {
        self.error("its response ended without an answer, so the outcome is unknown")
    }

    fn error(&self, cause: impl Display) -> RequestError {
        let message = format!("the gateway at {}: {cause}", self.connection.origin());
        RequestError {
            status: None,
            error: jsonrpc::error(jsonrpc::INTERNAL_ERROR, &message, None),
        }
    }
}

impl SuccessResponse {
    /// Returns the next message or batch, as text and as parsed, or None once the response has
    /// ended or broken.
    pub async fn next(&mut self) -> Option<(Json, Frame)> {
        let BodyItem::Message(bytes) = self.reader.next().await.ok()?? else { return None };
        let frame = Frame::parse(bytes.clone()).ok()?;
        Some((Json::parse(&bytes.try_into().ok()?).ok()?, frame))
    }

    async fn outcome(&mut self) -> Option<jsonrpc::Outcome> {
        loop {
            if let (_, Frame::One(Message::Response { outcome, .. })) = self.next().await? {
                return outcome;
            }
        }
    }
}
