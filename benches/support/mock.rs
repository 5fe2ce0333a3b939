//! Provides a legacy MCP server that does as little as it can, so that what stands before it is the cost.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use actix_web::{App, HttpResponse, HttpServer, Resource, web};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::Result;

/// The mock lists this many tools by default.
pub const TOOLS: usize = 50;
/// This text is part of every tool's result, and of no request or error.
pub const ANSWER: &str = "answered by the mock";

const VERSION: &str = "2025-11-25";

static REQUESTS: AtomicU64 = AtomicU64::new(0);
static CALLS: AtomicU64 = AtomicU64::new(0);

/// A mock server, which holds its results as JSON text.
pub struct Mock {
    list: String,
    call: String,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: &'a str,
}

fn tool(number: usize) -> Value {
    json!({
        "name": format!("tool{number}"),
        "description": "Searches the index for a phrase and returns the passages that match it, best first.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "The phrase to look for"},
                "limit": {"type": "integer", "description": "How many passages to return", "default": 10},
            },
            "required": ["query"],
        },
    })
}

impl Mock {
    /// Creates a mock whose tools all return `text`.
    pub fn new(tools: usize, text: &str) -> Self {
        Self {
            list: json!({"tools": (0..tools).map(tool).collect::<Value>()}).to_string(),
            call: json!({"content": [{"type": "text", "text": text}]}).to_string(),
        }
    }

    /// Returns the response to a message, or `None` for a notification.
    fn answer(&self, message: &[u8]) -> serde_json::Result<Option<String>> {
        let Message { id: Some(id), method } = serde_json::from_slice(message)? else {
            return Ok(None);
        };
        let (key, value) = match method {
            "tools/call" => {
                CALLS.fetch_add(1, Ordering::Relaxed);
                ("result", &*self.call)
            }
            "tools/list" => ("result", &*self.list),
            "initialize" => ("result", &*initialize_result(&serde_json::from_slice(message)?)),
            "ping" => ("result", "{}"),
            _ => ("error", r#"{"code":-32601,"message":"Method not found"}"#),
        };
        Ok(Some([r#"{"jsonrpc":"2.0","id":"#, id.get(), ",\"", key, "\":", value, "}"].concat()))
    }

    /// Serves this mock over HTTP and returns its address.
    pub fn serve_http(self) -> Result<SocketAddr> {
        let mock = web::Data::new(self);
        listen(move || web::resource("/mcp").app_data(mock.clone()).post(post))
    }
}

/// Answers `initialize`. It agrees to an older version, as some peers know no other.
fn initialize_result(initialize: &Value) -> String {
    let asked = initialize["params"]["protocolVersion"].as_str().unwrap_or(VERSION);
    let (version, info) = (asked.min(VERSION), json!({"name": "mock", "version": "1"}));
    json!({"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info})
        .to_string()
}

async fn post(mock: web::Data<Mock>, body: web::Bytes) -> HttpResponse {
    REQUESTS.fetch_add(1, Ordering::Relaxed);
    match mock.answer(&body) {
        Ok(Some(reply)) => HttpResponse::Ok().content_type("application/json").body(reply),
        Ok(None) => HttpResponse::Accepted().finish(),
        Err(error) => HttpResponse::BadRequest().body(error.to_string()),
    }
}

/// Counts one chat request.
pub fn count_chat() {
    REQUESTS.fetch_add(1, Ordering::Relaxed);
    CALLS.fetch_add(1, Ordering::Relaxed);
}

/// Returns how many POSTs the HTTP mocks have had.
pub fn requests() -> u64 {
    REQUESTS.load(Ordering::Relaxed)
}

/// Returns how many of those were tool calls or chats.
pub fn calls() -> u64 {
    CALLS.load(Ordering::Relaxed)
}

/// Serves the default mock over HTTP and returns its address.
pub fn serve_http() -> Result<SocketAddr> {
    Mock::new(TOOLS, ANSWER).serve_http()
}

/// Serves a resource on a thread of this process until it ends, and gives the address.
pub fn listen(resource: impl Fn() -> Resource + Clone + Send + 'static) -> Result<SocketAddr> {
    let server = HttpServer::new(move || App::new().service(resource()))
        .workers(1)
        .tcp_nodelay(true)
        // Pooled connections must outlast the other candidates' turns.
        .keep_alive(std::time::Duration::from_secs(600))
        .disable_signals()
        .bind("127.0.0.1:0")?;
    let address = *server.addrs().first().ok_or("the mock has no address")?;
    actix::spawn(server.run());
    Ok(address)
}

/// Returns the entry in a config that runs [`serve_stdio`].
pub fn stdio_entry(starts: &Path) -> Result<Value> {
    Ok(json!({"command": std::env::current_exe()?, "args": ["--stdio-mock", starts]}))
}

/// Adds one line to `starts`, then serves until stdin ends.
pub fn serve_stdio(starts: &Path) -> Result<()> {
    OpenOptions::new().append(true).open(starts)?.write_all(b"started\n")?;
    let mock = Mock::new(TOOLS, ANSWER);
    for line in io::stdin().lines() {
        if let Some(reply) = mock.answer(line?.as_bytes())? {
            writeln!(io::stdout(), "{reply}")?;
        }
    }
    Ok(())
}
