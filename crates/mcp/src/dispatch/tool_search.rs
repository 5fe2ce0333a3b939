//! Runs `search_tools`.

use std::sync::Arc;

use greenroom_actors::Request;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object};
use serde::Deserialize;
use serde_json::Value;

use super::params::parse_arguments;
use super::results::text_content;
use crate::builtin::search::{DEFAULT_LIMIT, MAX_LIMIT, MAX_QUERY};
use crate::context::RequestContext;
use crate::route::CatalogView;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    query: String,
    limit: Option<Value>,
}

/// Reads a search's limit. Models also write 3 as 3.0, and as "3".
fn read_limit(given: &Value) -> Option<usize> {
    let number = given.as_f64().or_else(|| given.as_str()?.trim().parse().ok())?;
    (1..=MAX_LIMIT).find(|limit| *limit as f64 == number)
}

/// Returns the definitions of the tools that best fit the query. The error is for the model.
pub async fn call(context: &RequestContext, request: &Request) -> Result<Json, String> {
    let Arguments { query, limit } = parse_arguments(request)?;
    let query = query.trim();
    if !(1..=MAX_QUERY).contains(&query.chars().count()) {
        return Err(format!("`query` must have from 1 to {MAX_QUERY} characters"));
    }
    let limit = limit.as_ref().map_or(Some(DEFAULT_LIMIT), read_limit);
    let limit =
        limit.ok_or_else(|| format!("`limit` must be a whole number from 1 to {MAX_LIMIT}"))?;
    context.settled_view().await;
    let (route, view) = (context.route(), indexed_view(context).await);
    let names = view.index(route).search(&context.http.service.embeddings, query, limit).await;
    let definitions = names.into_iter().filter_map(|name| {
        let Some(listed) = view.table(route, Kind::Tools).get(name) else {
            let ours = route.builtins(Kind::Tools).iter().find(|tool| tool.name() == *name);
            return ours.map(|tool| tool.definition());
        };
        Some(view.definition(route, Kind::Tools, context.era, name, listed))
    });
    let definitions: Vec<Json> = definitions.collect();
    let found = Object::default().with("tools", Json::array(&definitions)).to_json().compact();
    let content = Json::of(&[text_content(found.text().into())]);
    Ok(Object::default().with("content", content).with("structuredContent", found).to_json())
}

/// Returns the caller's view with its index built. That takes too long for a thread that serves
/// calls, so another does it.
pub async fn indexed_view(context: &RequestContext) -> Arc<CatalogView> {
    let view = context.recalled_view();
    if !view.is_indexed() {
        let (view, route) = (view.clone(), context.http.route.clone());
        let _ = tokio::task::spawn_blocking(move || _ = view.index(&route)).await;
    }
    view
}
