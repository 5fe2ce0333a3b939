//! Builds the requests of one caller.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::support::client::{self, Client, Request};

/// The server that the gateway reaches over HTTP has this name.
pub const HTTP: &str = "http";
/// The server that the gateway runs as a process has this name.
pub const STDIO: &str = "stdio";
/// The server with an instance for each session has this name.
pub const STATEFUL: &str = "stateful";
/// The model provider has this name.
pub const PROVIDER: &str = "provider";

/// Somebody with a key, and the gateway that they call.
#[derive(Clone, Copy)]
pub struct Caller {
    pub address: SocketAddr,
    pub key: &'static str,
}

impl Caller {
    /// Returns the URL of a path on the gateway.
    pub fn url(self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Builds a JSON-RPC request.
    pub fn rpc(self, client: &Client, id: u64, method: &str, params: Value) -> Request {
        client.request(&self.url("/mcp"), id, method, params).with_key(self.key)
    }

    /// Builds the request that opens a session.
    pub fn initialize(self) -> Request {
        self.rpc(&Client::Bare, 0, "initialize", client::initialize_params())
    }

    /// Builds the request that opens a session's listening stream.
    pub fn listen(self, session: &Client) -> Request {
        session.standalone_stream(&self.url("/mcp")).with_key(self.key)
    }

    /// Builds a call to a server's tool or the provider's model, whose body and answer are padded by so
    /// many bytes.
    pub fn call(self, client: &Client, to: &str, name: &str, padding: Padding) -> Request {
        let text = "x".repeat(padding.body);
        if to == PROVIDER {
            let messages = json!([{"role": "user", "content": text}]);
            let model = format!("{PROVIDER}/{name}");
            let body = json!({"model": model, "messages": messages, "max_tokens": padding.answer});
            return Request::new(&self.url("/v1/chat/completions"), &body).with_key(self.key);
        }
        let arguments = json!({"text": text, "bytes": padding.answer});
        let params = json!({"name": format!("{to}_{name}"), "arguments": arguments});
        self.rpc(client, 1, "tools/call", params)
    }
}

/// The bytes that are added to a call.
#[derive(Clone, Copy, Default)]
pub struct Padding {
    pub body: usize,
    pub answer: usize,
}
