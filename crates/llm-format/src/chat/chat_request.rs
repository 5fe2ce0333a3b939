//! Reads a chat request into the typed form that both translations start from.

use bytestring::ByteString;
use greenroom_protocol::{Json, Object};
use serde::Deserialize;

use super::conversation::Conversation;
use super::tools::Tools;
use crate::InvalidParameter;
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

/// These parameters have no translation, and are accepted only with these values, which ask for
/// nothing.
const NEUTRAL: &[(&str, &str)] = &[
    ("logprobs", "false"),
    ("top_logprobs", "0"),
    ("logit_bias", "{}"),
    ("modalities", r#"["text"]"#),
    ("verbosity", r#""medium""#),
    ("functions", "[]"),
    ("function_call", r#""none""#),
];

/// A chat request whose parameters have been checked.
pub struct ChatRequest {
    pub conversation: Conversation,
    pub tools: Tools,
    pub format: ResponseFormat,
    pub stream: bool,
    pub max_tokens: Option<u64>,
    /// The number of choices, if more than one is wanted.
    pub choices: Option<u64>,
    pub stop: Vec<Json>,
    pub seed: Option<i64>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<u64>,
    /// This and `presence_penalty` are None when they are 0.
    pub frequency_penalty: Option<f64>,
    pub presence_penalty: Option<f64>,
    pub effort: Option<ReasoningEffort>,
    /// Anthropic's own `thinking` parameter.
    pub thinking: Option<Object>,
    /// Anthropic's own `cache_control` parameter.
    pub cache: Option<Json>,
    pub user: Option<ByteString>,
}

/// The `response_format` that a request asks for.
pub enum ResponseFormat {
    Text,
    AnyObject,
    Schema(Object),
}

/// The `reasoning_effort` that a request asks for.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReasoningEffort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl ReasoningEffort {
    /// Returns the number of tokens to think with, for models that take a budget and not a level.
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
    /// Reads a request, and refuses any parameter that no provider could honour.
    pub fn read(body: &Object) -> Result<Self, InvalidParameter> {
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

fn read_format(params: &Params) -> Result<ResponseFormat, InvalidParameter> {
    let Some(format) = params.child("response_format")? else { return Ok(ResponseFormat::Text) };
    match &*format.required_string("type")? {
        "text" => Ok(ResponseFormat::Text),
        "json_object" => Ok(ResponseFormat::AnyObject),
        "json_schema" => {
            let schema = format.required_child("json_schema")?.child("schema")?;
            Ok(schema
                .map_or(ResponseFormat::AnyObject, |schema| ResponseFormat::Schema(schema.object)))
        }
        _ => Err(format.reject("type", "must be text, json_object or json_schema")),
    }
}
