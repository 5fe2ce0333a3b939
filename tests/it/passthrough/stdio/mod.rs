//! Tests `greenroom stdio`, driven as a client would drive it.

mod connection;
mod messages;
mod outages;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;

use super::test_env::*;
use crate::support::*;

struct Bridge {
    process: Child,
    lines: Receiver<String>,
    kind: Kind,
}

fn command(gateway: &Gateway, url: &str, user: &str) -> Command {
    gateway.command(&["stdio", "--url", url, "--key", &key_of(user)])
}

impl Bridge {
    fn spawn(command: &mut Command, kind: Kind) -> Self {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = piped.spawn().unwrap();
        let stdout = BufReader::new(process.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || stdout.lines().try_for_each(|line| sender.send(line.unwrap())));
        Self { process, lines, kind }
    }

    /// Starts alice's bridge, and completes the handshake if her era has one.
    #[track_caller]
    fn connect(gateway: &Gateway, url: &str, kind: Kind) -> Self {
        let mut bridge = Self::spawn(&mut command(gateway, url, "alice"), kind);
        if kind == Kind::Legacy {
            let hello =
                json!({"protocolVersion": "2025-06-18", "capabilities": all_capabilities()});
            assert_eq!(bridge.ask("initialize", hello)["result"]["protocolVersion"], "2025-06-18");
            bridge.send(json!({"method": "notifications/initialized"}));
        }
        bridge
    }

    fn write(&mut self, text: &str) {
        self.process.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn send(&mut self, message: Value) {
        self.write(&format!("{}\n", message.with(json!({"jsonrpc": "2.0"}))));
    }

    fn request(&mut self, id: impl Into<Value>, method: &str, mut params: Value) {
        if self.kind == Kind::Modern {
            params = params.with(json!({"_meta": {
                "io.modelcontextprotocol/protocolVersion": MODERN_VERSION,
                "io.modelcontextprotocol/clientCapabilities": all_capabilities(),
            }}));
        }
        self.send(json!({"id": id.into(), "method": method, "params": params}));
    }

    /// Starts a call that asks for progress, with the id as the token.
    fn start(&mut self, id: &str, tool: &str, arguments: Value) {
        let params = json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": id}});
        self.request(id, "tools/call", params);
    }

    /// Gives the response, and skips what comes before it.
    #[track_caller]
    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.request("asked", method, params);
        self.until("id", "asked")
    }

    #[track_caller]
    fn assert_echoes(&mut self, tool: &str) {
        let response =
            self.ask("tools/call", json!({"name": tool, "arguments": {"text": "hello"}}));
        assert_eq!(text(&response), "hello");
    }

    /// Returns once updates of the readme will come.
    #[track_caller]
    fn subscribe(&mut self) {
        if self.kind == Kind::Modern {
            let filter = json!({"notifications": {"resourceSubscriptions": [README]}});
            self.request("listen", "subscriptions/listen", filter);
            self.until("method", "notifications/subscriptions/acknowledged");
        } else {
            assert!(self.ask("resources/subscribe", json!({"uri": README}))["result"].is_object());
        }
    }

    /// Returns the next message, or `None` once stdout has closed.
    #[track_caller]
    fn try_next(&self) -> Option<Value> {
        match self.lines.recv_timeout(TIMEOUT) {
            Ok(line) => Some(serde_json::from_str(&line).expect("only JSON on stdout")),
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("gave up waiting for a line"),
        }
    }

    #[track_caller]
    fn next(&self) -> Value {
        self.try_next().expect("another line")
    }

    #[track_caller]
    fn until(&self, member: &str, value: &str) -> Value {
        loop {
            let message = self.next();
            if message[member] == value {
                return message;
            }
        }
    }

    fn close_input(&mut self) {
        self.process.stdin.take();
    }

    /// Ends the input, and gives all that is still written before a clean exit.
    #[track_caller]
    fn finish(&mut self) -> Vec<Value> {
        self.close_input();
        let rest = std::iter::from_fn(|| self.try_next()).collect();
        assert!(self.process.wait().unwrap().success());
        rest
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

#[track_caller]
fn text(response: &Value) -> &str {
    let text = response["result"]["content"][0]["text"].as_str();
    text.unwrap_or_else(|| panic!("expected text, got {response}"))
}

#[track_caller]
fn assert_fails(response: &Value, words: &str) {
    let message = response["error"]["message"].as_str().unwrap_or_default();
    assert!(response["error"]["code"].is_i64() && message.contains(words), "got {response}");
}
