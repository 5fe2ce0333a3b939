//! Provides an MCP server and a model provider whose answers are as large and as slow as a call asks.
//!
//! Each connection has a thread, so that a large answer to one caller does not delay another's.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::Result;
use crate::support::mock::ANSWER;

/// This tool answers with as many `bytes` as it is asked for. The model of this name does so for `max_tokens`.
pub const ECHO: &str = "echo";
/// This tool, and this model, do the same over about four seconds for 9 MiB.
pub const TRICKLE: &str = "trickle";
/// This tool never answers.
pub const HANG: &str = "hang";
/// This tool does as [`ECHO`] does, and is first called after an abuse.
pub const UNUSED: &str = "unused";
/// The server at this path has sessions, and names the caller's in each answer.
pub const STATEFUL_PATH: &str = "/stateful";
/// The provider answers 404 for a model that starts with this, and serves every other.
pub const MISSING: &str = "missing";

const TRICKLE_INTERVAL: Duration = Duration::from_millis(110);

static PIECE: LazyLock<Vec<u8>> = LazyLock::new(|| vec![b'x'; 256 << 10]);
static SESSIONS: AtomicU64 = AtomicU64::new(0);

/// The fields that matter of a JSON-RPC message or a chat request.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    id: Value,
    method: String,
    params: Params,
    model: String,
    max_tokens: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Params {
    name: String,
    arguments: Arguments,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    bytes: usize,
}

/// A JSON answer, in which `padding` bytes follow the text [`ANSWER`].
struct Answer {
    status: u16,
    json: String,
    padding: usize,
    is_slow: bool,
}

impl Answer {
    fn new(status: u16, json: Value) -> Self {
        Self { status, json: json.to_string(), padding: 0, is_slow: false }
    }

    fn write(&self, head: &str, tail: &str, to: &mut impl Write) -> io::Result<()> {
        let Some((start, end)) = self.json.split_once(ANSWER).filter(|_| self.padding > 0) else {
            return to.write_all([head, &self.json, tail].concat().as_bytes());
        };
        to.write_all([head, start, ANSWER].concat().as_bytes())?;
        for sent in (0..self.padding).step_by(PIECE.len()) {
            to.write_all(&PIECE[..PIECE.len().min(self.padding - sent)])?;
            if self.is_slow {
                thread::sleep(TRICKLE_INTERVAL);
            }
        }
        to.write_all([end, tail].concat().as_bytes())
    }
}

fn chat(message: &Message) -> Answer {
    if message.model.starts_with(MISSING) {
        return Answer::new(404, json!({"error": {"message": "no such model"}}));
    }
    let choice = json!({"index": 0, "message": {"role": "assistant", "content": ANSWER}});
    let usage = json!({"prompt_tokens": 5, "completion_tokens": 5, "total_tokens": 10});
    let answer = Answer::new(200, json!({"choices": [choice], "usage": usage}));
    Answer { padding: message.max_tokens, is_slow: message.model == TRICKLE, ..answer }
}

/// Returns `None` for a notification, and for a call that hangs.
fn mcp(message: &Message, session: &str) -> Option<Answer> {
    let Message { id, method, params, .. } = message;
    if id.is_null() || params.name == HANG {
        return None;
    }
    let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
    let result = match &**method {
        "initialize" => json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "mock", "version": "1"},
        }),
        "tools/list" => json!({"tools": ([ECHO, TRICKLE, HANG, UNUSED].map(tool))}),
        "tools/call" => {
            json!({"content": [{"type": "text", "text": format!("{ANSWER}{session}")}]})
        }
        _ => json!({}),
    };
    let answer = Answer::new(200, json!({"jsonrpc": "2.0", "id": id, "result": result}));
    Some(Answer { padding: params.arguments.bytes, is_slow: params.name == TRICKLE, ..answer })
}

fn serve_connection(socket: &TcpStream) -> Result<()> {
    socket.set_nodelay(true)?;
    let (mut reader, mut writer) = (BufReader::new(socket), socket);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        head.make_ascii_lowercase();
        let header = |name| head.lines().find_map(|line| line.strip_prefix(name));
        let mut body = vec![0; header("content-length: ").unwrap_or("0").parse()?];
        reader.read_exact(&mut body)?;
        let Some(path) = header("post ") else {
            writer.write_all(b"HTTP/1.1 405 \r\nContent-Length: 0\r\n\r\n")?;
            continue;
        };
        let message: Message = serde_json::from_slice(&body)?;
        let answer = if path.contains("/chat/") {
            Some(chat(&message))
        } else {
            mcp(&message, header("mcp-session-id:").unwrap_or_default())
        };
        match answer {
            Some(answer) => {
                let (status, length) = (answer.status, answer.json.len() + answer.padding);
                let mut head = format!("HTTP/1.1 {status} \r\nContent-Length: {length}\r\n");
                if path.starts_with(STATEFUL_PATH) && message.method == "initialize" {
                    let session = SESSIONS.fetch_add(1, Ordering::Relaxed);
                    head += &format!("Mcp-Session-Id: session-{session}\r\n");
                }
                answer.write(
                    &(head + "Content-Type: application/json\r\n\r\n"),
                    "",
                    &mut writer,
                )?;
            }
            None if message.id.is_null() => {
                writer.write_all(b"HTTP/1.1 202 \r\nContent-Length: 0\r\n\r\n")?;
            }
            None => {}
        }
    }
}

/// Serves MCP and chat over HTTP until this process ends, and returns the address.
pub fn serve_http() -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            // The gateway cuts off the answers that it has no room for.
            thread::spawn(move || drop(serve_connection(&socket)));
        }
    });
    Ok(address)
}

/// Serves MCP on stdio until stdin ends.
pub fn serve_stdio() -> Result<()> {
    for line in io::stdin().lines() {
        if let Some(answer) = mcp(&serde_json::from_str(&line?)?, "") {
            answer.write("", "\n", &mut io::stdout().lock())?;
        }
    }
    Ok(())
}
