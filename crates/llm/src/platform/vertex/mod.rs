//! Addresses Google's Vertex AI: Claude in Anthropic's format, and Google's own models in Gemini's.

mod embeddings;
mod errors;
mod resources;

use std::collections::BTreeSet;

use actix_web::http::Method;
use bytes::Bytes;
use greenroom_config::{PlatformSpec, ProviderSpec};
use greenroom_llm_format::Api;
use greenroom_protocol::pattern::Pattern;
use greenroom_protocol::{Json, Object, uri};

use super::cloud::{self, Cloud};
use super::error::{Refusal, SendError};
use super::incoming::Incoming;
use super::outgoing::{Outgoing, Route, with_queries};
use super::transport::{HttpRequest, Transport};
use super::{anthropic_version, json_path};

/// These are the versions that the vendors' own SDKs call. Gemini's `v1` is not Vertex's.
const CLAUDE_VERSION: &str = "v1";
const GEMINI_VERSION: &str = "v1beta1";
/// The members that a count takes, in both of their spellings.
const COUNTED: [&str; 6] = [
    "contents",
    "tools",
    "systemInstruction",
    "system_instruction",
    "generationConfig",
    "generation_config",
];

/// The paths of one project in one location.
pub struct Vertex {
    /// The path of `baseUrl`, less any version.
    root: String,
    query: String,
    /// The path below the version, as in `projects/P/locations/L`.
    parent: String,
    platform: PlatformSpec,
    shared: Vec<Pattern>,
}

/// One of a model's methods, with what is to be sent to it.
struct Call {
    version: &'static str,
    /// The path below the project and location, with any query.
    path: String,
    body: Bytes,
}

/// Returns a model's path below the project and location. No id leads to another project.
fn resource(publisher: &str, model: &str) -> String {
    let segment = |id: &str| uri::segment(id).replace("%40", "@");
    match model.strip_prefix("endpoints/") {
        // A tuned model is served from an endpoint.
        Some(id) => format!("endpoints/{}", segment(id)),
        None => format!("publishers/{publisher}/models/{}", segment(model)),
    }
}

impl Vertex {
    /// Reads the provider's `baseUrl`.
    pub fn new(spec: &ProviderSpec, project: &str, location: &str) -> Self {
        let path = spec.base_url.path().trim_end_matches('/');
        let root = path.strip_suffix("/v1").or(path.strip_suffix("/v1beta1")).unwrap_or(path);
        Self {
            root: root.into(),
            query: spec.base_url.query().unwrap_or_default().into(),
            parent: format!("projects/{project}/locations/{location}"),
            platform: spec.platform.clone(),
            shared: spec.shared.clone(),
        }
    }

    async fn post(
        &self,
        transport: &Transport,
        request: Outgoing<'_>,
        call: Call,
    ) -> Result<Incoming, SendError> {
        let Call { version, path, body } = call;
        let location = format!("{}/{version}/{}/{path}", self.root, self.parent);
        let location = with_queries(location, [self.query.as_str()]);
        let http = HttpRequest { method: Method::POST, location, headers: request.headers, body };
        Ok(Incoming::new(transport.send(request.key, http).await?))
    }

    async fn embed(
        &self,
        transport: &Transport,
        request: Outgoing<'_>,
        is_batch: bool,
    ) -> Result<Incoming, SendError> {
        let (verb, body) = embeddings::request(request.model, cloud::members(&request)?, is_batch)?;
        let call = gemini_call(&request, verb, body.into_bytes());
        let incoming = self.post(transport, request, call).await?;
        Ok(incoming.reshaped(move |answer| embeddings::answer(answer, is_batch)))
    }
}

fn claude_call(request: &Outgoing, stream: Option<bool>) -> Result<Call, SendError> {
    let mut body = cloud::members(request)?
        .with("anthropic_version", anthropic_version::on_vertex(&request.headers));
    let (model, verb) = match stream {
        None => ("count-tokens", "rawPredict"),
        Some(stream) => {
            body.take("model");
            (request.model, if stream { "streamRawPredict" } else { "rawPredict" })
        }
    };
    let path = format!("{}:{verb}", resource("anthropic", model));
    Ok(Call { version: CLAUDE_VERSION, path, body: body.to_json().into_bytes() })
}

fn gemini_call(request: &Outgoing, verb: &str, body: Bytes) -> Call {
    let path = format!("{}:{verb}", resource("google", request.model));
    Call {
        version: GEMINI_VERSION,
        path: with_queries(path, [request.query, request.route.framing(request.query)]),
        body,
    }
}

/// Returns the body of a generation or a count as Vertex takes it.
fn gemini_body(mut body: Object, is_count: bool) -> Bytes {
    if is_count {
        let wrapped =
            body.object("generateContentRequest").or(body.object("generate_content_request"));
        body = wrapped.unwrap_or(body);
        body.retain(|key| COUNTED.contains(&key));
    }
    body.take("model");
    // Gemini's own service takes a turn with no role for the user's, and Vertex refuses it.
    let with_role = |turn: &Json| {
        let turn =
            turn.object().filter(|it| it.string("role").is_none_or(|role| role.is_empty()))?;
        Some(turn.with("role", Json::of("user")).to_json())
    };
    if let Some(contents) =
        body.get("contents").and_then(|it| json_path::rewrite(it, "*", &with_role))
    {
        body.set("contents", contents);
    }
    body.to_json().into_bytes()
}

impl Cloud for Vertex {
    async fn send(
        &self,
        transport: &Transport,
        request: Outgoing<'_>,
    ) -> Result<Incoming, SendError> {
        let verb = match request.route {
            Route::Generate { api: Api::Messages, stream } => {
                let call = claude_call(&request, Some(stream))?;
                return self.post(transport, request, call).await;
            }
            Route::CountTokens(Api::Messages) => {
                let call = claude_call(&request, None)?;
                return self.post(transport, request, call).await;
            }
            _ if request.model.is_empty() || self.platform.is_claude(request.model) => "",
            Route::Generate { api: Api::Gemini, stream: false } => "generateContent",
            Route::Generate { api: Api::Gemini, stream: true } => "streamGenerateContent",
            Route::CountTokens(Api::Gemini) => "countTokens",
            Route::Embeddings => "batchEmbedContents",
            Route::Path { method: &Method::POST, path } => {
                path.rsplit(':').next().unwrap_or_default()
            }
            Route::Generate { .. } | Route::CountTokens(_) | Route::Path { .. } => "",
        };
        if verb.is_empty() {
            return Err(SendError::NoRoute);
        }
        let body = cloud::body_json(&request)?;
        resources::check(&body, &self.shared)?;
        let body = match verb {
            "generateContent" | "streamGenerateContent" | "countTokens" => {
                gemini_body(cloud::members(&request)?, verb == "countTokens")
            }
            "embedContent" | "batchEmbedContents" => {
                return self.embed(transport, request, verb == "batchEmbedContents").await;
            }
            "predict" => body.into_bytes(),
            _ => return Err(SendError::NoRoute),
        };
        let call = gemini_call(&request, verb, body);
        self.post(transport, request, call).await
    }

    fn interpret(&self, refusal: &mut Refusal, api: Option<Api>) {
        errors::interpret(refusal, api);
    }

    async fn list_models(
        &self,
        transport: &Transport,
        key: usize,
    ) -> Result<BTreeSet<String>, SendError> {
        let mut found = BTreeSet::new();
        for publisher in ["google", "anthropic"] {
            let location = format!("{}/{GEMINI_VERSION}/publishers/{publisher}/models", self.root);
            let location = with_queries(location, [self.query.as_str()]);
            let cursor = ("nextPageToken", "pageToken");
            for model in
                cloud::list_all(transport, key, &location, "publisherModels", cursor).await?
            {
                let name = model.string("name").unwrap_or_default();
                let id = name.rsplit('/').next().unwrap_or_default();
                // The catalogue also has models that must be deployed before they can be called.
                if ["gemini", "imagen", "claude"].iter().any(|it| id.starts_with(it))
                    || id.contains("-embedding-")
                {
                    let version = model.string("versionId").filter(|_| publisher == "anthropic");
                    found.extend(
                        version
                            .map(|version| format!("{id}@{version}"))
                            .into_iter()
                            .chain([id.into()]),
                    );
                }
            }
        }
        Ok(found)
    }
}
