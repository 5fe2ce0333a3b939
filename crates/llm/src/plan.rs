//! Lists the ways in which a target can serve an operation, best first.

use greenroom_llm_format::{Api, ApiFormat, Failure, Fault};

use crate::endpoint::{Endpoint, InferenceKind};
use crate::target::ModelTarget;

/// One way to serve a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Plan {
    /// The request goes to the same route of the provider, as it came.
    Forward,
    /// The request is translated into this API.
    Translate(Api),
    /// The gateway estimates a token count.
    Estimate,
}

impl Plan {
    /// Returns the plan that is left after skipping so many, or None if there is none.
    pub fn of(
        endpoint: &Endpoint,
        kind: InferenceKind,
        target: &ModelTarget,
        skipped: usize,
    ) -> Option<Self> {
        let spec = &target.provider.spec;
        let (own, apis) = (endpoint.api, spec.apis(target.model()));
        let forward = apis.contains(&own).then_some(Self::Forward).into_iter();
        let apis = match apis {
            [Api::Chat, Api::Responses] if is_reasoning_model(target.model()) => {
                &[Api::Responses, Api::Chat]
            }
            _ => apis,
        };
        let others = apis.iter().copied().filter(|api| *api != own);
        let media = |format: Option<ApiFormat>| match format.filter(|_| skipped == 0)? {
            same if same == endpoint.format => Some(Self::Forward),
            ApiFormat::Gemini => Some(Self::Translate(Api::Gemini)),
            ApiFormat::OpenAi | ApiFormat::Anthropic => None,
        };
        match kind {
            InferenceKind::Generate => forward.chain(others.map(Self::Translate)).nth(skipped),
            InferenceKind::Compact => {
                forward.chain(apis.iter().copied().map(Self::Translate)).nth(skipped)
            }
            InferenceKind::Count => {
                let counting = others.filter(|api| !matches!(api, Api::Chat | Api::Converse));
                // A count must be of the request as it will be sent.
                let counting = counting.filter(|api| apis.first() == Some(api));
                forward.chain(counting.map(Self::Translate)).chain([Self::Estimate]).nth(skipped)
            }
            InferenceKind::Embeddings => media(spec.embeddings_format()),
            InferenceKind::Images => media(Some(spec.format)),
            InferenceKind::Completions | InferenceKind::Json | InferenceKind::Form => {
                media(Some(spec.format).filter(|format| *format == endpoint.format))
            }
        }
    }
}

/// Whether an id is that of one of OpenAI's reasoning models. In chat they lose their reasoning between
/// turns, and the later ones refuse to reason with tools.
fn is_reasoning_model(id: &str) -> bool {
    let name = id.rsplit('/').next().unwrap_or(id);
    let number_after =
        |prefix| name.strip_prefix(prefix)?.split(['.', '-']).next()?.parse::<u32>().ok();
    // Azure spells GPT-3.5 as `gpt-35`.
    number_after("gpt-").is_some_and(|version| version >= 5 && version != 35)
        || number_after("o").is_some()
}

/// Whether an error says that the provider does not serve this model on the route that was called.
pub fn is_wrong_route(api: Api, failure: &Failure) -> bool {
    let message = failure.message.to_ascii_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    match failure.fault {
        // A 404 may also be about something that the request names.
        Fault::Route => failure.param.is_none() && !says(&[" with id "]),
        Fault::Request | Fault::Model | Fault::Provider => {
            // LM Studio says the first under a 200, and llama.cpp the second.
            says(&["unexpected endpoint"])
                || message == "file not found"
                || failure.code.as_deref() == Some("unsupported_api_for_model")
                || (api == Api::Chat && says(&["v1/responses"]))
                || (api == Api::Responses
                    && says(&[
                        "not support responses api",
                        "not support the responses api",
                        "not supported with the responses api",
                    ]))
        }
        Fault::ContextOverflow
        | Fault::Key
        | Fault::Account
        | Fault::RateLimit
        | Fault::Overloaded => false,
    }
}
