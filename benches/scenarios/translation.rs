//! Measures what it costs to translate an agent's conversation of 200 KB, against passing it through.

use actix_web::{HttpRequest, HttpResponse, web};
use serde_json::{Value, json};

use crate::support::client::Request;
use crate::support::comparison::{Candidate, Comparison};
use crate::support::gateway::Gateway;
use crate::support::mock::{self, ANSWER};
use crate::support::provider::{MODEL, OUTPUT_TOKENS};
use crate::support::target::Target;
use crate::{Options, Result};

const MAX_AGAINST_PASSTHROUGH: f64 = 3.0;
const TOOLS: usize = 24;
const TURNS: usize = 40;

/// The four APIs. Each has a provider of its own name.
#[derive(Clone, Copy, PartialEq)]
enum Api {
    Chat,
    Responses,
    Messages,
    Gemini,
}

impl Api {
    const ALL: [Self; 4] = [Self::Chat, Self::Responses, Self::Messages, Self::Gemini];

    fn name(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Responses => "responses",
            Self::Messages => "messages",
            Self::Gemini => "gemini",
        }
    }

    fn provider(self) -> Value {
        match self {
            Self::Chat | Self::Responses => json!({"type": "openai", "api": self.name()}),
            Self::Messages => json!({"type": "anthropic"}),
            Self::Gemini => json!({"type": "gemini"}),
        }
    }

    fn tool(self, index: usize) -> Value {
        let name = format!("tool_{index}");
        let description =
            "Reads a file, and returns its lines.\nUse \"offset\" for a long one. ".repeat(14);
        let property =
            |kind| json!({"type": kind, "description": "Says which part of the file is read."});
        let properties = json!({"path": property("string"), "offset": property("integer"), "limit": property("integer")});
        let schema = json!({"type": "object", "properties": properties, "required": ["path"]});
        match self {
            Self::Chat => {
                json!({"type": "function", "function": {"name": name, "description": description, "parameters": schema}})
            }
            Self::Responses => {
                json!({"type": "function", "name": name, "description": description, "parameters": schema})
            }
            Self::Messages => {
                json!({"name": name, "description": description, "input_schema": schema})
            }
            Self::Gemini => {
                json!({"name": name, "description": description, "parametersJsonSchema": schema})
            }
        }
    }

    /// Returns the messages in which the model says something, calls a tool, and gets some source code.
    fn turn(self, index: usize) -> Vec<Value> {
        let (id, name) = (format!("call_{index}"), "tool_0");
        let said = "I will read the next file, to see where the limit is checked.";
        let input = json!({"path": format!("src/module_{index}.rs"), "limit": 200});
        let output = "    let name = format!(\"{prefix}_{}\", tool.name); // It must be unique.\n"
            .repeat(50);
        let arguments = input.to_string();
        match self {
            Self::Chat => vec![
                json!({"role": "assistant", "content": said, "tool_calls": [
                    {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}},
                ]}),
                json!({"role": "tool", "tool_call_id": id, "content": output}),
            ],
            Self::Responses => vec![
                json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": said}]}),
                json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments}),
                json!({"type": "function_call_output", "call_id": id, "output": output}),
            ],
            Self::Messages => vec![
                json!({"role": "assistant", "content": [
                    {"type": "text", "text": said}, {"type": "tool_use", "id": id, "name": name, "input": input},
                ]}),
                json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": output}]}),
            ],
            Self::Gemini => vec![
                json!({"role": "model", "parts": [{"text": said}, {"functionCall": {"id": id, "name": name, "args": input}}]}),
                json!({"role": "user", "parts": [{"functionResponse": {"id": id, "name": name, "response": {"output": output}}}]}),
            ],
        }
    }

    /// Returns the conversation as a client of this API sends it, for the provider of another.
    fn request(self, base: &str, target: Self) -> Request {
        let model = format!("{}/{MODEL}", target.name());
        let system =
            "Work in small steps.\nQuote a file as \"path:line\", and run the tests. ".repeat(160);
        let tools = Vec::from_iter((0..TOOLS).map(|index| self.tool(index)));
        let turns = |first: Vec<Value>| {
            Vec::from_iter(first.into_iter().chain((0..TURNS).flat_map(|it| self.turn(it))))
        };
        let question = "Where is the limit checked?";
        let user = json!({"role": "user", "content": question});
        let (path, body) = match self {
            Self::Chat => {
                let messages = turns(vec![json!({"role": "system", "content": system}), user]);
                (
                    "v1/chat/completions".into(),
                    json!({"model": model, "messages": messages, "tools": tools}),
                )
            }
            Self::Responses => (
                "v1/responses".into(),
                json!({"model": model, "instructions": system, "input": turns(vec![user]), "tools": tools, "store": false}),
            ),
            Self::Messages => (
                "v1/messages".into(),
                json!({"model": model, "system": system, "messages": turns(vec![user]), "tools": tools, "max_tokens": 4096}),
            ),
            Self::Gemini => (
                format!("v1beta/models/{model}:generateContent"),
                json!({
                    "systemInstruction": {"parts": [{"text": system}]},
                    "contents": turns(vec![json!({"role": "user", "parts": [{"text": question}]})]),
                    "tools": [{"functionDeclarations": tools}],
                }),
            ),
        };
        Request::new(&format!("{base}/{path}"), &body)
    }
}

/// Answers in the API that the path belongs to.
async fn answer(request: HttpRequest, _conversation: web::Bytes) -> HttpResponse {
    mock::count_chat();
    let usage = json!({"input_tokens": 50_000, "output_tokens": OUTPUT_TOKENS});
    HttpResponse::Ok().json(match request.path() {
        "/v1/chat/completions" => json!({
            "id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": MODEL,
            "choices": [{"index": 0, "message": {"role": "assistant", "content": ANSWER}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 50_000, "completion_tokens": OUTPUT_TOKENS},
        }),
        "/v1/responses" => json!({
            "id": "resp_1", "object": "response", "status": "completed", "model": MODEL, "usage": usage,
            "output": [{"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}],
        }),
        "/v1/messages" => json!({
            "id": "msg_1", "type": "message", "role": "assistant", "model": MODEL, "usage": usage,
            "content": [{"type": "text", "text": ANSWER}], "stop_reason": "end_turn",
        }),
        _ => json!({
            "candidates": [{"content": {"role": "model", "parts": [{"text": ANSWER}]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 50_000, "candidatesTokenCount": OUTPUT_TOKENS},
        }),
    })
}

/// Runs the translation scenario and returns its targets.
pub async fn run(options: &Options) -> Result<Vec<Target>> {
    println!("translation: an agent's conversation from each API to each, not streamed");
    let folder = tempfile::tempdir()?;
    let upstream = mock::listen(|| web::resource("/{path:.*}").post(answer))?;
    let providers = Api::ALL.map(|api| (api.name(), api.provider()));
    let gateway = Gateway::before_providers(folder.path(), upstream, providers)?;
    let mut candidates = Vec::new();
    for entrance in Api::ALL {
        let baseline = candidates.len();
        for target in
            [entrance].into_iter().chain(Api::ALL.into_iter().filter(|it| *it != entrance))
        {
            let name = format!("{} to {}", entrance.name(), target.name());
            let mut candidate =
                Candidate::new(&name, &gateway.process, entrance.request(&gateway.base, target));
            candidate.baseline = baseline;
            candidates.push(candidate);
        }
    }
    println!("each request has about {} KB", candidates[0].requests[0].on_the_wire().len() / 1000);
    Comparison::new(options).run(&mut candidates).await?;

    gateway.expect_charged(candidates.iter().map(Candidate::replies).sum()).await?;
    let translated = candidates.iter().enumerate().filter(|(index, it)| it.baseline != *index);
    Ok(translated
        .map(|(_, it)| it.cpu_target(&candidates[it.baseline], MAX_AGAINST_PASSTHROUGH))
        .collect())
}
