//! Builds the requests that each kind of MCP client sends.

use std::time::Duration;

use awc::http::Method;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

use crate::Result;

/// The benchmark's user has this key.
pub const KEY: &str = "a-key-for-benchmarks-on-loopback-only";
/// MCP clients send this `Accept` header.
pub const ACCEPT: &str = "application/json, text/event-stream";

const LEGACY: &str = "2025-11-25";
const MODERN: &str = "2026-07-28";

/// A kind of MCP client that a benchmark imitates.
#[derive(Clone)]
pub enum Client {
    Modern,
    Legacy { session: String },
    Bare,
}

/// An HTTP request that can be sent directly or handed to `wrk`.
#[derive(Clone)]
pub struct Request {
    method: Method,
    pub url: String,
    headers: Vec<(&'static str, String)>,
    body: String,
}

/// A response that has been read in full.
pub struct Reply {
    pub session: Option<String>,
    pub body: bytes::Bytes,
}

/// Returns the parameters of a call to the server named `mock`.
pub fn call_params() -> Value {
    call_of("mock_tool0")
}

/// Returns the parameters of a call to this tool.
pub fn call_of(tool: &str) -> Value {
    json!({"name": tool, "arguments": {"query": "how long does a call take", "limit": 3}})
}

/// Returns the parameters of a legacy client's `initialize`.
pub fn initialize_params() -> Value {
    let info = json!({"name": "bench", "version": "1"});
    json!({"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": info})
}

/// Returns an HTTP client for ordinary requests.
pub fn http() -> awc::Client {
    awc::Client::builder().timeout(Duration::from_secs(30)).finish()
}

/// Lets this process open as many descriptors as it may. Call it once the gateway has started, which must
/// see to its own limit.
pub fn raise_descriptor_limit() -> Result<()> {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

/// Returns an HTTP client that may open any number of connections. It calls [`raise_descriptor_limit`].
pub fn for_streams(timeout: Duration) -> Result<awc::Client> {
    raise_descriptor_limit()?;
    Ok(awc::Client::builder().connector(awc::Connector::new().limit(0)).timeout(timeout).finish())
}

impl Client {
    /// Opens a session.
    pub async fn legacy(url: &str) -> Result<Self> {
        Self::legacy_as(&http(), url, KEY).await
    }

    /// Opens a legacy session with this key.
    pub async fn legacy_as(http: &awc::Client, url: &str, key: &str) -> Result<Self> {
        let params = initialize_params();
        let reply =
            Self::Bare.request(url, 0, "initialize", params).with_key(key).send(http).await?;
        Ok(Self::Legacy { session: reply.session.ok_or("initialize gave no session id")? })
    }

    /// Returns the name of this kind of client.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Modern => "modern",
            Self::Legacy { .. } => "legacy",
            Self::Bare => "bare",
        }
    }

    /// Builds the usual call to the gateway or the proxy at `base`.
    pub fn call(&self, base: &str) -> Request {
        self.request(&format!("{base}/mcp"), 1, "tools/call", call_params())
    }

    /// Builds the GET request that opens the session's standalone stream.
    pub fn standalone_stream(&self, url: &str) -> Request {
        Request { headers: self.request(url, 0, "", json!({})).headers, ..Request::get(url) }
    }

    /// Builds a JSON-RPC request as this kind of client sends it.
    pub fn request(&self, url: &str, id: u64, method: &str, mut params: Value) -> Request {
        let mut headers = Vec::new();
        let accept = ("Accept", ACCEPT.into());
        match self {
            Self::Modern => {
                headers.extend([
                    accept,
                    ("MCP-Protocol-Version", MODERN.into()),
                    ("Mcp-Method", method.into()),
                ]);
                headers.extend(params["name"].as_str().map(|name| ("Mcp-Name", name.into())));
                let meta = &mut params["_meta"];
                meta["io.modelcontextprotocol/protocolVersion"] = json!(MODERN);
                meta["io.modelcontextprotocol/clientCapabilities"] = json!({});
                meta["io.modelcontextprotocol/clientInfo"] =
                    json!({"name": format!("bench-{id}"), "version": "1"});
            }
            Self::Legacy { session } => {
                headers.extend([
                    accept,
                    ("MCP-Protocol-Version", LEGACY.into()),
                    ("Mcp-Session-Id", session.clone()),
                ]);
            }
            Self::Bare => {}
        }
        let body = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        let mut request = Request::new(url, &body);
        request.headers.extend(headers);
        request
    }
}

impl Request {
    /// Builds a POST with a JSON body.
    pub fn new(url: &str, body: &Value) -> Self {
        let headers = vec![
            ("Content-Type", "application/json".into()),
            ("Authorization", format!("Bearer {KEY}")),
        ];
        Self { method: Method::POST, url: url.into(), headers, body: body.to_string() }
    }

    /// Builds a GET request.
    pub fn get(url: &str) -> Self {
        Self { method: Method::GET, url: url.into(), headers: Vec::new(), body: String::new() }
    }

    /// Changes the method to DELETE.
    pub fn into_delete(self) -> Self {
        Self { method: Method::DELETE, ..self }
    }

    /// Sets a header.
    pub fn with(mut self, header: &'static str, value: &str) -> Self {
        self.headers.retain(|(name, _)| *name != header);
        self.headers.push((header, value.into()));
        self
    }

    /// Sets the API key.
    pub fn with_key(self, key: &str) -> Self {
        self.with("Authorization", &format!("Bearer {key}"))
    }

    /// Splits the URL into its host and its path.
    pub fn host_and_path(&self) -> (&str, &str) {
        let rest = self.url.trim_start_matches("http://");
        rest.split_at(rest.find('/').unwrap_or(rest.len()))
    }

    /// Returns the request as HTTP/1.1 text.
    pub fn on_the_wire(&self) -> String {
        self.head_on_the_wire(self.body.len()) + &self.body
    }

    /// Returns the request's head as HTTP/1.1 text, for a body of this length.
    pub fn head_on_the_wire(&self, length: usize) -> String {
        let (Self { method, headers, .. }, (host, path)) = (self, self.host_and_path());
        let headers: String =
            headers.iter().map(|(name, it)| format!("{name}: {it}\r\n")).collect();
        let length = format!("Content-Length: {length}");
        format!("{method} {path} HTTP/1.1\r\nHost: {host}\r\n{headers}{length}\r\n\r\n")
    }

    /// Sends the request without reading the response.
    pub fn start(self, http: &awc::Client) -> awc::SendClientRequest {
        let request = http.request(self.method, self.url);
        self.headers
            .into_iter()
            .fold(request, awc::ClientRequest::insert_header)
            .send_body(self.body)
    }

    /// Sends the request and reads the whole response.
    pub async fn send(self, http: &awc::Client) -> Result<Reply> {
        let mut response = self.start(http).await?;
        let body = response.body().limit(16 << 20).await?;
        if !response.status().is_success() {
            return Err(
                format!("HTTP {}: {}", response.status(), String::from_utf8_lossy(&body)).into()
            );
        }
        let session = response
            .headers()
            .get("mcp-session-id")
            .map(|id| id.to_str())
            .transpose()?
            .map(String::from);
        Ok(Reply { session, body })
    }
}

impl Reply {
    /// Fails unless the response contains `text`.
    pub fn expect(&self, text: &str) -> Result<()> {
        match String::from_utf8_lossy(&self.body) {
            body if body.contains(text) => Ok(()),
            body => Err(format!("wrong reply: {body}").into()),
        }
    }

    /// Returns the JSON-RPC result.
    pub fn result(&self) -> Result<Value> {
        let mut message: Value = serde_json::from_slice(&self.body)?;
        let result = message.get_mut("result").map(Value::take);
        Ok(result.ok_or_else(|| format!("not a result: {message}"))?)
    }

    /// Fails unless the response lists this many tools.
    pub fn expect_tools(&self, expected: usize) -> Result<()> {
        match self.result()?["tools"].as_array().map_or(0, Vec::len) {
            listed if listed == expected => Ok(()),
            listed => Err(format!("{listed} tools were listed, not {expected}").into()),
        }
    }
}
