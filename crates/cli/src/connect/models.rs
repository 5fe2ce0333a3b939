//! Writes the settings that send a coding agent's model calls through the gateway.

use std::error::Error;

use greenroom_config::ProviderSpec;
use greenroom_llm_format::ApiFormat;
use serde::Serialize;
use serde_json::json;
use url::Url;

use super::client::{Client, KEY_VARIABLE};
use crate::failure::Exit;

/// An agent's settings for models, and what to do with them.
#[derive(Serialize)]
pub struct ModelSettings {
    pub snippet: String,
    pub instructions: &'static str,
}

impl ModelSettings {
    /// Returns the settings, or None if no model was chosen and no provider speaks this client's
    /// API.
    pub(super) fn new(
        client: Client,
        base: &Url,
        providers: &[ProviderSpec],
        chosen: Option<&str>,
    ) -> Result<Option<Self>, Box<dyn Error>> {
        let models = |format| match chosen {
            Some(model) => Some(vec![model.to_owned()]),
            None => listed(providers, format),
        };
        let base = base.as_str().trim_end_matches('/');
        Ok(match client {
            Client::ClaudeCode => {
                models(ApiFormat::Anthropic).map(|models| claude_code(base, &models)).transpose()?
            }
            Client::Codex => models(ApiFormat::OpenAi).map(|models| codex(base, &models)),
            _ if chosen.is_none() => None,
            _ => return Err(Exit::Usage.because("--model is for claude-code and codex").into()),
        })
    }
}

/// Returns the models of the providers that speak this API, or None if there is no such provider.
/// The list is empty if they only discover their models, and the agent's own default will then be
/// among those.
fn listed(providers: &[ProviderSpec], format: ApiFormat) -> Option<Vec<String>> {
    let suitable: Vec<_> = providers.iter().filter(|it| it.format == format).collect();
    let models = suitable.iter().flat_map(|provider| {
        provider.models.iter().map(move |model| format!("{}/{model}", provider.name))
    });
    (!suitable.is_empty()).then(|| models.collect())
}

/// Writes Claude Code's settings. It adds `/v1/messages` itself, and asks for a Haiku model for its
/// background work.
fn claude_code(base: &str, models: &[String]) -> Result<ModelSettings, shlex::QuoteError> {
    let main = models.first();
    let small = models.iter().find(|model| model.contains("haiku")).or(main);
    let mut lines = vec![
        format!("export ANTHROPIC_BASE_URL={}", shlex::try_quote(base)?),
        format!("export ANTHROPIC_AUTH_TOKEN=\"${KEY_VARIABLE}\""),
    ];
    for (variable, model) in [("ANTHROPIC_MODEL", main), ("ANTHROPIC_DEFAULT_HAIKU_MODEL", small)] {
        if let Some(model) = model {
            lines.push(format!("export {variable}={}", shlex::try_quote(model)?));
        }
    }
    let instructions = "For models, add this to your shell's profile, after GREENROOM_KEY is set:";
    Ok(ModelSettings { snippet: lines.join("\n"), instructions })
}

/// Writes Codex's settings. The provider is an inline table, since a header would claim the file's
/// own top-level keys.
fn codex(base: &str, models: &[String]) -> ModelSettings {
    let model = models.first().map(|model| format!("model = {}\n", json!(model)));
    let snippet = format!(
        "{}model_provider = \"greenroom\"\n\
         model_providers.greenroom = {{ name = \"Greenroom\", base_url = {}, \
         env_key = \"{KEY_VARIABLE}\", wire_api = \"responses\" }}",
        model.unwrap_or_default(),
        json!(format!("{base}/v1")),
    );
    let instructions = "For models, put this at the top of ~/.codex/config.toml, in place of any \
                        lines that set the same keys:";
    ModelSettings { snippet, instructions }
}
