//! Lists of models, which show a caller only those that it may use.

use bytes::Bytes;
use futures_util::future::join_all;
use greenroom_llm_format::{ApiFormat, Unreadable, models};
use greenroom_net::CallError;
use greenroom_protocol::Json;
use greenroom_telemetry::excerpt;
use serde_json::{Value, json};

use crate::attempt::{self, Answer, Received};
use crate::error::LlmError;
use crate::pager::Pager;
use crate::plan::Plan;
use crate::request::LlmRequest;
use crate::usage::ModelCall;

pub async fn serve(
    visit: &LlmRequest,
    id: Option<&str>,
    bill: &mut ModelCall,
) -> Result<Answer, LlmError> {
    bill.charge(false).await?;
    let providers = visit
        .endpoint
        .provider
        .as_ref()
        .map_or(&visit.registry.providers[..], std::slice::from_ref);
    join_all(providers.iter().map(|provider| provider.discovered())).await;
    let Some(provider) = &visit.endpoint.provider else {
        return merged(visit, id).map(|list| Answer::Made(Json::of(&list)));
    };

    let usable = |model: &str| {
        provider.lists(model) != Some(false) && visit.target(provider, model).is_some()
    };
    match id {
        Some(id) if !usable(id) => return Err(LlmError::NoModel(excerpt(id))),
        None if !visit.may_use(provider) => return Err(LlmError::Closed),
        _ => bill.name(Some(&provider.spec.name), None, false),
    }
    let plan = || Plan::verbatim(visit, provider, Bytes::new());
    if id.is_some() {
        return attempt::with_retries(visit, plan(), None, bill).await;
    }
    let format = provider.spec.format;
    let garbled = |why: Unreadable| provider.blame(CallError::Garbled(why.0));
    let (mut pages, mut pager) = (Vec::new(), Pager::new(format, plan().query));
    while let Some(query) = pager.query() {
        let asked = Plan { query: query.into(), ..plan() };
        let Answer::Relayed(Received::Whole(body), _) =
            attempt::with_retries(visit, asked, None, bill).await?
        else {
            return Err(garbled(Unreadable("it is not JSON")));
        };
        pages.push(pager.read(body).map_err(|cause| provider.blame(cause))?.body);
    }
    models::retain(format, &pages, usable).map(Answer::Made).map_err(garbled)
}

fn merged(visit: &LlmRequest, id: Option<&str>) -> Result<Value, LlmError> {
    let own = visit.registry.providers.iter().flat_map(|provider| {
        let usable =
            provider.models().into_iter().filter_map(|model| visit.target(provider, &model));
        usable.map(|target| (target.name.to_string(), provider.spec.name.as_str()))
    });
    let aliases = &visit.registry.settings.aliases;
    let aliases = aliases.iter().filter(|(_, targets)| !visit.alias_targets(targets).is_empty());
    let mut all: Vec<(String, &str)> =
        own.chain(aliases.map(|(alias, _)| (alias.clone(), "greenroom"))).collect();
    all.sort();
    let anthropic = visit.endpoint.format == ApiFormat::Anthropic;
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
