//! Ranks tools by how near an embedding model puts them to a query. A search waits only briefly for
//! the model, and otherwise goes by words alone.
//!
//! Tools are embedded in the background from the first search on, and each node keeps the vectors in memory.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use greenroom_net::CallError;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use ring::digest::{SHA256, digest};
use tokio::time::timeout;

use super::{Document, rescale};

const SEARCH_TIMEOUT: Duration = Duration::from_secs(1);
const BATCH_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the model is left alone after a failure, so that not every search waits for one that is
/// down.
const RETRY_DELAY: Duration = Duration::from_secs(5);
/// Some local servers take no more texts than this in one request.
const MAX_BATCH: usize = 32;
/// A text is cut to this length, since small models take 512 tokens.
const MAX_TEXT_BYTES: usize = 1000;
const MAX_CACHED_VECTORS: usize = 16_384;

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

/// The embedder, and the vectors that every view shares.
pub struct Embeddings {
    embedder: Box<dyn Embedder>,
    /// Maps a digest of the model and the text to its vector, so a tool is embedded once while its
    /// words stay the same.
    cache: OnceLock<Cache<Vec<u8>, Vector>>,
    /// This is held by the one task that embeds tools.
    fill_lock: tokio::sync::Mutex<()>,
}

impl Embeddings {
    /// Makes an empty cache of the vectors that this embedder gives.
    pub fn new(embedder: Box<dyn Embedder>) -> Self {
        Self { embedder, cache: OnceLock::new(), fill_lock: Default::default() }
    }

    fn cache(&self) -> &Cache<Vec<u8>, Vector> {
        self.cache.get_or_init(|| Cache::new(MAX_CACHED_VECTORS))
    }
}

/// The vectors of one view's tools.
pub struct SemanticIndex {
    model: String,
    texts: Vec<String>,
    vectors: Vec<OnceLock<Vector>>,
    failed_at: Mutex<Option<Instant>>,
}

fn key(model: &Model, text: &str) -> Vec<u8> {
    digest(&SHA256, format!("{}\n{text}", model.identity).as_bytes()).as_ref().into()
}

impl SemanticIndex {
    /// Makes an index of these tools, which the first search embeds.
    pub fn new(model: &str, documents: &[Document]) -> Self {
        let text = |Document { name, description, .. }: &Document| {
            let mut text = format!("{}\n{description}", name.replace(['_', '-'], " "));
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
            text
        };
        Self {
            model: model.into(),
            texts: documents.iter().map(text).collect(),
            vectors: vec![OnceLock::new(); documents.len()],
            failed_at: Mutex::default(),
        }
    }

    /// Returns a score for each tool, from 0 to 1. It returns None until every tool has its vector,
    /// and while the model is down.
    pub async fn scores(
        self: &Arc<Self>,
        shared: &'static Embeddings,
        query: &str,
    ) -> Option<Vec<f32>> {
        if self.texts.is_empty()
            || self.failed_at.lock().is_some_and(|at| at.elapsed() < RETRY_DELAY)
        {
            return None;
        }
        let model =
            Model { embedder: &*shared.embedder, identity: shared.embedder.identity(&self.model)? };
        let missing = self.load_cached(&model, shared);
        if !missing.is_empty() {
            let fill_lock = shared.fill_lock.try_lock().ok()?;
            let (semantic, model) = (self.clone(), model.clone());
            let filling = actix::spawn(async move {
                let _lock = fill_lock;
                semantic.fill(&model, shared, &missing).await
            });
            // If the embedding takes longer, it goes on for later searches.
            timeout(SEARCH_TIMEOUT, filling).await.ok()?.ok()??;
        }
        let query_vector = self.embed(&model, &[query], SEARCH_TIMEOUT).await?.pop()?;
        let cosine = |vector: &OnceLock<Vector>| {
            let vector = vector.get().filter(|it| it.len() == query_vector.len())?;
            Some(vector.iter().zip(&*query_vector).map(|(a, b)| a * b).sum())
        };
        let mut scores = self.vectors.iter().map(cosine).collect::<Option<Vec<f32>>>()?;
        let min = scores.iter().copied().fold(f32::MAX, f32::min);
        rescale(&mut scores, min);
        Some(scores)
    }

    /// Takes the vectors that other views have left, and gives the tools that are still without one.
    fn load_cached(&self, model: &Model, shared: &Embeddings) -> Vec<usize> {
        let lacks = |&tool: &usize| {
            if self.vectors[tool].get().is_none()
                && let Some(cache) = shared.cache().get(&key(model, &self.texts[tool]))
            {
                self.vectors[tool].get_or_init(|| cache);
            }
            self.vectors[tool].get().is_none()
        };
        (0..self.texts.len()).filter(lacks).collect()
    }

    async fn fill(&self, model: &Model, shared: &Embeddings, tools: &[usize]) -> Option<()> {
        for batch in tools.chunks(MAX_BATCH) {
            let texts: Vec<&str> = batch.iter().map(|&tool| self.texts[tool].as_str()).collect();
            let vectors = self.embed(model, &texts, BATCH_TIMEOUT).await?;
            for (&tool, vector) in batch.iter().zip(vectors) {
                shared.cache().insert(key(model, &self.texts[tool]), vector.clone());
                self.vectors[tool].get_or_init(|| vector);
            }
        }
        Some(())
    }

    async fn embed(&self, model: &Model, texts: &[&str], limit: Duration) -> Option<Vec<Vector>> {
        let outcome = model.embedder.embed(&self.model, texts, limit).await;
        let before =
            std::mem::replace(&mut *self.failed_at.lock(), outcome.is_err().then(Instant::now));
        if let (Err(cause), None) = (&outcome, before) {
            tracing::warn!(model = self.model, "tool search goes by words alone: {cause}");
        }
        outcome.ok()
    }
}
