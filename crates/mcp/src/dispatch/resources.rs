//! Reads resources, and subscribes to them.

use std::sync::Arc;

use bytestring::ByteString;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use greenroom_actors::{Event, Request, Sink};
use greenroom_protocol::{Json, Object, era, uri};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::params::required;
use super::resource_links;
use super::upstream::{self, upstream_error};
use crate::context::{CallTrace, RequestContext};
use crate::error::{CallResult, McpError};
use crate::inbox::Inbox;

/// One user may have a tenth of the subscriptions that a server takes.
const MAX_SUBSCRIPTIONS_PER_USER: usize = 1000;

/// Serves `resources/read`.
pub async fn read(
    context: &RequestContext,
    trace: &CallTrace,
    mut request: Request,
    inbox: &Inbox,
) -> CallResult {
    let asked = required(&request.params, "uri")?;
    let (servers, own) = resource_links::locate(context, &asked).await?;
    let servers = context.asking_server.map_or(servers, |asker| vec![asker]);
    request.params.set("uri", Json::of(&own));
    if let [server] = servers[..] {
        let as_asked = |result| {
            uri::relink(&result, &mut |found| (*found == own).then(|| asked.to_string()))
                .unwrap_or(result)
        };
        let outcome = upstream::forward(context, trace, server, &request, inbox).await?;
        return Ok(if asked == own { outcome } else { outcome.map(as_asked) });
    }
    // No server is known to have it. Reading changes nothing, so each that might have it is asked.
    // Input responses are left out, since they are for one server and nothing says which.
    request.params.take("inputResponses");
    request.params.take("requestState");
    let mut reads: FuturesUnordered<_> = servers
        .iter()
        .map(|server| upstream::forward(context, trace, *server, &request, inbox))
        .collect();
    while let Some(answer) = reads.next().await {
        if matches!(answer, Ok(Ok(_))) {
            return answer;
        }
    }
    Err(McpError::NoResource(asked.into()))
}

/// Subscribes to a resource, and gives `updated` the params of each update until the guard is
/// dropped or the caller's access ends. The inner error is the server's own.
pub async fn subscribe(
    context: &RequestContext,
    trace: &CallTrace,
    asked: &ByteString,
    updated: impl Fn(Object) + Send + Sync + 'static,
) -> Result<Result<DropGuard, Json>, McpError> {
    let (servers, own) = resource_links::locate(context, asked).await?;
    let [server] = servers[..] else { return Err(McpError::NoResource(asked.to_string())) };
    let backend = &context.route().servers[server].backend;
    upstream::check_reachable(context, backend).await?;
    let (name, qualified) = (backend.name().clone(), *asked != own);
    let subscribed = &context.http.service.clients.subscribed;
    let permit = subscribed
        .try_acquire((context.caller.principal.clone(), name.clone()), MAX_SUBSCRIPTIONS_PER_USER)
        .ok_or(McpError::Overloaded("a user may have at most 1000 subscriptions on a server"))?;
    let sink: Sink = Arc::new(move |event| {
        // The sink lives until the server has been told of the end.
        let _held = &permit;
        let Event::Notification { method, mut params } = event else { return };
        if let (true, Some(changed)) = (qualified, params.string("uri")) {
            params.set("uri", Json::of(&uri::qualify(&name, &changed)));
        }
        if let Some(mut meta) = params.take(era::META).and_then(|meta| meta.object()) {
            meta.take(era::SUBSCRIPTION_ID);
            params = params.with_some(era::META, (!meta.is_empty()).then(|| meta.to_json()));
        }
        if method == "notifications/resources/updated" {
            updated(params);
        }
    });

    let end = CancellationToken::new();
    let guard = end.clone().drop_guard();
    let (watched, denied) = (end.clone(), context.until_denied(server));
    actix::spawn(async move {
        watched.run_until_cancelled(denied).await;
        watched.cancel();
    });
    trace.server.set(Some(server));
    upstream::record_sent(context, trace, backend);
    let outcome = backend.subscribe(context.caller.clone(), own[..].into(), sink, end).await;
    Ok(outcome.map_err(upstream_error(backend))?.map(|_| guard))
}
