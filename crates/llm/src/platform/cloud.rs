//! Takes the steps of a request that are the same on every cloud.

use std::collections::BTreeSet;

use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderMap, HeaderName};
use greenroom_llm_format::{Api, Fault};
use greenroom_net::CallError;
use greenroom_protocol::{Json, Object};

use super::error::{Refusal, SendError, invalid};
use super::incoming::Incoming;
use super::omissions::OmissionCache;
use super::outgoing::{Outgoing, Route, with_queries};
use super::transport::Transport;
use crate::pager::MAX_LIST_BYTES;
use crate::wire;

const MAX_PAGES: usize = 50;
const REQUEST_IDS: [&str; 2] = ["x-amzn-requestid", "apim-request-id"];

/// The things in which one cloud differs from its vendors' own services.
pub trait Cloud {
    /// Sends a request in the cloud's own form, once.
    async fn send(
        &self,
        transport: &Transport,
        request: Outgoing<'_>,
    ) -> Result<Incoming, SendError>;

    /// Says whose fault an error is, and gives it the shape of the request's API.
    fn interpret(&self, refusal: &mut Refusal, api: Option<Api>);

    /// Returns the ids of the models that can be called.
    async fn list_models(
        &self,
        transport: &Transport,
        key: usize,
    ) -> Result<BTreeSet<String>, SendError>;
}

/// Sends a request to a cloud.
pub async fn send(
    cloud: &impl Cloud,
    transport: &Transport,
    omissions: &OmissionCache,
    request: Outgoing<'_>,
) -> Result<Incoming, SendError> {
    let route = request.route;
    let outcome = match route.api() {
        Some(api) => send_without_refused(cloud, transport, omissions, api, request).await,
        None => cloud.send(transport, request).await,
    };
    match outcome {
        Ok(mut incoming) => {
            copy_request_id(incoming.headers_mut());
            Ok(incoming)
        }
        Err(SendError::Refused(mut refusal)) => {
            copy_request_id(&mut refusal.headers);
            cloud.interpret(&mut refusal, route.api());
            match route {
                Route::CountTokens(_) if cannot_count(&refusal) => Err(SendError::NoRoute),
                _ => Err(SendError::Refused(refusal)),
            }
        }
        Err(error) => Err(error),
    }
}

/// Sends a request until the cloud refuses nothing that can be left out. A refusal is not billed.
async fn send_without_refused(
    cloud: &impl Cloud,
    transport: &Transport,
    cache: &OmissionCache,
    api: Api,
    request: Outgoing<'_>,
) -> Result<Incoming, SendError> {
    let mut omissions = cache.of(api, &request);
    let whole = body_json(&request)?;
    loop {
        let mut attempt = request.clone();
        let (body, dropped) = omissions.apply(&whole, &mut attempt.headers);
        attempt.body = body.clone().into_bytes();
        match cloud.send(transport, attempt).await {
            Ok(mut incoming) => {
                omissions.confirm();
                incoming.dropped = dropped;
                return Ok(incoming);
            }
            Err(SendError::Refused(refusal))
                if refusal.status == StatusCode::BAD_REQUEST
                    && omissions.learn(&body, &refusal.message()) => {}
            Err(error) => return Err(error),
        }
    }
}

/// Whether a refusal says that counting is not on offer: for this model, in this region, or with
/// the gateway's permissions.
fn cannot_count(refusal: &Refusal) -> bool {
    matches!(refusal.fault, Some(Fault::Model | Fault::Route))
        || matches!(refusal.status, StatusCode::FORBIDDEN | StatusCode::NOT_FOUND)
        || (refusal.status == StatusCode::BAD_REQUEST && refusal.message().contains("support"))
}

/// Gives the cloud's id of a request the names under which the vendors' SDKs look for it.
fn copy_request_id(headers: &mut HeaderMap) {
    if let Some(id) = REQUEST_IDS.iter().find_map(|name| headers.get(*name)).cloned() {
        for name in ["request-id", "x-request-id"].map(HeaderName::from_static) {
            if !headers.contains_key(&name) {
                headers.insert(name, id.clone());
            }
        }
    }
}

/// Returns a request's body, which must be a JSON object.
pub fn body_json(request: &Outgoing) -> Result<Json, SendError> {
    let json = wire::parse_json(request.body.clone()).ok().filter(Json::is_object);
    json.ok_or_else(|| invalid("body", "must be a JSON object"))
}

/// Returns the members of a request's body.
pub fn members(request: &Outgoing) -> Result<Object, SendError> {
    body_json(request)?.object().ok_or_else(|| invalid("body", "must have keys that are text"))
}

/// Returns the objects in the array `list`, from all the pages at a location. A page names the next
/// in `cursor.0`, which goes back as the parameter `cursor.1`.
pub async fn list_all(
    transport: &Transport,
    key: usize,
    location: &str,
    list: &str,
    cursor: (&str, &str),
) -> Result<Vec<Object>, SendError> {
    let (mut items, mut query, mut bytes) = (Vec::new(), String::new(), 0);
    for _ in 0..MAX_PAGES {
        let page = transport.get(key, with_queries(location.into(), [query.as_str()])).await?;
        bytes += page.len();
        if bytes > MAX_LIST_BYTES {
            return Err(CallError::TooLarge(MAX_LIST_BYTES).into());
        }
        let page = wire::parse_json(page)?.object();
        let page = page.ok_or(CallError::InvalidResponse("the reply is not a list of models"))?;
        let listed = page.get(list).and_then(Json::items).unwrap_or_default();
        items.extend(listed.iter().filter_map(Json::object));
        let next = page.string(cursor.0).filter(|it| !it.is_empty());
        let next = next.map(|it| format!("{}={}", cursor.1, greenroom_protocol::uri::segment(&it)));
        match next.filter(|next| *next != query) {
            Some(next) => query = next,
            None => break,
        }
    }
    Ok(items)
}
