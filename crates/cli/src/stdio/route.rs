//! One MCP route of the gateway. Whatever goes wrong on the way there becomes a JSON-RPC error.

use std::fmt::Display;
use std::time::Duration;

use awc::http::{Method, StatusCode};
use bytes::Bytes;
use greenroom_net::CallError;
use greenroom_net::http::{BodyReader, Piece};
use greenroom_protocol::jsonrpc::{self, Frame, Message};
use greenroom_protocol::{Json, mirror};

use crate::connection::{Connection, mcp_path};

/// The gateway caps results by its config. This only bounds what a wrong address can make us hold.
const MAX_MESSAGE: usize = 1 << 30;
/// For what the gateway answers without asking a server.
const PATIENCE: Duration = Duration::from_secs(30);

pub type Headers = Vec<(String, String)>;

pub struct Route {
    connection: Connection,
    path: String,
}

/// A response with a status of success.
pub struct Reply {
    pub session: Option<String>,
    pub incoming: BodyReader,
}

pub struct Failure {
    /// Set if the request was refused, as opposed to lost.
    pub status: Option<StatusCode>,
    pub error: Json,
}

impl Failure {
    pub fn is_refusal_with(&self, code: i64) -> bool {
        self.status.is_some() && jsonrpc::error_code(&self.error) == Some(code)
    }

    /// For a failure that no request of the client's is waiting to hear of.
    pub fn warn(&self) {
        eprintln!("warning: {}", jsonrpc::error_message(&self.error));
    }
}

impl Route {
    pub fn new(connection: Connection, server: Option<&str>) -> Self {
        Self { connection, path: mcp_path(server) }
    }

    pub async fn send(
        &self,
        verb: Method,
        headers: &Headers,
        body: Bytes,
    ) -> Result<Reply, Failure> {
        let target =
            self.connection.target(&self.path, headers).map_err(|why| self.failure(why))?;
        let request = target.request(verb).content_type("application/json");
        let request = request.insert_header(("accept", "application/json, text/event-stream"));
        let response = request.send_body(body).await;
        let response = response.map_err(|error| self.failure(CallError::from(error)))?;
        let status = response.status();
        let session = response.headers().get(mirror::SESSION).and_then(|id| id.to_str().ok());
        let session = session.map(str::to_owned);
        let mut reply = Reply { session, incoming: BodyReader::new(response, MAX_MESSAGE) };
        if status.is_success() {
            return Ok(reply);
        }
        let error = match reply.outcome().await {
            _ if status == StatusCode::UNAUTHORIZED => {
                self.failure(format!("HTTP {status}: {}", self.connection.key_advice())).error
            }
            Some(Err(error)) if jsonrpc::error_code(&error).is_some() => error,
            _ => self.failure(format!("HTTP {status}")).error,
        };
        Err(Failure { status: Some(status), error })
    }

    /// Posts a request, and gives its result and any session that it has opened.
    pub async fn ask(
        &self,
        headers: &Headers,
        body: Bytes,
    ) -> Result<(Json, Option<String>), Failure> {
        let mut reply = self.send(Method::POST, headers, body).await?;
        let outcome = reply.outcome().await.ok_or_else(|| self.unanswered())?;
        Ok((outcome.map_err(|error| Failure { status: None, error })?, reply.session))
    }

    /// Bounds a step that the client's later messages wait behind.
    pub async fn promptly<T>(
        &self,
        step: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let timed = tokio::time::timeout(PATIENCE, step).await;
        timed.unwrap_or_else(|_| Err(self.failure(CallError::TimedOut)))
    }

    pub fn unanswered(&self) -> Failure {
        self.failure("its response ended without an answer, so the outcome is unknown")
    }

    fn failure(&self, cause: impl Display) -> Failure {
        let message = format!("the gateway at {}: {cause}", self.connection.origin());
        Failure { status: None, error: jsonrpc::error(jsonrpc::INTERNAL_ERROR, &message, None) }
    }
}

impl Reply {
    /// The next message or batch, as text and as read. None once the response has ended or broken.
    pub async fn next(&mut self) -> Option<(Json, Frame)> {
        let Piece::Message(bytes) = self.incoming.next().await.ok()?? else { return None };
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
