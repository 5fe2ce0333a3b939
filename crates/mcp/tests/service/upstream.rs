//! A small MCP server over Streamable HTTP, which runs in the test's process.

use std::net::TcpListener;

use actix_web::{App, HttpResponse, HttpServer, web};
use serde_json::{Value, json};
use tokio::sync::watch;

/// A server with the tools `echo`, `erase` and `hang`. The last never answers.
pub struct Upstream {
    /// The address of its endpoint.
    pub url: String,
    /// The names of the tools that have been called, in order.
    pub calls: watch::Receiver<Vec<String>>,
}

impl Upstream {
    /// Starts a server on a free port of the loopback address.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let (sender, calls) = watch::channel(Vec::new());
        let app = move || {
            let sender = sender.clone();
            App::new().service(web::resource("/mcp").post(move |body| answer(body, sender.clone())))
        };
        actix::spawn(
            HttpServer::new(app).workers(1).disable_signals().listen(listener).unwrap().run(),
        );
        Self { url, calls }
    }
}

async fn answer(body: web::Bytes, calls: watch::Sender<Vec<String>>) -> HttpResponse {
    let request: Value = serde_json::from_slice(&body).unwrap();
    let (Some(id), params) = (request.get("id"), &request["params"]) else {
        return HttpResponse::Accepted().finish();
    };
    let result = match request["method"].as_str().unwrap() {
        "initialize" => json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "upstream", "version": "1"},
        }),
        "ping" => json!({}),
        "tools/list" => {
            let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
            json!({"tools": [tool("echo"), tool("erase"), tool("hang")]})
        }
        "tools/call" => {
            let name = params["name"].as_str().unwrap();
            calls.send_modify(|calls| calls.push(name.into()));
            if name == "hang" {
                return std::future::pending().await;
            }
            json!({"content": [{"type": "text", "text": params["arguments"]["text"]}]})
        }
        _ => {
            let error = json!({"code": -32601, "message": "Method not found"});
            return HttpResponse::Ok().json(json!({"jsonrpc": "2.0", "id": id, "error": error}));
        }
    };
    HttpResponse::Ok().json(json!({"jsonrpc": "2.0", "id": id, "result": result}))
}
