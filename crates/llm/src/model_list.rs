//! Lists models, showing a caller only those that they may use.

use bytes::Bytes;
use futures_util::future::join_all;
use greenroom_llm_format::{ApiFormat, InvalidResponse, models};
use greenroom_net::CallError;
use greenroom_protocol::Json;
use greenroom_telemetry::excerpt;
use serde_json::{Value, json};

use crate::call::ModelCall;
use crate::error::LlmError;
use crate::pager::Pager;
use crate::request::LlmRequest;
use crate::upstream::{self, ProviderResponse, UpstreamBody};
use crate::upstream_request::UpstreamRequest;

/// Answers with the list of models, or with the entry of the model `id`.
pub async fn serve(
    request: &LlmRequest,
    id: Option<&str>,
    call: &mut ModelCall,
) -> Result<ProviderResponse, LlmError> {
    call.charge(false).await?;
    let providers = request
        .endpoint
        .provider
        .as_ref()
        .map_or(&request.registry.providers[..], std::slice::from_ref);
    join_all(providers.iter().map(|provider| provider.wait_for_discovery())).await;
    let Some(provider) = &request.endpoint.provider else {
        return merged(request, id).map(|list| ProviderResponse::Local(Json::of(&list)));
    };

    let usable = |model: &str| {
        provider.lists(model) != Some(false) && request.target(provider, model).is_some()
    };
    match id {
        Some(id) if !usable(id) => return Err(LlmError::NoModel(excerpt(id))),
        None if !request.may_use(provider) => return Err(LlmError::PathNotForwarded),
        _ => call.set_names(Some(&provider.spec.name), None),
    }
    let outbound = || UpstreamRequest::verbatim(request, provider, Bytes::new());
    if id.is_some() {
        return upstream::send_with_retries(request, outbound(), None, call).await;
    }
    let format = provider.spec.format;
    let garbled = |why: InvalidResponse| provider.upstream_error(CallError::InvalidResponse(why.0));
    let (mut pages, mut pager) = (Vec::new(), Pager::new(format, outbound().query));
    while let Some(query) = pager.query() {
        let page_request = UpstreamRequest { query: query.into(), ..outbound() };
        let ProviderResponse::Relayed(UpstreamBody::Whole(body), _) =
            upstream::send_with_retries(request, page_request, None, call).await?
        else {
            return Err(garbled(InvalidResponse("it is not JSON")));
        };
        pages.push(pager.read(body).map_err(|cause| provider.upstream_error(cause))?.body);
    }
    models::retain(format, &pages, usable).map(ProviderResponse::Local).map_err(garbled)
}

fn merged(request: &LlmRequest, id: Option<&str>) -> Result<Value, LlmError> {
    let own = request.registry.providers.iter().flat_map(|provider| {
        let usable =
            provider.models().into_iter().filter_map(|model| request.target(provider, &model));
        usable.map(|target| (target.name.to_string(), provider.spec.name.as_str()))
    });
    let aliases = &request.registry.settings.aliases;
    let aliases = aliases.iter().filter(|(_, targets)| !request.alias_targets(targets).is_empty());
    let mut all: Vec<(String, &str)> =
        own.chain(aliases.map(|(alias, _)| (alias.clone(), "greenroom"))).collect();
    all.sort();
    let anthropic = request.endpoint.format == ApiFormat::Anthropic;
    let entry = |(id, owner): &(String, &str)| match anthropic {
        true => {
            json!({"type": "model", "id": id, "display_name": id, "created_at": "1970-01-01T00:00:00Z"})
        }
        false => json!({"id": id, "object": "model", "created": 0, "owned_by": owner}),
    };
    if let Some(id) = id {
        return all
            .iter()
            .find(|(each, _)| each == id)
            .map(entry)
            .ok_or_else(|| LlmError::NoModel(excerpt(id)));
    }
    let data: Vec<Value> = all.iter().map(entry).collect();
    let [first, last] = [all.first(), all.last()].map(|end| end.map(|(id, _)| id));
    Ok(match anthropic {
        true => json!({"data": data, "has_more": false, "first_id": first, "last_id": last}),
        false => json!({"object": "list", "data": data}),
    })
}
