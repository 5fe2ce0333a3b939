//! Serves a path that a provider's `paths` opens. Such a call is not metered, and is never repeated.

use actix_web::http::{Method, StatusCode};
use actix_web::web::Payload;
use bytes::Bytes;
use greenroom_access::web::read_body;
use greenroom_llm_format::ApiFormat;
use greenroom_llm_format::stored::Location;
use greenroom_protocol::{sse, uri};
use greenroom_telemetry::excerpt;
use percent_encoding::percent_decode_str;

use crate::attempt::{self, Answer, Received};
use crate::error::{LlmError, rejected};
use crate::inference::MAX_JSON_BYTES;
use crate::objects::{Objects, Recorder, Right};
use crate::owners::Retention;
use crate::plan::Plan;
use crate::request::LlmRequest;
use crate::screen::{self, screen};
use crate::usage::ModelCall;
use crate::{object_list, provider};

/// Bodies of these types hold no parameters.
const MEDIA_TYPES: [&str; 6] = [
    "audio/",
    "image/",
    "video/",
    "application/octet-stream",
    "application/pdf",
    "application/sdp",
];

/// Checks the request against the caller's rules, forwards it, and records what it made or deleted.
pub async fn serve(
    visit: &LlmRequest,
    payload: Payload,
    bill: &mut ModelCall,
) -> Result<Answer, LlmError> {
    let provider = visit.endpoint.provider.as_ref();
    let provider = provider.filter(|provider| visit.may_use(provider)).ok_or(LlmError::Closed)?;
    let body = read_body(
        visit.services.accounting.admission,
        visit.http.headers(),
        payload,
        MAX_JSON_BYTES,
    )
    .await?;
    bill.name(Some(&provider.spec.name), None, false);
    bill.charge(false).await?;

    let (method, format) = (visit.http.method(), provider.spec.format);
    let mut plan =
        Plan { version: visit.endpoint.version, ..Plan::verbatim(visit, provider, body) };
    classify_body(visit, &mut plan)?;
    refuse_method_override(&plan.query)?;
    resolve_model_in_path(visit, &mut plan).await?;
    let objects = Objects::new(&visit.services.records, &visit.identity.principal, provider);
    let location = Location::of(format, &plan.path, method == Method::POST);
    let right = match &location {
        Some(Location { id: Some(id), below, .. }) => {
            Some(check_object(&objects, id, method.is_safe() || below == "search").await?)
        }
        Some(_) if method == Method::GET => None,
        Some(_) if method != Method::POST => return Err(LlmError::Closed),
        _ => None,
    };
    let screened = screen(visit, &mut plan, None, &objects).await?;
    let mut recorder = Recorder::new(objects.clone(), screened.ids);
    recorder.is_checked_batch = screened.is_batch;
    let Some(location) = location else {
        // Gemini's batches and videos are made by a method of their model.
        let creates = format == ApiFormat::Gemini && method == Method::POST;
        recorder.answer = Some(Retention::UntilDeleted);
        return forward(visit, plan, creates.then_some(recorder)).await;
    };

    recorder.collection = location.collection;
    if method == Method::GET && location.id.is_none() {
        return object_list::serve(visit, plan, &location, &objects, recorder).await;
    }
    let below = location.below.as_str();
    let creates = method == Method::POST
        && (location.id.is_none() || matches!(below, "complete" | "remix" | "fork"));
    let expires = location.expires() && below != "complete";
    recorder.answer =
        creates.then_some(if expires { Retention::Expiring } else { Retention::UntilDeleted });
    let is_own = right == Some(Right::Own);
    let shows_outputs = is_own && location.is_job() && matches!(below, "" | "cancel" | "results");
    let answer = forward(visit, plan, (creates || shows_outputs).then_some(recorder)).await?;
    if let Some(id) = location.id.filter(|_| is_own && method == Method::DELETE && below.is_empty())
        && let Err(error) = objects.forget(&id).await
    {
        tracing::warn!(provider = provider.spec.name, "cannot forget a deleted object: {error}");
    }
    Ok(answer)
}

async fn check_object(objects: &Objects, id: &str, only_reads: bool) -> Result<Right, LlmError> {
    match objects.right(id).await? {
        Right::Unknown | Right::Foreign => Err(LlmError::NoObject(excerpt(id))),
        Right::Read if !only_reads => Err(LlmError::ReadOnly(excerpt(id))),
        right @ (Right::Own | Right::Manage | Right::Read) => Ok(right),
    }
}

async fn forward(
    visit: &LlmRequest,
    mut plan: Plan,
    recorder: Option<Recorder>,
) -> Result<Answer, LlmError> {
    let response = attempt::once(visit, &plan).await?;
    let media_type = super::media_type(response.headers());
    let has_lines = media_type.starts_with(sse::MEDIA_TYPE) || plan.path.ends_with("/results");
    let has_body = response.status() != StatusCode::NO_CONTENT;
    match recorder {
        Some(mut recorder) if !has_lines && has_body && media_type.contains("json") => {
            let status = response.status();
            let answer = attempt::read_json(&plan.provider, response).await?;
            recorder.record(&answer).await?;
            Ok(Answer::Read(status, answer))
        }
        recorder => {
            plan.recorder = recorder.filter(|_| has_lines).map(Box::new);
            Ok(Answer::Relayed(Received::Opaque(Box::new(response)), plan))
        }
    }
}

/// Refuses a body in which the provider could find parameters that the gateway cannot read.
fn classify_body(visit: &LlmRequest, plan: &mut Plan) -> Result<(), LlmError> {
    let media_type = super::media_type(visit.http.headers());
    let is_upload = plan.provider.spec.format == ApiFormat::Gemini
        && plan.path.starts_with("upload/")
        && plan.query.split('&').any(|pair| pair.starts_with("uploadType="));
    if plan.body.is_empty() || screen::is_form(media_type) || is_upload {
        return Ok(());
    }
    let unmarked = plan.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&plan.body);
    if let Ok(json) = provider::json(Bytes::slice_ref(&plan.body, unmarked)) {
        (plan.body, plan.is_json) = (json.into_bytes(), true);
        return Ok(());
    }
    // Some parsers take JSON in UTF-16, or with more after it, under any label.
    let first = plan.body.iter().find(|byte| byte.is_ascii_graphic());
    let is_media = MEDIA_TYPES.iter().any(|it| media_type.starts_with(it));
    if is_media && !matches!(first, Some(b'{' | b'[')) {
        return Ok(());
    }
    Err(rejected("body", "the body must be JSON, multipart/form-data or media"))
}

/// With one of these parameters a provider would act on another method than the one that was checked.
fn refuse_method_override(query: &str) -> Result<(), LlmError> {
    let overrides = |name: &str| name == "_method" || (name.starts_with('$') && name != "$alt");
    match url::form_urlencoded::parse(query.as_bytes()).find(|(name, _)| overrides(name)) {
        Some((name, _)) => Err(rejected(
            &name,
            format!("the query parameter `{name}` cannot be used through the gateway"),
        )),
        None => Ok(()),
    }
}

/// Checks the model in a path such as `models/NAME:batchGenerateContent` or Azure's `deployments/NAME`.
async fn resolve_model_in_path(visit: &LlmRequest, plan: &mut Plan) -> Result<(), LlmError> {
    let format = plan.provider.spec.format;
    let decode = |segment| percent_decode_str(segment).decode_utf8_lossy();
    let leads_to_model = |segment| match &*decode(segment).to_ascii_lowercase() {
        "models" => format == ApiFormat::Gemini || !visit.http.method().is_safe(),
        "deployments" | "engines" => format == ApiFormat::OpenAi,
        _ => false,
    };
    let segments: Vec<&str> = plan.path.split('/').collect();
    let found = segments.iter().position(|segment| leads_to_model(*segment));
    let Some(at) = found.map(|at| at + 1).filter(|at| *at < segments.len()) else { return Ok(()) };
    let segment = decode(segments[at]);
    let verb = segment.rfind(':').filter(|_| format == ApiFormat::Gemini);
    let (asked, verb) = segment.split_at(verb.unwrap_or(segment.len()));
    let target = visit.resolve_at(&plan.provider, asked).await?;
    if target.model() != asked {
        let renamed = format!("{}{verb}", uri::segment(target.model()));
        plan.path = [&segments[..at], &[renamed.as_str()], &segments[at + 1..]].concat().join("/");
    }
    Ok(())
}
