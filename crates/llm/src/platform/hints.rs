//! Lists the fields that a request can lose without changing its meaning, and recognises a cloud's
//! refusal of one.
//!
//! A cloud gets each of its vendor's features later, and model by model, so which of them it
//! refuses is learned from its errors.

use greenroom_llm_format::Api;
use greenroom_protocol::{Json, Object};

use super::json_path;

/// A field that may be left out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hint {
    /// The name under which it is reported as dropped.
    pub name: &'static str,
    /// The places where it may be, if that is not just its name.
    paths: &'static [&'static str],
}

const fn hint(name: &'static str) -> Hint {
    Hint { name, paths: &[] }
}

const fn nested(name: &'static str, paths: &'static [&'static str]) -> Hint {
    Hint { name, paths }
}

pub const CACHE_SCOPE: Hint = nested(
    "cache_control.scope",
    &[
        "system.*.cache_control.scope",
        "tools.*.cache_control.scope",
        "messages.*.content.*.cache_control.scope",
    ],
);
const DEFER_LOADING: Hint = nested("tools.defer_loading", &["tools.*.defer_loading"]);

const MESSAGES: &[Hint] = &[
    CACHE_SCOPE,
    DEFER_LOADING,
    nested(
        "cache_control.ttl",
        &[
            "system.*.cache_control.ttl",
            "tools.*.cache_control.ttl",
            "messages.*.content.*.cache_control.ttl",
        ],
    ),
    nested("tools.eager_input_streaming", &["tools.*.eager_input_streaming"]),
    nested("tools.input_examples", &["tools.*.input_examples"]),
    nested("messages.output_config.effort", &["messages.*.output_config.effort"]),
    hint("cache_control"),
    hint("context_management"),
    hint("diagnostics"),
    hint("metadata"),
    hint("output_config.effort"),
    hint("service_tier"),
    hint("speed"),
    hint("thinking.display"),
];
const OPENAI: &[Hint] = &[
    nested("input.metadata", &["input.*.metadata"]),
    nested(
        "input.internal_chat_message_metadata_passthrough",
        &["input.*.internal_chat_message_metadata_passthrough"],
    ),
    hint("client_metadata"),
    hint("metadata"),
    hint("prompt_cache_key"),
    hint("prompt_cache_retention"),
    hint("safety_identifier"),
    hint("service_tier"),
];
const GEMINI: &[Hint] = &[
    // Without ids, results are matched to calls by their order.
    nested(
        "functionCall.id",
        &[
            "contents.*.parts.*.functionCall.id",
            "contents.*.parts.*.functionResponse.id",
            "contents.*.parts.*.function_call.id",
            "contents.*.parts.*.function_response.id",
        ],
    ),
    nested("partMetadata", &["contents.*.parts.*.partMetadata"]),
    hint("generationConfig.enableEnhancedCivicAnswers"),
    hint("serviceTier"),
    hint("store"),
];

impl Hint {
    fn paths(self) -> impl Iterator<Item = &'static str> {
        self.paths.iter().copied().chain(self.paths.is_empty().then_some(self.name))
    }

    /// Returns the body without this field, or None if it has none.
    pub fn remove_from(self, body: &Json) -> Option<Json> {
        let remove = |edited: Option<Json>, path| {
            json_path::remove(edited.as_ref().unwrap_or(body), path).or(edited)
        };
        let edited = self.paths().fold(None, remove)?;
        let results = "messages.*.content.*.content.*";
        let spelled = (self == DEFER_LOADING)
            .then(|| json_path::rewrite(&edited, results, &reference_as_text));
        Some(spelled.flatten().unwrap_or(edited))
    }

    /// Whether an error's path names this field, or the object that holds it. Errors put the names of
    /// types into a path, so only its ends are compared.
    fn is_at(self, named: &[String]) -> bool {
        self.paths().any(|path| {
            let own = segments(path);
            let holder = path.rsplit_once('.').map(|(it, _)| it).filter(|it| !it.ends_with('*'));
            let has_same_ends = own.first() == named.first()
                && own.last() == named.last()
                && (own.len() > 1 || named.len() == 1);
            has_same_ends || holder.is_some_and(|holder| segments(holder) == named)
        })
    }
}

/// Turns a reference to a deferred tool into text, for a model that has all its tools already.
fn reference_as_text(block: &Json) -> Option<Json> {
    let block =
        block.object().filter(|it| it.string("type").is_some_and(|it| it == "tool_reference"))?;
    let text = format!("The tool {} is available.", block.string("tool_name")?);
    Some(Object::default().with("type", Json::of("text")).with("text", Json::of(&text)).to_json())
}

/// Returns the keys in a path, in one spelling and without the indexes.
fn segments(path: &str) -> Vec<String> {
    let keys = path.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let keys = keys.filter(|key| key.starts_with(|it: char| it.is_ascii_alphabetic()));
    keys.map(|key| key.replace('_', "").to_ascii_lowercase()).collect()
}

/// Returns the paths of the fields that an error calls unknown.
fn unknown_fields(message: &str) -> Vec<String> {
    let word = |text: &str| text.split_whitespace().next().unwrap_or_default().to_owned();
    let after = |marker| message.split(marker).skip(1);
    let anthropic = message.match_indices(": Extra inputs are not permitted");
    let anthropic =
        anthropic.filter_map(|(at, _)| message[..at].split_whitespace().last().map(word));
    let markers = ["Unknown parameter: ", "Unsupported parameter: "];
    // Google says `Unknown name "id" at 'contents[1].parts[0].function_call': Cannot find field.`
    let google = after("Unknown name \"").filter_map(|rest| {
        let (name, rest) = rest.split_once('"')?;
        Some(format!("{}.{name}", rest.strip_prefix(" at ").map(word).unwrap_or_default()))
    });
    let listed = ["request argument supplied: ", "request arguments supplied: "];
    let listed = listed.into_iter().flat_map(after).flat_map(|rest| rest.split(", ")).map(word);
    anthropic
        .chain(markers.into_iter().flat_map(after).map(word))
        .chain(google)
        .chain(listed)
        .collect()
}

/// Returns the hints that an error refuses.
pub fn refused_in(api: Api, message: &str) -> Vec<Hint> {
    let hints = match api {
        Api::Chat | Api::Responses => OPENAI,
        Api::Messages => MESSAGES,
        Api::Gemini => GEMINI,
        // Only the gateway writes this format, and its translation adapts to the model.
        Api::Converse => &[],
    };
    let named: Vec<_> = unknown_fields(message).iter().map(|path| segments(path)).collect();
    hints.iter().filter(|hint| named.iter().any(|path| hint.is_at(path))).copied().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_hint_is_taken_for_one() {
        let extra = |path| {
            format!(
                "The model returned the following errors: {path}: Extra inputs are not permitted"
            )
        };
        let google = r#"Invalid JSON payload received. Unknown name "id" at 'contents[1].parts[0].function_call': Cannot find field."#;
        for (api, message, expected) in [
            (Api::Messages, extra("context_management"), &["context_management"][..]),
            (Api::Messages, extra("tools.11.custom.defer_loading"), &["tools.defer_loading"]),
            (
                Api::Messages,
                extra("system.1.cache_control.ephemeral.scope"),
                &["cache_control.scope"],
            ),
            (Api::Messages, extra("output_config"), &["output_config.effort"]),
            (Api::Messages, extra("messages.1.output_config"), &["messages.output_config.effort"]),
            (Api::Messages, extra("output_config.format"), &[]),
            (Api::Messages, extra("inference_geo"), &[]),
            (Api::Messages, extra("tools"), &[]),
            (Api::Messages, extra("cache_control.ephemeral.cache_control"), &[]),
            (Api::Messages, extra("messages.0.content.0.thinking.cache_control"), &[]),
            (
                Api::Messages,
                "metadata.user_id: String should have at most 256 characters".into(),
                &[],
            ),
            (
                Api::Responses,
                "Unknown parameter: 'input[270].metadata'.".into(),
                &["input.metadata"],
            ),
            (Api::Responses, "Unknown parameter: 'input'.".into(), &[]),
            (
                Api::Chat,
                "Unrecognized request arguments supplied: prompt_cache_key, safety_identifier"
                    .into(),
                &["prompt_cache_key", "safety_identifier"],
            ),
            (Api::Gemini, google.into(), &["functionCall.id"]),
            (Api::Gemini, r#"Unknown name "store": Cannot find field."#.into(), &["store"]),
        ] {
            let names: Vec<_> = refused_in(api, &message).iter().map(|hint| hint.name).collect();
            assert_eq!(names, expected, "{message}");
        }
    }

    #[test]
    fn a_hint_is_removed_only_from_its_own_places() {
        let without = |hint: Hint, body: Value| {
            hint.remove_from(&Json::of(&body)).and_then(|it| it.decode::<Value>())
        };
        let schema = json!({"defer_loading": true});
        let result = |block| json!([{"content": [{"type": "tool_result", "content": [block]}]}]);
        assert_eq!(
            without(
                DEFER_LOADING,
                json!({
                    "tools": [{"name": "a", "defer_loading": true, "input_schema": schema}],
                    "messages": result(json!({"type": "tool_reference", "tool_name": "a"})),
                })
            ),
            Some(json!({
                "tools": [{"name": "a", "input_schema": schema}],
                "messages": result(json!({"type": "text", "text": "The tool a is available."})),
            }))
        );
        assert_eq!(without(DEFER_LOADING, json!({"tools": [{"input_schema": schema}]})), None);
    }
}
