//! Finds the server of a resource, and keeps the links in results leading to the server that gave
//! them.

use bytestring::ByteString;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, uri};

use crate::context::RequestContext;
use crate::error::McpError;
use crate::route::CatalogView;
use crate::session::SessionEvent;

/// Returns the servers that may have a resource, and the URI that they know it by.
pub async fn locate(
    context: &RequestContext,
    asked: &ByteString,
) -> Result<(Vec<usize>, ByteString), McpError> {
    let route = context.route();
    if !route.is_merged() {
        return Ok((vec![0], asked.clone()));
    }
    if let Some((server, own)) = uri::unqualify(asked) {
        let server =
            route.position(&server).ok_or_else(|| McpError::NoResource(asked.to_string()))?;
        return Ok((vec![server], asked.slice_ref(own)));
    }
    let mut view = context.view();
    let mut owners = find_owners(context, &view, asked);
    if owners.is_empty() {
        view = context.settled_view().await;
        owners = find_owners(context, &view, asked);
    }
    if owners.len() > 1 {
        let forms: Vec<String> = owners
            .iter()
            .map(|server| uri::qualify(&route.servers[*server].spec.name, asked))
            .collect();
        return Err(McpError::InvalidParams(format!(
            "several servers offer {asked}; use one of {}",
            forms.join(", ")
        )));
    }
    if owners.is_empty() {
        let has_resources = |server: &usize| {
            view.catalogs[*server]
                .as_ref()
                .and_then(|it| it.server_info.as_ref())
                .is_some_and(|info| info.offers(Kind::Resources))
        };
        owners = (0..route.servers.len()).filter(has_resources).collect();
        // A guess is no reason to start every lazy server.
        if owners.len() > 1 {
            owners.retain(|server| route.servers[*server].backend.is_running());
        }
    }
    Ok((owners, asked.clone()))
}

/// Returns the servers that list a URI, or else the one that gave this caller the link, or else
/// those whose template fits best.
fn find_owners(context: &RequestContext, view: &CatalogView, asked: &str) -> Vec<usize> {
    let listing = view.servers_offering(context.route(), asked);
    if let (0 | 2.., Some(server)) = (listing.len(), linking_server(context, asked)) {
        return vec![server];
    }
    if !listing.is_empty() {
        return listing.to_vec();
    }
    let templates = view.table(context.route(), Kind::Templates).values();
    let fits: Vec<_> = templates
        .filter_map(|it| Some((uri::template_fit(&it.entry.key, asked)?, it.server)))
        .collect();
    let best = fits.iter().map(|(fit, _)| *fit).max();
    let mut servers: Vec<usize> =
        fits.iter().filter(|(fit, _)| Some(*fit) == best).map(|(_, server)| *server).collect();
    servers.sort_unstable();
    servers.dedup();
    servers
}

fn linking_server(context: &RequestContext, link: &str) -> Option<usize> {
    context
        .route()
        .position(&context.http.service.clients.links.server(&context.caller.principal, link)?)
}

/// Remembers which server gave the links in a result. A link that would lead to another server gets
/// the server's name in it.
pub fn relink(context: &RequestContext, server: usize, result: Json) -> Json {
    let route = context.route();
    if route.servers.len() < 2 {
        return result;
    }
    let name = route.servers[server].backend.name();
    let (mut view, mut uris) = (None, Vec::new());
    let mut change = |link: &ByteString| {
        let view = view.get_or_insert_with(|| context.view());
        view.disambiguate(route, server, link).or_else(|| {
            let listed = !view.servers_offering(route, link).is_empty();
            if !listed && linking_server(context, link).is_some_and(|other| other != server) {
                return Some(uri::qualify(name, link));
            }
            if context.http.service.peers.is_cluster()
                && linking_server(context, link) != Some(server)
            {
                uris.push(link.clone());
            }
            context.http.service.clients.links.remember(&context.caller.principal, link, name);
            None
        })
    };
    let result = uri::relink(&result, &mut change).unwrap_or(result);
    if !uris.is_empty() {
        let (principal, server) = (context.caller.principal.clone(), name.clone());
        SessionEvent::Linked { principal, server, uris }.publish(context.http.service.peers, None);
    }
    result
}
