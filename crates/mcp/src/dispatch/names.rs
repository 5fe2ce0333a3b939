//! Finds the server of a tool or a prompt by the name that the caller knows.

use std::sync::Arc;

use bytestring::ByteString;
use greenroom_actors::Listing;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::naming;

use super::upstream;
use crate::builtin::Builtin;
use crate::context::{CallTrace, RequestContext};
use crate::error::McpError;
use crate::route::{CatalogView, Server};

/// What a name stands for.
pub enum Target {
    Entry {
        server: usize,
        own: ByteString,
        listed: bool,
    },
    /// The tool that starts this lazy server.
    Connect(usize),
    /// The tool that logs in to this server.
    Login(usize),
    Builtin(Builtin),
}

/// Returns the error for a name that the caller does not have.
pub fn unknown_name(kind: Kind, name: &str) -> McpError {
    let kind = if kind == Kind::Tools { "tool" } else { "prompt" };
    McpError::NoName { kind, name: name[..name.floor_char_boundary(256)].into() }
}

/// Returns what a name stands for. It may start a server to find out.
pub async fn resolve(
    context: &RequestContext,
    trace: &CallTrace,
    kind: Kind,
    name: &ByteString,
) -> Result<Target, McpError> {
    match look_up(context, &known_view(context, kind), kind, name) {
        Some(target) => Ok(target),
        None => Box::pin(resolve_unlisted(context, trace, kind, name)).await,
    }
}

/// Returns the view in which names are looked up first. A name means what the session's list said,
/// even if another tool has taken it since.
fn known_view(context: &RequestContext, kind: Kind) -> Arc<CatalogView> {
    let (route, session) =
        (&context.http.route, context.session.as_ref().filter(|_| kind == Kind::Tools));
    let view = |mut catalogs: Vec<_>| {
        if let Some(session) = session {
            session.apply_pins(route, &mut catalogs);
        }
        route.view(catalogs)
    };
    let view_cache = session.map_or(&route.view_cache, |session| &session.view_cache);
    let common = view_cache.view(route, || route.common_catalogs().map(view));
    common.unwrap_or_else(|| view(route.catalogs(&context.caller)))
}

/// Returns the server and the server's own name that [`resolve`] is likely to find. It starts no
/// server.
pub fn expected_tool(context: &RequestContext, name: &ByteString) -> Option<(usize, ByteString)> {
    let route = context.route();
    let listed = look_up(context, &known_view(context, Kind::Tools), Kind::Tools, name);
    match listed.or_else(|| look_up(context, &context.view(), Kind::Tools, name)) {
        Some(Target::Entry { server, own, .. }) => Some((server, own)),
        Some(_) => None,
        None if route.builtins(Kind::Tools).iter().any(|it| it.name() == *name) => None,
        None => {
            let (position, shown) = by_prefix(context, name)?;
            let server = &route.servers[position];
            let unlisted =
                server.backend.catalog(&context.caller).is_none_or(|it| it.server_info.is_none());
            unlisted.then(|| (position, server.spec.curation.own_name(shown).into()))
        }
    }
}

fn look_up(
    context: &RequestContext,
    view: &CatalogView,
    kind: Kind,
    name: &ByteString,
) -> Option<Target> {
    let listed = view.table(context.route(), kind).get(name)?;
    let server = &context.route().servers[listed.server].spec.name;
    Some(if listed.placeholder && listed.entry.key == Listing::login_name(server) {
        Target::Login(listed.server)
    } else if listed.placeholder {
        Target::Connect(listed.server)
    } else {
        Target::Entry { server: listed.server, own: listed.entry.key.clone(), listed: true }
    })
}

async fn resolve_unlisted(
    context: &RequestContext,
    trace: &CallTrace,
    kind: Kind,
    name: &ByteString,
) -> Result<Target, McpError> {
    let route = context.route();
    if let Some(tool) = route.builtins(kind).iter().find(|tool| tool.name() == *name) {
        return Ok(Target::Builtin(tool.clone()));
    }
    if let Some(newer) = look_up(context, &context.view(), kind, name) {
        return Ok(newer);
    }
    // The login tool leaves the list after a login, which is just when a client calls it again.
    let logs_in =
        |it: &Server| it.spec.oauth.is_some() && *name == Listing::login_name(&it.spec.name);
    if let Some(server) = route.servers.iter().position(logs_in).filter(|_| kind == Kind::Tools) {
        return Ok(Target::Login(server));
    }
    let Some((position, own)) = by_prefix(context, name) else {
        // It may be the shortened name of a tool whose server has yet to list it.
        let may_be_listed = route.servers.iter().any(|server| server.spec.prefix.is_none())
            || name.len() == route.name_limit;
        let view = if may_be_listed { context.settled_view().await } else { context.view() };
        return look_up(context, &view, kind, name).ok_or_else(|| unknown_name(kind, name));
    };
    let server = &route.servers[position];
    let placeholder = Listing::placeholder_name(&server.spec.name);
    if kind == Kind::Tools
        && server.spec.lazy
        && (*name == placeholder || (route.is_merged() && own == "connect"))
    {
        return Ok(Target::Connect(position));
    }
    if kind == Kind::Tools && !route.allows_tool(server, server.spec.curation.own_name(own)) {
        return Err(unknown_name(kind, name));
    }
    let catalog = server.backend.catalog(&context.caller);
    if catalog.is_none_or(|catalog| catalog.server_info.is_none()) {
        // The name may be listed once the server has started.
        let _lease = upstream::ensure_started(context, trace, position).await?;
        if let Some(target) = look_up(context, &context.view(), kind, name) {
            return Ok(target);
        }
    }
    if kind == Kind::Tools && server.approval.is_some() {
        context.http.service.wait_for_approvals(std::slice::from_ref(server)).await;
        return look_up(context, &context.view(), kind, name)
            .ok_or_else(|| unknown_name(kind, name));
    }
    // A wrong name in `call_tool` is answered with suggestions, which the server could not give.
    if kind == Kind::Tools && (route.restricts_tools(server) || trace.wrapped.get()) {
        return Err(unknown_name(kind, name));
    }
    Ok(Target::Entry { server: position, own: name.slice_ref(own), listed: false })
}

/// Returns the server with the longest prefix that fits, and the rest of the name. A server with no
/// prefix fits any name, if it is the only such.
fn by_prefix<'a>(context: &RequestContext, name: &'a str) -> Option<(usize, &'a str)> {
    let servers = context.route().servers.iter().enumerate();
    let (prefixed, bare): (Vec<_>, Vec<_>) =
        servers.partition(|(_, it)| it.spec.prefix.is_some() && context.route().is_merged());
    let fitting = prefixed.iter().filter_map(|(position, it)| {
        Some((*position, naming::strip_prefix(name, it.spec.prefix.as_ref()?)?))
    });
    fitting.min_by_key(|(_, own)| own.len()).or(match bare[..] {
        [(position, _)] => Some((position, name)),
        _ => None,
    })
}
