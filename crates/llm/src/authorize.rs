//! Applies the caller's rules to every model and stored object that a request names.
//!
//! It reads the request as the provider will get it, after any translation, so no route can skip it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use greenroom_llm_format::ApiFormat;
use greenroom_llm_format::references::{self, Reference, ReferenceKind};
use greenroom_telemetry::excerpt;
use greenroom_util::offload;

use crate::error::{LlmError, rejected};
use crate::objects::{ObjectAccess, StoredObjects};
use crate::owners::Maker;
use crate::provider::Provider;
use crate::request::LlmRequest;
use crate::target::ModelTarget;
use crate::upstream_request::UpstreamRequest;
use crate::wire;

/// The most different models that one request may name.
const MAX_MODELS: usize = 64;
/// The most different stored objects that one request may name.
const MAX_OBJECTS: usize = 20_000;

/// The models and the stored objects that an authorized request names.
#[derive(Default)]
pub struct Authorized {
    /// The models other than the one that it was routed by.
    pub models: Vec<ModelTarget>,
    pub ids: HashSet<String>,
    pub makers: Makers,
    /// True if it uploads a batch, whose requests have all passed.
    pub is_batch: bool,
}

/// The keys and the model that made the stored objects which a request names.
#[derive(Default)]
pub struct Makers {
    /// The ids of the keys.
    pub keys: BTreeSet<u64>,
    pub model: Option<String>,
    /// True if the provider must look one of those objects up, so that no other key will do.
    pub is_required: bool,
    /// True if the provider must look up an object whose key is not known.
    has_unknown: bool,
}

impl Makers {
    /// Whether the provider must look up any object.
    pub fn are_needed(&self) -> bool {
        self.is_required || self.has_unknown
    }

    /// Whether a key may turn out to lack one of the objects. `is_pinned` is true if it made any of them.
    pub fn is_uncertain(&self, is_pinned: bool) -> bool {
        self.has_unknown || self.keys.len() > 1 || (self.is_required && !is_pinned)
    }

    /// Notes one object. `is_needed` is false for an id that a client only repeats.
    pub fn add(&mut self, maker: Option<Maker>, is_needed: bool) {
        self.has_unknown |= is_needed && maker.is_none();
        if let Some(Maker { key, model }) = maker {
            self.keys.insert(key);
            self.model = model.or(self.model.take());
            self.is_required |= is_needed;
        }
    }
}

/// Checks a request, and gives its models the provider's own ids. `routed` is the model that has been
/// checked already.
pub async fn authorize(
    request: &LlmRequest,
    outbound: &mut UpstreamRequest,
    routed: Option<&str>,
    objects: &StoredObjects,
) -> Result<Authorized, LlmError> {
    let (provider, format) = (&outbound.provider, outbound.api.format());
    let (in_body, is_batch) = match (outbound.is_json, wire::media_type(request.http.headers())) {
        (true, _) => {
            let body = outbound.body.clone();
            let find = move || {
                let text = str::from_utf8(&body).map_err(|_| rejected("body", "invalid UTF-8"))?;
                Ok::<_, LlmError>(references::in_json(format, text)?)
            };
            (offload(outbound.body.len(), find).await?, false)
        }
        (false, media_type) if is_form(media_type) && !outbound.body.is_empty() => {
            let (media_type, body) = (media_type.to_owned(), outbound.body.clone());
            offload(body.len(), move || references::in_form(format, &media_type, &body)).await?
        }
        (false, _) => (Vec::new(), false),
    };
    // The query of a GET only filters what is read.
    let query = if request.http.method().is_safe() { "" } else { &outbound.query };
    let in_query = references::in_query(format, url::form_urlencoded::parse(query.as_bytes()))?;
    let is_routed = |it: &Reference| {
        it.kind == ReferenceKind::Model && Some(split_prefix(format, &it.name).1) == routed
    };
    if in_body.iter().chain(&in_query).all(is_routed) {
        return Ok(Authorized { is_batch, ..Authorized::default() });
    }

    let mut models = Models { request, provider, resolved: HashMap::new() };
    let mut changes = Vec::new();
    for reference in in_body.iter().filter(|it| !is_routed(it)) {
        changes.extend(models.check(reference).await?.map(|name| (reference, name)));
    }
    for reference in in_query.iter().filter(|it| !is_routed(it)) {
        if models.check(reference).await?.is_some() {
            return Err(rejected("model", "a query must name a model by the provider's own id"));
        }
    }
    let models = models.resolved.into_values().collect();
    let (ids, makers) = Box::pin(check_objects(objects, in_body.iter().chain(&in_query))).await?;
    if !changes.is_empty() {
        outbound.body = references::rename(&outbound.body, &changes).into();
    }
    Ok(Authorized { models, ids, makers, is_batch })
}

/// Whether a `Content-Type` is that of a multipart form.
pub fn is_form(media_type: &str) -> bool {
    media_type.trim_start().to_ascii_lowercase().starts_with("multipart/form-data")
}

/// Splits off the `models/` that Gemini writes before an id.
fn split_prefix(format: ApiFormat, name: &str) -> (&str, &str) {
    match name.strip_prefix("models/") {
        Some(id) if format == ApiFormat::Gemini => ("models/", id),
        _ => ("", name),
    }
}

struct Models<'a> {
    request: &'a LlmRequest,
    provider: &'a Arc<Provider>,
    resolved: HashMap<String, ModelTarget>,
}

impl Models<'_> {
    /// Checks a model, and returns the name to send in its place if that is another.
    async fn check(&mut self, reference: &Reference) -> Result<Option<String>, LlmError> {
        let name = &reference.name;
        match reference.kind {
            ReferenceKind::Object | ReferenceKind::BatchInput | ReferenceKind::Replayed => {
                return Ok(None);
            }
            ReferenceKind::ModelPattern | ReferenceKind::AnyModel
                if self.request.may_use_all(self.provider) =>
            {
                return Ok(None);
            }
            ReferenceKind::AnyModel => {
                let message = format!(
                    "`{name}` lets the provider choose any model, and you may use only some; name each model"
                );
                return Err(rejected(name, message));
            }
            ReferenceKind::Model | ReferenceKind::ModelPattern => {}
        }
        let (prefix, requested) = split_prefix(self.provider.spec.format, name);
        if !self.resolved.contains_key(requested) {
            if self.resolved.len() >= MAX_MODELS {
                return Err(rejected("model", format!("a request may name {MAX_MODELS} models")));
            }
            let target = self.request.resolve_at(self.provider, requested).await?;
            self.resolved.insert(requested.into(), target);
        }
        let id = self.resolved.get(requested).map(ModelTarget::model);
        Ok(id.filter(|id| *id != requested).map(|id| format!("{prefix}{id}")))
    }
}

async fn check_objects(
    objects: &StoredObjects,
    references: impl Iterator<Item = &Reference>,
) -> Result<(HashSet<String>, Makers), LlmError> {
    let named: BTreeSet<(ReferenceKind, &str)> = references
        .filter(|it| {
            matches!(
                it.kind,
                ReferenceKind::Object | ReferenceKind::BatchInput | ReferenceKind::Replayed
            )
        })
        .map(|it| (it.kind, it.name.as_str()))
        .collect();
    if named.len() > MAX_OBJECTS {
        return Err(rejected("body", format!("a request may name {MAX_OBJECTS} stored objects")));
    }
    let access_to_each = objects.access_to_each(named.iter().map(|(_, id)| *id)).await?;
    let mut makers = Makers::default();
    for (&(kind, id), (access, maker)) in named.iter().zip(access_to_each) {
        makers.add(maker, kind != ReferenceKind::Replayed);
        if !(access.can_read()
            || (kind == ReferenceKind::Replayed && access == ObjectAccess::Unknown))
        {
            return Err(LlmError::NoObject(excerpt(id)));
        } else if kind == ReferenceKind::BatchInput
            && access == ObjectAccess::Own
            && !objects.is_checked_batch(id).await?
        {
            return Err(rejected(
                "input_file_id",
                "a batch's file must be uploaded whole, with the purpose `batch`, so that the gateway can check its requests",
            ));
        }
    }
    Ok((named.into_iter().map(|(_, id)| id.into()).collect(), makers))
}
