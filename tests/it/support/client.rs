//! Provides MCP clients of the three kinds. Every request has the id 1 unless a test edits it, since
//! clashing ids are the hard case.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Exchange, LEGACY_VERSIONS, MODERN_VERSION, Reply, Request, With};

/// A kind of MCP client.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Modern,
    Legacy,
    /// It sends a plain POST, as curl does, with no handshake and no `Accept`.
    Bare,
}

impl Kind {
    /// Lists every kind of client.
    pub const ALL: [Self; 3] = [Self::Modern, Self::Legacy, Self::Bare];
}

/// The address, headers and capabilities from which requests and clients are made. It follows the gateway
/// to a new port after a restart.
#[derive(Clone)]
pub struct Caller {
    /// Each request goes to the next of these addresses.
    addresses: Vec<Arc<Mutex<SocketAddr>>>,
    turn: Arc<AtomicUsize>,
    path: String,
    headers: Vec<(String, String)>,
    capabilities: Value,
    legacy_version: &'static str,
}

impl Caller {
    /// Creates a caller with no key.
    pub(super) fn new(address: Arc<Mutex<SocketAddr>>) -> Self {
        Self::among(vec![address])
    }

    /// Creates a caller that sends to these addresses in turn.
    pub(super) fn among(addresses: Vec<Arc<Mutex<SocketAddr>>>) -> Self {
        let (path, legacy_version) = ("/mcp".into(), LEGACY_VERSIONS[0]);
        Self {
            addresses,
            turn: Arc::default(),
            path,
            headers: Vec::new(),
            capabilities: json!({}),
            legacy_version,
        }
    }

    /// Sets the path of the MCP endpoint.
    pub fn at(self, path: &str) -> Self {
        Self { path: path.into(), ..self }
    }

    /// Sets the capabilities that its clients declare.
    pub fn capabilities(self, capabilities: Value) -> Self {
        Self { capabilities, ..self }
    }

    /// Sets the version that a legacy client offers.
    pub fn legacy_version(self, legacy_version: &'static str) -> Self {
        Self { legacy_version, ..self }
    }

    /// Adds a header to every request.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sets the API key.
    pub fn key(self, key: &str) -> Self {
        self.header("authorization", &format!("Bearer {key}"))
    }

    /// Returns any request, with this caller's headers.
    pub fn http(&self, verb: &str, path: &str) -> Request {
        let request = Request::new(
            *self.addresses[self.turn.fetch_add(1, Ordering::Relaxed) % self.addresses.len()]
                .lock(),
            verb,
            path,
        );
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
    }

    /// Sends a GET request.
    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.http("GET", path).send()
    }

    /// Sends a POST request with no body.
    #[track_caller]
    pub fn post(&self, path: &str) -> Reply {
        self.http("POST", path).send()
    }

    /// Connects an MCP client. A legacy client does the handshake, which costs one request.
    #[track_caller]
    pub fn connect(&self, kind: Kind) -> Client {
        let mut client =
            Client { caller: self.clone(), kind, session: None, handshake: Value::Null };
        if kind == Kind::Legacy {
            let params = json!({
                "protocolVersion": self.legacy_version,
                "capabilities": self.capabilities,
                "clientInfo": {"name": "test", "version": "1"},
            });
            let reply = client.request("initialize", params).send();
            client.handshake = reply.result();
            client.session = Some(reply.header("mcp-session-id").expect("a session id").into());
            client.notify("notifications/initialized", json!({})).assert_status(202);
        }
        client
    }
}

/// A connected MCP client.
#[derive(Clone)]
pub struct Client {
    caller: Caller,
    pub kind: Kind,
    pub session: Option<String>,
    /// Holds the result of `initialize`.
    pub handshake: Value,
}

impl Client {
    /// Returns the same client and session, with every request going to this node.
    pub fn on(&self, node: &super::Gateway) -> Self {
        let caller = Caller { addresses: vec![node.address.clone()], ..self.caller.clone() };
        Self { caller, ..self.clone() }
    }

    /// Returns an empty request to this client's endpoint, with the headers of its kind.
    pub fn http(&self, verb: &str) -> Request {
        let request = self.caller.http(verb, &self.caller.path);
        let accepting = request.clone().header("accept", "application/json, text/event-stream");
        match (self.kind, &self.session) {
            (Kind::Bare, _) => request,
            (Kind::Modern, _) => accepting.header("mcp-protocol-version", MODERN_VERSION),
            (Kind::Legacy, None) => accepting,
            (Kind::Legacy, Some(session)) => accepting
                .header("mcp-session-id", session)
                .header("mcp-protocol-version", self.caller.legacy_version),
        }
    }

    /// Builds a POST of a message as it is.
    pub fn post(&self, message: Value) -> Request {
        self.http("POST").body(message.to_string())
    }

    /// Builds a JSON-RPC request. A modern client adds its `_meta`, under any in `params`, and the headers
    /// that mirror the body.
    pub fn request(&self, method: &str, params: Value) -> Request {
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        if self.kind != Kind::Modern {
            return self.post(message);
        }
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": MODERN_VERSION,
            "io.modelcontextprotocol/clientCapabilities": self.caller.capabilities,
            "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
        });
        let message = json!({"params": {"_meta": meta}}).with(message);
        let request = self.post(message).header("mcp-method", method);
        match ["name", "uri", "taskId"].iter().find_map(|key| params[key].as_str()) {
            Some(name) => request.header("mcp-name", &header_form(name)),
            None => request,
        }
    }

    /// Sends a JSON-RPC request and reads the response.
    #[track_caller]
    pub fn send(&self, method: &str, params: Value) -> Reply {
        self.request(method, params).send()
    }

    /// Builds a `tools/call` request.
    pub fn call_request(&self, tool: &str, arguments: Value) -> Request {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// Calls a tool and reads the response.
    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Reply {
        self.call_request(tool, arguments).send()
    }

    /// Checks that this `echo` tool works.
    #[track_caller]
    pub fn assert_echoes(&self, tool: &str) {
        assert_eq!(self.call(tool, json!({"text": "hello"})).text(), "hello");
    }

    /// Sends `tools/list`.
    #[track_caller]
    pub fn list_tools(&self) -> Reply {
        self.send("tools/list", json!({}))
    }

    /// Returns the names of the listed tools.
    #[track_caller]
    pub fn tool_names(&self) -> Vec<String> {
        self.list_tools().names("tools")
    }

    /// Sends a notification.
    #[track_caller]
    pub fn notify(&self, method: &str, params: Value) -> Reply {
        let request = self.post(json!({"jsonrpc": "2.0", "method": method, "params": params}));
        if self.kind == Kind::Modern { request.header("mcp-method", method) } else { request }
            .send()
    }

    /// Sends a legacy client's answer to a request that came on one of its streams.
    #[track_caller]
    pub fn answer(&self, question: &Value, result: Value) -> Reply {
        self.post(json!({"jsonrpc": "2.0", "id": question["id"], "result": result})).send()
    }

    /// Opens the stream for announcements: GET for a legacy client, and for a modern one
    /// `subscriptions/listen` to every list and to `uris`, read up to its acknowledgement.
    #[track_caller]
    pub fn listen(&self, uris: &[&str]) -> Exchange {
        if self.kind == Kind::Modern {
            let filter = json!({
                "toolsListChanged": true,
                "promptsListChanged": true,
                "resourcesListChanged": true,
                "resourceSubscriptions": uris,
            });
            let mut stream =
                self.request("subscriptions/listen", json!({"notifications": filter})).start();
            stream.until("notifications/subscriptions/acknowledged");
            return stream;
        }
        let mut stream = self.http("GET").header("accept", "text/event-stream").start();
        assert_eq!(stream.status(), 200);
        for uri in uris {
            self.send("resources/subscribe", json!({"uri": uri})).result();
        }
        stream
    }
}

fn header_form(name: &str) -> String {
    if name.bytes().all(|byte| byte.is_ascii_graphic()) {
        name.into()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(name))
    }
}
