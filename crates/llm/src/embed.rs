//! Embeddings for the gateway's own use. They are in the metrics, and count against nobody's budget.

use std::sync::Arc;
use std::time::Duration;

use actix_web::http::Method;
use greenroom_llm_format::meter::Meter;
use greenroom_llm_format::{ApiFormat, media};
use greenroom_net::CallError;
use greenroom_net::http::successful_body;
use greenroom_protocol::{Json, Object};
use greenroom_telemetry::Telemetry;
use serde::Deserialize;
use tokio::time::timeout;

use crate::registry::ProviderRegistry;
use crate::resolve::Target;
use crate::{plan, provider, relay, usage};

const MAX_ANSWER_BYTES: usize = 16 << 20;
const NO_VECTORS: CallError = CallError::Garbled("it lacks an embedding for some input");

/// Of length 1, so that the product of two is their cosine.
pub type Vector = Arc<[f32]>;

#[derive(Clone)]
pub struct EmbeddingModel {
    telemetry: &'static Telemetry,
    target: Target,
}

#[derive(Deserialize)]
struct Embedded {
    data: Vec<Embedding>,
}

#[derive(Deserialize)]
struct Embedding {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl EmbeddingModel {
    /// Returns the model named `provider/model`, if the registry has that provider.
    pub(crate) fn new(
        registry: &ProviderRegistry,
        telemetry: &'static Telemetry,
        name: &str,
    ) -> Option<Self> {
        let provider = registry.provider(name.split_once('/')?.0)?.clone();
        let target = Target { provider, name: name.into(), price: registry.settings.price(name) };
        Some(Self { telemetry, target })
    }

    /// Vectors can be compared only if this is the same. It may hold a secret.
    pub fn identity(&self) -> String {
        format!("{} {}", self.target.provider.spec.base_url, self.target.model())
    }

    /// One for each text. A failure is not held against the provider, whose other models may be well.
    pub async fn embed(
        &self,
        texts: &[&str],
        patience: Duration,
    ) -> Result<Vec<Vector>, CallError> {
        let asked = Object::default()
            .with("model", Json::of(self.target.model()))
            .with("input", Json::of(texts));
        let answer =
            timeout(patience, self.ask(&asked)).await.map_err(|_| CallError::TimedOut)??;
        let Embedded { mut data } = answer
            .decode()
            .filter(|it: &Embedded| it.data.len() == texts.len())
            .ok_or(NO_VECTORS)?;
        data.sort_by_key(|it| it.index);
        data.iter().map(|it| unit(&it.embedding).ok_or(NO_VECTORS)).collect()
    }

    /// Takes and gives OpenAI's format.
    async fn ask(&self, asked: &Object) -> Result<Json, CallError> {
        let Target { provider, name, .. } = &self.target;
        let (format, model) = (provider.spec.format, self.target.model());
        let (path, body) = match format {
            ApiFormat::Gemini => (
                plan::verb_path(model, "batchEmbedContents"),
                media::embeddings_request(asked, model).map_err(|_| NO_VECTORS)?,
            ),
            ApiFormat::OpenAi | ApiFormat::Anthropic => ("embeddings".into(), asked.to_json()),
        };
        let mut meter = Meter::new(format, body.text().as_bytes());
        let location = provider.location(Some(super::version(format)), &path, "");
        let request = provider.target()?.request_at(Method::POST, location)?;
        let response =
            request.content_type("application/json").send_body(body.into_bytes()).await?;
        let answer = provider::json(successful_body(response, MAX_ANSWER_BYTES).await?)?;
        meter.see(&answer);
        self.telemetry.metrics.count_usage(name, &usage::tally(&self.target, &meter));
        if format != ApiFormat::Gemini {
            return Ok(answer);
        }
        media::embeddings_response(&answer, asked, &relay::stamp(name)).map_err(|_| NO_VECTORS)
    }
}

fn unit(vector: &[f32]) -> Option<Vector> {
    let length = vector.iter().map(|it| it * it).sum::<f32>().sqrt();
    length.is_normal().then(|| vector.iter().map(|it| it / length).collect())
}
