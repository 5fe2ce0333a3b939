//! Implements the MCP server of the built-in config, so that a first run has tools to call. It
//! speaks the revisions that begin with `initialize`, over stdio.

use std::io::{self, BufRead, Write};
use std::time::SystemTime;

use serde_json::{Value, json};

use super::failure::Outcome;

/// The newest revision comes first. 2025-03-26 is left out, because it alone requires batches.
const VERSIONS: [&str; 3] = ["2025-11-25", "2025-06-18", "2024-11-05"];

type RpcError = (i32, &'static str);

/// Answers requests on stdin until it ends.
pub fn run() -> Outcome {
    let mut out = io::stdout().lock();
    for line in io::stdin().lock().split(b'\n') {
        if let Some(reply) = reply(line?.trim_ascii()) {
            writeln!(out, "{reply}")?;
        }
    }
    Ok(())
}

/// Returns the reply to a line, or None for a blank line, a notification or a response.
fn reply(line: &[u8]) -> Option<Value> {
    let (id, outcome) = match serde_json::from_slice::<Value>(line) {
        _ if line.is_empty() => return None,
        Ok(message) if message.is_object() => {
            let (id, method) = (message.get("id")?, message.get("method")?);
            (id.clone(), answer(method.as_str().unwrap_or_default(), &message["params"]))
        }
        Ok(_) => (Value::Null, Err((-32600, "Invalid request"))),
        Err(_) => (Value::Null, Err((-32700, "Parse error"))),
    };
    Some(match outcome {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err((code, message)) => {
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
        }
    })
}

fn answer(method: &str, params: &Value) -> Result<Value, RpcError> {
    match method {
        "initialize" => {
            let asked = VERSIONS.into_iter().find(|&version| params["protocolVersion"] == version);
            Ok(json!({
                "protocolVersion": asked.unwrap_or(VERSIONS[0]),
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "greenroom-sample", "version": env!("CARGO_PKG_VERSION")},
            }))
        }
        "ping" => Ok(json!({})),
        "tools/list" => Ok(json!({"tools": tools()})),
        "tools/call" => call(&params["name"], &params["arguments"]),
        _ => Err((-32601, "Method not found")),
    }
}

fn tools() -> [Value; 3] {
    let tool = |name: &str, description: &str, schema: Value| {
        json!({
            "name": name,
            "description": description,
            "inputSchema": schema,
            "annotations": {"readOnlyHint": true, "openWorldHint": false},
        })
    };
    let takes_text =
        json!({"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]});
    [
        tool("count", "Counts the lines, words and characters of a text.", takes_text.clone()),
        tool("echo", "Returns the text that it is given.", takes_text),
        tool("now", "Tells the date and time in UTC.", json!({"type": "object", "properties": {}})),
    ]
}

fn call(name: &Value, arguments: &Value) -> Result<Value, RpcError> {
    let text = arguments["text"].as_str().ok_or("`text` must be a string");
    let outcome = match name.as_str() {
        Some("count") => text.map(|text| {
            let (lines, words) = (text.lines().count(), text.split_whitespace().count());
            format!("lines: {lines}, words: {words}, characters: {}", text.chars().count())
        }),
        Some("echo") => text.map(String::from),
        Some("now") => Ok(humantime::format_rfc3339_seconds(SystemTime::now()).to_string()),
        _ => return Err((-32602, "Unknown tool")),
    };
    let is_error = outcome.is_err();
    let text = outcome.unwrap_or_else(String::from);
    Ok(json!({"content": [{"type": "text", "text": text}], "isError": is_error}))
}
