//! Tests that input which is too much, too slow, too deep or endless meets a documented limit, in a gateway
//! that the kernel ends if it takes too much memory.

mod capacity;
mod descriptors;
mod fairness;
mod floods;
mod nesting;
mod stalls;

use std::collections::HashMap;
use std::fs;
use std::net::{SocketAddr, TcpStream};

use serde_json::value::RawValue;

use crate::support::*;

const MIB: usize = 1 << 20;

/// A gateway under a cap on its memory.
struct Capped {
    gateway: Gateway,
    /// This was its peak memory once it had started.
    baseline: usize,
}

impl std::ops::Deref for Capped {
    type Target = Gateway;

    fn deref(&self) -> &Gateway {
        &self.gateway
    }
}

impl Capped {
    #[track_caller]
    fn ready(config: Value) -> Self {
        let gateway = Self::launch(Gateway::prepare(), config);
        gateway.wait_until_ready();
        gateway
    }

    #[track_caller]
    fn launch(mut gateway: Gateway, config: Value) -> Self {
        // This counts what is mapped, and each thread maps a stack and a heap that it hardly touches.
        let cores = std::thread::available_parallelism().unwrap().get();
        gateway.set_rlimit(&format!("--data={}", (600 + 32 * cores) * MIB));
        gateway.write_config(&config);
        gateway.launch();
        Self { baseline: peak_memory(&gateway), gateway }
    }

    /// Checks that its resident memory has never grown by `mebibytes`, and that the operator can still
    /// reach it.
    #[track_caller]
    fn assert_healthy(&self, mebibytes: usize) {
        self.keyless().get("/healthz").assert_status(200);
        self.keyless().get("/readyz").assert_status(200);
        self.admin().get("/admin/api/servers").ok();
        let grown = (peak_memory(self) - self.baseline) / MIB;
        assert!(grown < mebibytes, "it grew by {grown} MiB");
        assert!(!self.log().contains("panicked"));
    }

    fn address(&self) -> SocketAddr {
        self.url().trim_start_matches("http://").parse().unwrap()
    }

    fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(self.address()).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket
    }

    fn chat(&self, model: &str, more: Value) -> Request {
        let body = json!({"model": model, "messages": [{"role": "user", "content": "hello"}]});
        self.admin().http("POST", "/v1/chat/completions").body(body.with(more).to_string())
    }
}

/// Returns the words that follow `label` in one of a process's files.
fn proc_fields(pid: u32, file: &str, label: &str) -> Vec<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(label)).unwrap();
    line.split_whitespace().map(Into::into).collect()
}

fn peak_memory(gateway: &Gateway) -> usize {
    proc_fields(gateway.pid(), "status", "VmHWM:")[0].parse::<usize>().unwrap() << 10
}

/// Returns the same request, made `bytes` long with spaces.
fn padded(request: Request, bytes: usize) -> Request {
    let text = request.text();
    request.body(text.clone() + &" ".repeat(bytes - text.len()))
}

#[track_caller]
fn assert_refused(reply: &Reply, status: u16, cause: &str) {
    let message = reply.assert_status(status).json()["error"]["message"].take();
    assert!(message.as_str().unwrap().contains(cause), "{message}");
    assert_eq!(reply.header("retry-after"), (status == 503).then_some("1"));
}

/// Returns a config with the provider `p`, of OpenAI's type, and its model `m`.
fn with_provider(stub: &Stub) -> Value {
    let provider = json!({"type": "openai", "baseUrl": stub.url(), "models": ["m"]});
    json!({"providers": {"p": provider}, "retry": {"attempts": 0}})
}

fn answering_provider() -> Stub {
    let choice = json!({"message": {"role": "assistant", "content": "hi"}});
    Stub::new(move |_, reply| reply.json(200, &json!({"choices": [choice]})))
}

/// Starts a legacy HTTP server that, unlike the fixture, reads and writes any JSON. `call` gets the id.
fn raw_server(
    tools: impl Fn() -> String + Send + Sync + 'static,
    call: impl Fn(&str, &mut Responder) + Send + Sync + 'static,
) -> Stub {
    Stub::new(move |hit, reply| {
        let message: HashMap<&str, &RawValue> =
            serde_json::from_slice(&hit.body).unwrap_or_default();
        let (Some(id), Some(method)) = (message.get("id"), message.get("method")) else {
            return reply.json(if hit.verb == "POST" { 202 } else { 405 }, &json!({}));
        };
        let hello = r#"{"protocolVersion":"2025-06-18","capabilities":{"tools":{}}}"#;
        match method.get().trim_matches('"') {
            "initialize" => answer(id.get(), hello, reply),
            "tools/list" => answer(id.get(), &format!(r#"{{"tools":[{}]}}"#, tools()), reply),
            "tools/call" => call(id.get(), reply),
            _ => answer(id.get(), "{}", reply),
        }
    })
}

fn raw_entry(server: &Stub) -> Value {
    json!({"url": server.url(), "protocol": "legacy"})
}

fn answer(id: &str, result: &str, reply: &mut Responder) {
    reply.head(200, &[("content-type", "application/json")]);
    reply.chunk(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#));
    reply.end();
}
