//! Reads and filters providers' lists of models.

use greenroom_protocol::{Json, Object};

use super::members::Lenient;
use super::{ApiFormat, InvalidResponse};

/// The query parameter, and its value, that ask for the next page.
pub type NextPage = (&'static str, String);

const NO_LIST: InvalidResponse = InvalidResponse("the reply is not a list of models");

/// Returns the bare ids on one page, and how to ask for the next page if there is one.
pub fn page(
    format: ApiFormat,
    body: &Json,
) -> Result<(Vec<String>, Option<NextPage>), InvalidResponse> {
    let (page, models) = read(format, body)?;
    let next = match format {
        ApiFormat::Gemini => Some(("pageToken", page.text("nextPageToken").to_string())),
        _ if !page.is_true("has_more") => None,
        ApiFormat::Anthropic => Some(("after_id", page.text("last_id").to_string())),
        ApiFormat::OpenAi => Some(("after", page.text("last_id").to_string())),
    };
    let ids = models.into_iter().map(|(id, _)| id).collect();
    Ok((ids, next.filter(|(_, cursor)| !cursor.is_empty())))
}

/// Merges pages into one list of the models whose bare id passes `keep`. Filtering page by page would
/// leave empty pages, at which some SDKs stop and others fail.
pub fn retain(
    format: ApiFormat,
    pages: &[Json],
    keep: impl Fn(&str) -> bool,
) -> Result<Json, InvalidResponse> {
    let (mut page, mut models) = (Object::default(), Vec::new());
    for body in pages {
        let listed;
        (page, listed) = read(format, body)?;
        models.extend(listed.into_iter().filter(|(id, _)| keep(id)));
    }
    page.set(list_key(format), Json::array(models.iter().map(|(_, model)| model)));
    if page.get("first_id").is_some() {
        page.set("first_id", Json::of(&models.first().map(|(id, _)| id)));
    }
    // With nothing kept, only the provider's own cursor leads to the next page.
    if page.get("last_id").is_some() && !(models.is_empty() && page.is_true("has_more")) {
        page.set("last_id", Json::of(&models.last().map(|(id, _)| id)));
    }
    Ok(page.to_json())
}

fn list_key(format: ApiFormat) -> &'static str {
    if format == ApiFormat::Gemini { "models" } else { "data" }
}

fn read(format: ApiFormat, body: &Json) -> Result<(Object, Vec<(String, Json)>), InvalidResponse> {
    let page = body.object().ok_or(NO_LIST)?;
    let models = match page.get(list_key(format)) {
        // Gemini leaves an empty list out, and Ollama makes it null.
        None if format == ApiFormat::Gemini && page.get("error").is_none() => Vec::new(),
        Some(list) if list.is_null() => Vec::new(),
        list => list.and_then(Json::items).ok_or(NO_LIST)?,
    };
    let bare_id = |model: &Json| match format {
        ApiFormat::Gemini => {
            Some(model.object()?.string("name")?.trim_start_matches("models/").to_owned())
        }
        ApiFormat::OpenAi | ApiFormat::Anthropic => Some(model.object()?.string("id")?.to_string()),
    };
    Ok((page, models.into_iter().filter_map(|model| Some((bare_id(&model)?, model))).collect()))
}
