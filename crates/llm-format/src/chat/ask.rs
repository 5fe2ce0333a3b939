//! A chat request in the typed form that both translations start from.

use bytestring::ByteString;
use greenroom_protocol::{Json, Object};
use serde::Deserialize;

use super::conversation::Conversation;
use super::tools::Tools;
use crate::Rejected;
use crate::params::Params;

#[rustfmt::skip]
const KNOWN: &[&str] = &[
    "model", "messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "stream",
    "stream_options", "max_tokens", "max_completion_tokens", "n", "stop", "seed", "temperature",
    "top_p", "top_k", "frequency_penalty", "presence_penalty", "reasoning_effort", "thinking",
    "cache_control", "user", "safety_identifier",
    // These bear on speed, price or bookkeeping, and not on the answer.
    "metadata", "store", "service_tier", "prediction", "prompt_cache_key", "prompt_cache_options",
    "prompt_cache_retention",
];

/// Parameters with no translation, and the values with which they ask for nothing.
const NEUTRAL: &[(&str, &str)] = &[
    ("logprobs", "false"),
    ("top_logprobs", "0"),
    ("logit_bias", "{}"),
    ("modalities", r#"["text"]"#),
    ("verbosity", r#""medium""#),
    ("functions", "[]"),
    ("function_call", r#""none""#),
];

pub struct ChatRequest {
    pub conversation: Conversation,
    pub tools: Tools,
    pub format: Format,
    pub stream: bool,
    pub max_tokens: Option<u64>,
    /// Only when more than one is wanted.
    pub choices: Option<u64>,
    pub stop: Vec<Json>,
    pub seed: Option<i64>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<u64>,
    /// Penalties of 0 are absent.
    pub frequency_penalty: Option<f64>,
    pub presence_penalty: Option<f64>,
    pub effort: Option<Effort>,
    /// Anthropic's own `thinking` and `cache_control`.
    pub thinking: Option<Object>,
    pub cache: Option<Json>,
    pub user: Option<ByteString>,
}

pub enum Format {
    Text,
    AnyObject,
    Schema(Object),
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl Effort {
    /// The tokens to think with, for models that take a budget and not a level.
    pub fn budget(self) -> u64 {
        match self {
            Self::None => 0,
            Self::Minimal => 1024,
            Self::Low => 2048,
            Self::Medium => 8192,
            Self::High | Self::Xhigh | Self::Max => 16_000,
        }
    }
}

impl ChatRequest {
    pub fn read(body: &Object) -> Result<Self, Rejected> {
        let params = Params::root(body);
        params.allow_only(KNOWN, NEUTRAL)?;
        let penalty = |key| params.number(key).map(|penalty| penalty.filter(|by| *by != 0.0));
        let efforts = "none, minimal, low, medium, high, xhigh or max";
        Ok(Self {
            conversation: Conversation::read(&params)?,
            tools: Tools::read(&params)?,
            format: read_format(&params)?,
            stream: params.flag("stream")?.unwrap_or(false),
            max_tokens: params
                .positive("max_completion_tokens")?
                .or(params.positive("max_tokens")?),
            choices: params.positive("n")?.filter(|choices| *choices > 1),
            stop: params.strings("stop")?,
            seed: params.typed("seed", "a whole number")?,
            temperature: params.number("temperature")?,
            top_p: params.number("top_p")?,
            top_k: params.positive("top_k")?,
            frequency_penalty: penalty("frequency_penalty")?,
            presence_penalty: penalty("presence_penalty")?,
            effort: params.typed("reasoning_effort", efforts)?,
            thinking: params.child("thinking")?.map(|thinking| thinking.object),
            cache: params.raw("cache_control"),
            user: params.string("safety_identifier")?.or(params.string("user")?),
        })
    }
}

fn read_format(params: &Params) -> Result<Format, Rejected> {
    let Some(format) = params.child("response_format")? else { return Ok(Format::Text) };
    match &*format.required_string("type")? {
        "text" => Ok(Format::Text),
        "json_object" => Ok(Format::AnyObject),
        "json_schema" => {
            let schema = format.required_child("json_schema")?.child("schema")?;
            Ok(schema.map_or(Format::AnyObject, |schema| Format::Schema(schema.object)))
        }
        _ => Err(format.reject("type", "must be text, json_object or json_schema")),
    }
}
