//! Lists a collection of stored objects, showing a caller only those that they may use.
//!
//! SDKs stop at an empty page, so the provider's pages are followed until one has something to show.

use greenroom_llm_format::ApiFormat;
use greenroom_llm_format::stored::{self, ObjectPath};
use greenroom_net::CallError;
use greenroom_protocol::{Json, Object};
use greenroom_telemetry::excerpt;
use url::form_urlencoded::{Serializer, parse};

use crate::error::LlmError;
use crate::objects::{ObjectAccess, OwnerRecorder, StoredObjects};
use crate::request::LlmRequest;
use crate::upstream::{self, ProviderResponse};
use crate::upstream_request::UpstreamRequest;

const MAX_PAGES: usize = 100;
/// Every vendor gives pages of this size.
const PAGE_SIZE: usize = 100;

/// Answers a GET of a collection. `recorder` takes the files that the caller's jobs have written.
pub async fn serve(
    request: &LlmRequest,
    mut outbound: UpstreamRequest,
    location: &ObjectPath,
    objects: &StoredObjects,
    mut recorder: OwnerRecorder,
) -> Result<ProviderResponse, LlmError> {
    let format = outbound.provider.spec.format;
    let mut backwards = false;
    for (name, cursor) in parse(outbound.query.as_bytes()) {
        backwards |= name.starts_with("before");
        let is_id = matches!(&*name, "after" | "before" | "after_id" | "before_id");
        if is_id && objects.access(&cursor).await?.0 == ObjectAccess::Foreign {
            return Err(LlmError::NoObject(excerpt(&cursor)));
        }
    }
    // The size of the first page is the one that the client asked for.
    let mut first_size = None;
    for _ in 0..MAX_PAGES {
        let response = upstream::send(request, &outbound).await?;
        let status = response.status;
        let answer = upstream::read_json(request, &outbound.provider, response).await?;
        let page = Page::new(format, location.collection, &answer);
        let access_to_each =
            objects.access_to_each(page.entries.iter().map(|(id, _)| id.as_str())).await?;
        let mut shown = Vec::new();
        for (entry, (access, _)) in page.entries.iter().zip(access_to_each) {
            if access == ObjectAccess::Own && location.is_job() {
                recorder.record(&entry.1).await?;
            }
            shown.extend(access.can_read().then_some(entry));
        }
        let size = *first_size.get_or_insert(page.entries.len().max(1));
        match page.next_query(&outbound.query, backwards) {
            Some(query) if shown.is_empty() && query != outbound.query => outbound.query = query,
            _ => return Ok(ProviderResponse::Ready(status, page.showing(&shown, size, backwards))),
        }
    }
    Err(outbound
        .provider
        .upstream_error(CallError::InvalidResponse("its list has too many pages to search")))
}

struct Page {
    format: ApiFormat,
    /// The page's members, or None if the page is a bare array.
    members: Option<Object>,
    /// The key of the array, which in Gemini's API differs with the collection.
    list_key: String,
    entries: Vec<(String, Json)>,
}

impl Page {
    fn new(format: ApiFormat, collection: &str, answer: &Json) -> Self {
        let members = answer.object();
        let mut lists = members.iter().flat_map(Object::iter).filter_map(|(key, value)| {
            Some((key.to_string(), value.items().filter(|items| !items.is_empty())?))
        });
        let (list_key, items) =
            lists.next().unwrap_or_else(|| (String::new(), answer.items().unwrap_or_default()));
        drop(lists);
        let entry = |item: Json| {
            let members = item.object().unwrap_or_default();
            let name = members.string("id").or(members.string("name")).or(item.string());
            (stored::object_id(format, collection, &name.unwrap_or_default()), item)
        };
        Self { format, members, list_key, entries: items.into_iter().map(entry).collect() }
    }

    /// Returns the parameter and the value that ask for the next page, if the provider pages by a
    /// token.
    fn token(&self) -> Option<(&'static str, String)> {
        let names = [
            ("nextPageToken", "pageToken"),
            ("next_page_token", "page_token"),
            ("next_page", "page"),
        ];
        names.into_iter().find_map(|(key, parameter)| {
            let token = self.members.as_ref()?.string(key).filter(|token| !token.is_empty())?;
            Some((parameter, token.into()))
        })
    }

    fn next_query(&self, query: &str, backwards: bool) -> Option<String> {
        let changes = match self.token() {
            Some(token) => vec![token],
            None if self.members.as_ref()?.get("has_more") == Some(&Json::TRUE) => {
                let (id, _) = if backwards { self.entries.first() } else { self.entries.last() }?;
                let cursor = match (self.format == ApiFormat::Anthropic, backwards) {
                    (true, true) => "before_id",
                    (true, false) => "after_id",
                    (false, true) => "before",
                    (false, false) => "after",
                };
                let size = self.entries.len().max(PAGE_SIZE);
                vec![(cursor, id.clone()), ("limit", size.to_string())]
            }
            None => return None,
        };
        let kept =
            parse(query.as_bytes()).filter(|(name, _)| changes.iter().all(|(it, _)| name != it));
        Some(Serializer::new(String::new()).extend_pairs(kept).extend_pairs(&changes).finish())
    }

    /// Returns the page with only these entries, and no other object's id in its cursors.
    fn showing(&self, shown: &[&(String, Json)], size: usize, backwards: bool) -> Json {
        let is_cut = shown.len() > size && self.token().is_none();
        let shown = match (is_cut, backwards) {
            (false, _) => shown,
            (true, false) => &shown[..size],
            (true, true) => &shown[shown.len() - size..],
        };
        let list = Json::array(shown.iter().map(|(_, entry)| entry));
        let Some(members) = &self.members else { return list };
        let id = |entry: Option<&&(String, Json)>| Json::of(&entry.map(|(id, _)| id));
        let replaced = members.iter().map(|(key, value)| {
            let value = match &**key {
                key if key == self.list_key => list.clone(),
                "first_id" => id(shown.first()),
                "last_id" => id(shown.last()),
                "has_more" if is_cut || shown.is_empty() => Json::of(&is_cut),
                _ if value.text().starts_with('[') => Json::literal("[]"),
                _ => value.clone(),
            };
            (key.clone(), value)
        });
        replaced.collect::<Object>().to_json()
    }
}
