//! Ranks tools by how near an embedding model puts them to a query. A search waits only briefly for
//! the model, and otherwise goes by words alone.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use greenroom_net::CallError;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use ring::digest::{SHA256, digest};
use tokio::time::timeout;

use super::{Document, rescale};
use crate::service::McpService;

const SEARCH_TIMEOUT: Duration = Duration::from_secs(1);
const BATCH_TIMEOUT: Duration = Duration::from_secs(60);
/// After a failure, so that not every search waits for a model that is down.
const REST: Duration = Duration::from_secs(5);
/// The most that some local servers take.
const BATCH: usize = 32;
/// Small models take 512 tokens.
const MAX_TEXT: usize = 1000;
const VECTORS_KEPT: usize = 16_384;

/// An embedding of length 1, so that the product of two is their cosine.
pub type Vector = Arc<[f32]>;

/// Turns texts into vectors for tool search. A model is named as `provider/model`.
pub trait Embedder: Send + Sync {
    /// Returns a text that is the same only for models whose vectors can be compared, or None if there
    /// is no such model. It may hold a secret.
    fn identity(&self, model: &str) -> Option<String>;

    /// Returns one vector for each text.
    fn embed<'a>(
        &'a self,
        model: &'a str,
        texts: &'a [&'a str],
        timeout: Duration,
    ) -> LocalBoxFuture<'a, Result<Vec<Vector>, CallError>>;
}

/// An embedder, with the identity that it gave for a search's model.
#[derive(Clone)]
struct Model {
    embedder: &'static dyn Embedder,
    identity: String,
}

/// What every view shares.
#[derive(Default)]
pub struct Embeddings {
    /// By a digest of the model and the text, so a tool is embedded once while its words stay the same.
    known: OnceLock<Cache<Vec<u8>, Vector>>,
    /// Held by the one task that embeds tools.
    turn: tokio::sync::Mutex<()>,
}

impl Embeddings {
    fn known(&self) -> &Cache<Vec<u8>, Vector> {
        self.known.get_or_init(|| Cache::new(VECTORS_KEPT))
    }
}

/// Those of one view's tools.
pub struct Meanings {
    model: String,
    texts: Vec<String>,
    vectors: Vec<OnceLock<Vector>>,
    failed: Mutex<Option<Instant>>,
}

fn key(embedder: &Model, text: &str) -> Vec<u8> {
    digest(&SHA256, format!("{}\n{text}", embedder.identity).as_bytes()).as_ref().into()
}

impl Meanings {
    pub fn new(model: &str, documents: &[Document]) -> Self {
        let text = |Document { name, description, .. }: &Document| {
            let mut text = format!("{}\n{description}", name.replace(['_', '-'], " "));
            text.truncate(text.floor_char_boundary(MAX_TEXT));
            text
        };
        Self {
            model: model.into(),
            texts: documents.iter().map(text).collect(),
            vectors: vec![OnceLock::new(); documents.len()],
            failed: Mutex::default(),
        }
    }

    /// One for each tool, from 0 to 1. None until every tool has its vector, and while the model is down.
    pub async fn scores(
        self: &Arc<Self>,
        gateway: &'static McpService,
        query: &str,
    ) -> Option<Vec<f32>> {
        if self.texts.is_empty() || self.failed.lock().is_some_and(|at| at.elapsed() < REST) {
            return None;
        }
        let (embedder, shared) = (
            Model {
                embedder: &*gateway.embedder,
                identity: gateway.embedder.identity(&self.model)?,
            },
            &gateway.clients.embeddings,
        );
        let missing = self.recall(&embedder, shared);
        if !missing.is_empty() {
            let turn = shared.turn.try_lock().ok()?;
            let (meanings, embedder) = (self.clone(), embedder.clone());
            let filling = actix::spawn(async move {
                let _turn = turn;
                meanings.fill(&embedder, shared, &missing).await
            });
            // If it takes longer, it goes on for the searches to come.
            timeout(SEARCH_TIMEOUT, filling).await.ok()?.ok()??;
        }
        let asked = self.embed(&embedder, &[query], SEARCH_TIMEOUT).await?.pop()?;
        let nearness = |vector: &OnceLock<Vector>| {
            let vector = vector.get().filter(|it| it.len() == asked.len())?;
            Some(vector.iter().zip(&*asked).map(|(a, b)| a * b).sum())
        };
        let mut scores = self.vectors.iter().map(nearness).collect::<Option<Vec<f32>>>()?;
        let least = scores.iter().copied().fold(f32::MAX, f32::min);
        rescale(&mut scores, least);
        Some(scores)
    }

    /// Takes the vectors that other views have left, and gives the tools that are still without one.
    fn recall(&self, embedder: &Model, shared: &Embeddings) -> Vec<usize> {
        let lacks = |&tool: &usize| {
            if self.vectors[tool].get().is_none()
                && let Some(known) = shared.known().get(&key(embedder, &self.texts[tool]))
            {
                self.vectors[tool].get_or_init(|| known);
            }
            self.vectors[tool].get().is_none()
        };
        (0..self.texts.len()).filter(lacks).collect()
    }

    async fn fill(&self, embedder: &Model, shared: &Embeddings, tools: &[usize]) -> Option<()> {
        for batch in tools.chunks(BATCH) {
            let texts: Vec<&str> = batch.iter().map(|&tool| self.texts[tool].as_str()).collect();
            let vectors = self.embed(embedder, &texts, BATCH_TIMEOUT).await?;
            for (&tool, vector) in batch.iter().zip(vectors) {
                shared.known().insert(key(embedder, &self.texts[tool]), vector.clone());
                self.vectors[tool].get_or_init(|| vector);
            }
        }
        Some(())
    }

    async fn embed(
        &self,
        embedder: &Model,
        texts: &[&str],
        patience: Duration,
    ) -> Option<Vec<Vector>> {
        let outcome = embedder.embedder.embed(&self.model, texts, patience).await;
        let before =
            std::mem::replace(&mut *self.failed.lock(), outcome.is_err().then(Instant::now));
        if let (Err(cause), None) = (&outcome, before) {
            tracing::warn!(model = self.model, "tool search goes by words alone: {cause}");
        }
        outcome.ok()
    }
}
