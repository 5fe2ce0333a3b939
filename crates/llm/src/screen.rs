//! Applies the caller's rules to every model and stored object that a request names.
//!
//! It reads the request as the provider will get it, after any translation, so no route can skip it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use greenroom_llm_format::ApiFormat;
use greenroom_llm_format::references::{self, Kind, Reference};
use greenroom_telemetry::excerpt;

use crate::error::{LlmError, rejected};
use crate::objects::{Objects, Right};
use crate::plan::Plan;
use crate::provider::Provider;
use crate::request::LlmRequest;
use crate::resolve::Target;

/// A request may name so many different models.
const MAX_MODELS: usize = 64;
/// A request may name so many different stored objects.
const MAX_OBJECTS: usize = 20_000;

/// What a request that has passed names.
#[derive(Default)]
pub struct Screened {
    /// The models other than the one that it was routed by.
    pub models: Vec<Target>,
    pub ids: HashSet<String>,
    /// True if it uploads a batch, whose requests have all passed.
    pub is_batch: bool,
}

/// Checks a plan, and gives its models the provider's own ids. `routed` has been checked already.
pub async fn screen(
    visit: &LlmRequest,
    plan: &mut Plan,
    routed: Option<&str>,
    objects: &Objects,
) -> Result<Screened, LlmError> {
    let (provider, format) = (&plan.provider, plan.provider.spec.format);
    let (in_body, is_batch) = match (plan.is_json, super::media_type(visit.http.headers())) {
        (true, _) => {
            let text = str::from_utf8(&plan.body).map_err(|_| rejected("body", "invalid UTF-8"))?;
            (references::in_json(format, text)?, false)
        }
        (false, media_type) if is_form(media_type) && !plan.body.is_empty() => {
            references::in_form(format, media_type, &plan.body)?
        }
        (false, _) => (Vec::new(), false),
    };
    // The query of a GET only filters what is read.
    let query = if visit.http.method().is_safe() { "" } else { &plan.query };
    let in_query = references::in_query(format, url::form_urlencoded::parse(query.as_bytes()))?;
    let is_routed =
        |it: &Reference| it.kind == Kind::Model && Some(split_prefix(format, &it.name).1) == routed;
    if in_body.iter().chain(&in_query).all(is_routed) {
        return Ok(Screened { is_batch, ..Screened::default() });
    }

    let mut models = Models { visit, provider, resolved: HashMap::new() };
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
    let ids = Box::pin(check_objects(objects, in_body.iter().chain(&in_query))).await?;
    if !changes.is_empty() {
        plan.body = references::rename(&plan.body, &changes).into();
    }
    Ok(Screened { models, ids, is_batch })
}

/// Whether a `Content-Type` is that of a multipart form.
pub fn is_form(media_type: &str) -> bool {
    media_type.trim_start().to_ascii_lowercase().starts_with("multipart/form-data")
}

/// Gemini writes `models/` before an id.
fn split_prefix(format: ApiFormat, name: &str) -> (&str, &str) {
    match name.strip_prefix("models/") {
        Some(id) if format == ApiFormat::Gemini => ("models/", id),
        _ => ("", name),
    }
}

struct Models<'a> {
    visit: &'a LlmRequest,
    provider: &'a Arc<Provider>,
    resolved: HashMap<String, Target>,
}

impl Models<'_> {
    /// Gives the name to send in place of a model's, if it is another.
    async fn check(&mut self, reference: &Reference) -> Result<Option<String>, LlmError> {
        let name = &reference.name;
        match reference.kind {
            Kind::Object | Kind::BatchInput | Kind::Replayed => return Ok(None),
            Kind::ModelPattern | Kind::AnyModel if self.visit.may_use_all(self.provider) => {
                return Ok(None);
            }
            Kind::AnyModel => {
                let message = format!(
                    "`{name}` lets the provider choose any model, and you may use only some; name each model"
                );
                return Err(rejected(name, message));
            }
            Kind::Model | Kind::ModelPattern => {}
        }
        let (prefix, asked) = split_prefix(self.provider.spec.format, name);
        if !self.resolved.contains_key(asked) {
            if self.resolved.len() >= MAX_MODELS {
                return Err(rejected("model", format!("a request may name {MAX_MODELS} models")));
            }
            let target = self.visit.resolve_at(self.provider, asked).await?;
            self.resolved.insert(asked.into(), target);
        }
        let id = self.resolved.get(asked).map(Target::model);
        Ok(id.filter(|id| *id != asked).map(|id| format!("{prefix}{id}")))
    }
}

async fn check_objects(
    objects: &Objects,
    references: impl Iterator<Item = &Reference>,
) -> Result<HashSet<String>, LlmError> {
    let named: BTreeSet<(Kind, &str)> = references
        .filter(|it| matches!(it.kind, Kind::Object | Kind::BatchInput | Kind::Replayed))
        .map(|it| (it.kind, it.name.as_str()))
        .collect();
    if named.len() > MAX_OBJECTS {
        return Err(rejected("body", format!("a request may name {MAX_OBJECTS} stored objects")));
    }
    let rights = objects.rights(named.iter().map(|(_, id)| *id)).await?;
    for (&(kind, id), right) in named.iter().zip(rights) {
        if !(right.can_read() || (kind == Kind::Replayed && right == Right::Unknown)) {
            return Err(LlmError::NoObject(excerpt(id)));
        } else if kind == Kind::BatchInput
            && right == Right::Own
            && !objects.is_checked_batch(id).await?
        {
            return Err(rejected(
                "input_file_id",
                "a batch's file must be uploaded whole, with the purpose `batch`, so that the gateway can check its requests",
            ));
        }
    }
    Ok(named.into_iter().map(|(_, id)| id.into()).collect())
}
