//! Addresses Amazon Bedrock: Claude in Anthropic's format, and every other model through Converse.

mod embeddings;
mod errors;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::Duration;

use actix_web::http::header::{self, HeaderMap};
use actix_web::http::{Method, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use greenroom_config::ProviderSpec;
use greenroom_llm_format::Api;
use greenroom_protocol::{Json, Object, uri};
use greenroom_util::Backoff;
use tokio::time::sleep;

use self::embeddings::Embeddings;
use super::cloud::{self, Cloud};
use super::error::{Refusal, SendError};
use super::incoming::Incoming;
use super::omissions::BETA_HEADER;
use super::outgoing::{Outgoing, Route, with_queries};
use super::transport::{HttpRequest, Transport};
use super::{anthropic_version, betas};
use crate::wire;

/// The most requests that are under way at once for one call's embeddings.
const PARALLEL_EMBEDDINGS: usize = 8;
const THROTTLED_RETRIES: u32 = 4;
const THROTTLED_BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(2));
const MAX_EMBEDDINGS_BYTES: usize = 8 << 20;

/// The paths of Bedrock in one region.
pub struct Bedrock {
    /// The path and the query of `baseUrl`.
    root: String,
    query: String,
    /// The origin that lists the models, where that is not the one which runs them.
    control_plane: Option<Transport>,
}

impl Bedrock {
    /// Reads the provider's `baseUrl`. One that is not AWS's own is taken to list the models too.
    pub fn new(spec: &ProviderSpec, region: &str, transport: &Transport) -> Self {
        let host = spec.base_url.host_str().unwrap_or_default();
        let domain = ["amazonaws.com", "amazonaws.eu", "api.aws"].into_iter().find(|it| {
            host.contains("bedrock-runtime")
                && host.strip_suffix(it).is_some_and(|it| it.ends_with('.'))
        });
        let service = if host.contains("-fips.") { "bedrock-fips" } else { "bedrock" };
        let url =
            domain.and_then(|domain| format!("https://{service}.{region}.{domain}").parse().ok());
        Self {
            root: spec.base_url.path().trim_end_matches('/').into(),
            query: spec.base_url.query().unwrap_or_default().into(),
            control_plane: url.map(|url| transport.at(spec, &url)),
        }
    }

    fn location(&self, path: &str) -> String {
        with_queries(format!("{}/{path}", self.root), [self.query.as_str()])
    }

    async fn post(
        &self,
        transport: &Transport,
        request: &Outgoing<'_>,
        (model, operation): (&str, &str),
        body: Bytes,
    ) -> Result<Incoming, SendError> {
        let location = self.location(&format!("model/{}/{operation}", uri::segment(model)));
        let mut headers = request.headers.clone();
        for name in [BETA_HEADER.as_str(), anthropic_version::HEADER, header::ACCEPT.as_str()] {
            headers.remove(name);
        }
        let http = HttpRequest { method: Method::POST, location, headers, body };
        Ok(Incoming::new(transport.send(request.key, http).await?))
    }

    async fn count_tokens(
        &self,
        transport: &Transport,
        request: &Outgoing<'_>,
    ) -> Result<Incoming, SendError> {
        let model = foundation_model(request.model).ok_or(SendError::NoRoute)?;
        let mut body = claude_body(request)?;
        // Bedrock checks the body as it would for a generation.
        let budget =
            body.object("thinking").and_then(|it| it.get("budget_tokens")?.decode::<u64>());
        body.set_default("max_tokens", Json::of(&budget.unwrap_or(0).saturating_add(1).max(1024)));
        let encoded = BASE64_STANDARD.encode(body.to_json().text());
        let body = format!(r#"{{"input":{{"invokeModel":{{"body":"{encoded}"}}}}}}"#);
        let incoming = self.post(transport, request, (model, "count-tokens"), body.into()).await?;
        Ok(incoming.reshaped(|answer| {
            Some(
                Object::default()
                    .with("input_tokens", answer.get("inputTokens")?.clone())
                    .to_json(),
            )
        }))
    }

    /// Sends one of a call's requests for embeddings, and notes its tokens. It waits out throttling up
    /// to `retries` times, since a failure would have all the others sent again.
    async fn invoke(
        &self,
        transport: &Transport,
        request: &Outgoing<'_>,
        body: Json,
        retries: u32,
    ) -> Result<Incoming, SendError> {
        let mut tries = 0;
        let incoming = loop {
            match self
                .post(transport, request, (request.model, "invoke"), body.clone().into_bytes())
                .await
            {
                Err(SendError::Refused(refusal))
                    if refusal.status == StatusCode::TOO_MANY_REQUESTS && tries < retries =>
                {
                    sleep(THROTTLED_BACKOFF.after(tries).mul_f64(1.0 + fastrand::f64())).await;
                }
                outcome => break outcome?,
            }
            tries += 1;
        };
        let tokens = input_tokens(incoming.headers()).unwrap_or(0);
        request.billed_tokens.update(|sum| sum.saturating_add(tokens));
        Ok(incoming)
    }

    /// Sends as many requests as the model needs for the inputs, and joins their answers.
    async fn embed(
        &self,
        transport: &Transport,
        request: &Outgoing<'_>,
    ) -> Result<Incoming, SendError> {
        let (mut embeddings, mut bodies) =
            Embeddings::plan(request.model, &cloud::members(request)?)?;
        // One goes ahead, so that a wrong model or key is found before many are sent.
        let last =
            self.invoke(transport, request, bodies.pop().ok_or(SendError::NoRoute)?, 0).await?;
        let has_failed = Cell::new(false);
        let read = async |body| {
            let incoming = self.invoke(transport, request, body, THROTTLED_RETRIES).await?;
            let tokens = input_tokens(incoming.headers());
            let answer = wire::parse_json(incoming.whole(MAX_EMBEDDINGS_BYTES, None).await?)?;
            Ok::<_, SendError>((answer.object().unwrap_or_default(), tokens))
        };
        // After a failure no more are sent, and those under way are awaited for their tokens.
        let bodies = stream::iter(bodies.into_iter().take_while(|_| !has_failed.get()));
        let (mut answers, mut outcome) = (bodies.map(read).buffered(PARALLEL_EMBEDDINGS), Ok(()));
        while let Some(answer) = answers.next().await {
            outcome = outcome
                .and(answer)
                .and_then(|(answer, tokens)| Ok(embeddings.add(&answer, tokens)?));
            has_failed.set(outcome.is_err());
        }
        outcome?;
        let tokens = input_tokens(last.headers());
        Ok(last.reshaped(move |answer| {
            embeddings.add(&answer, tokens).ok()?;
            embeddings.finish()
        }))
    }
}

impl Cloud for Bedrock {
    async fn send(
        &self,
        transport: &Transport,
        request: Outgoing<'_>,
    ) -> Result<Incoming, SendError> {
        match request.route {
            Route::Generate { api: Api::Converse, stream } => {
                let operation = if stream { "converse-stream" } else { "converse" };
                self.post(transport, &request, (request.model, operation), request.body.clone())
                    .await
            }
            Route::Generate { api: Api::Messages, stream } => {
                let operation = if stream { "invoke-with-response-stream" } else { "invoke" };
                let body = claude_body(&request)?.to_json();
                let sent =
                    self.post(transport, &request, (request.model, operation), body.into_bytes());
                Ok(sent.await?.with_chunks())
            }
            Route::CountTokens(Api::Messages) => self.count_tokens(transport, &request).await,
            Route::Embeddings => self.embed(transport, &request).await,
            Route::Generate { .. } | Route::CountTokens(_) | Route::Path { .. } => {
                Err(SendError::NoRoute)
            }
        }
    }

    fn interpret(&self, refusal: &mut Refusal, api: Option<Api>) {
        errors::interpret(refusal, api);
    }

    async fn list_models(
        &self,
        transport: &Transport,
        key: usize,
    ) -> Result<BTreeSet<String>, SendError> {
        let transport = self.control_plane.as_ref().unwrap_or(transport);
        let profiles = "inferenceProfileSummaries";
        let mut found = BTreeSet::new();
        for (path, list, id) in [
            ("foundation-models?byInferenceType=ON_DEMAND", "modelSummaries", "modelId"),
            ("inference-profiles?maxResults=1000", profiles, "inferenceProfileId"),
            (
                "inference-profiles?maxResults=1000&type=APPLICATION",
                profiles,
                "inferenceProfileArn",
            ),
        ] {
            let location = self.location(path);
            let listed =
                cloud::list_all(transport, key, &location, list, ("nextToken", "nextToken"))
                    .await?;
            found.extend(listed.iter().filter_map(|it| Some(it.string(id)?.to_string())));
        }
        Ok(found)
    }
}

/// Moves to the body what Anthropic has in headers, and takes out what Bedrock has in the path.
fn claude_body(request: &Outgoing) -> Result<Object, SendError> {
    let (mut body, headers) = (cloud::members(request)?, &request.headers);
    body.take("model");
    body.take("stream");
    let own: Vec<String> =
        body.take("anthropic_beta").and_then(|it| it.decode()).unwrap_or_default();
    let header = headers.get(BETA_HEADER).and_then(|it| it.to_str().ok());
    let flags = betas::parse(own.iter().map(String::as_str).chain(header));
    Ok(body
        .with("anthropic_version", anthropic_version::on_bedrock(headers, request.model))
        .with_some("anthropic_beta", (!flags.is_empty()).then(|| Json::of(&flags))))
}

/// Returns the model behind an inference profile or an ARN, since only that can count tokens.
fn foundation_model(model: &str) -> Option<&str> {
    model.find("anthropic.").map(|start| &model[start..])
}

fn input_tokens(headers: &HeaderMap) -> Option<u64> {
    headers.get("x-amzn-bedrock-input-token-count")?.to_str().ok()?.parse().ok()
}
