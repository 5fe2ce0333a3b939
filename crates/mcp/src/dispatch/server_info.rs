//! Describes a route as one server, from the catalogs at hand. No server is asked.

use greenroom_actors::ServerInfo;
use greenroom_protocol::era::{self, Era};
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object};

use crate::context::RequestContext;

/// The capabilities that a server which has never run may turn out to have.
const ALL_CAPABILITIES: &str =
    r#"{"tools":{},"prompts":{},"resources":{"subscribe":true},"logging":{},"completions":{}}"#;
const MAX_MERGE_DEPTH: usize = 4;

/// What a route says of itself in the reply to `initialize` or `server/discover`.
pub struct RouteInfo {
    pub info: Json,
    /// The reply's `capabilities`, and any `instructions`.
    pub members: Object,
}

/// Returns the union of two capability objects. Where they disagree, `true` wins, and then the
/// first.
fn merge(first: &Json, second: &Json, depth: usize) -> Json {
    let (Some(ours), Some(theirs), 1..) = (first.object(), second.object(), depth) else {
        return if *second == Json::TRUE || first.is_null() { second } else { first }.clone();
    };
    let both = ours.iter().map(|(key, value)| {
        (key, theirs.get(key).map_or(value.clone(), |other| merge(value, other, depth - 1)))
    });
    let only_theirs = theirs
        .iter()
        .filter(|(key, _)| ours.get(key).is_none())
        .map(|(key, value)| (key, value.clone()));
    both.chain(only_theirs).map(|(key, value)| (key.clone(), value)).collect::<Object>().to_json()
}

/// Returns what the caller's route says of itself.
pub async fn describe(context: &RequestContext) -> RouteInfo {
    context.http.service.wait_for_approvals(&context.route().servers).await;
    let (route, view) = (context.route(), context.view());
    let infos: Vec<Option<&ServerInfo>> =
        view.catalogs.iter().map(|catalog| catalog.as_ref()?.server_info.as_deref()).collect();
    // A session hears the capabilities once, and servers may be added while it lasts.
    let open_ended =
        infos.iter().any(Option::is_none) || (route.is_merged() && context.era == Era::Legacy);
    let base = Json::literal(match (open_ended, route.is_merged()) {
        (true, _) => ALL_CAPABILITIES,
        (false, true) => r#"{"tools":{}}"#,
        (false, false) => "{}",
    });
    let declared = infos.iter().flatten().map(|info| usable_capabilities(context, info));
    let mut capabilities = declared
        .fold(base, |all, more| merge(&all, &more, MAX_MERGE_DEPTH))
        .object()
        .unwrap_or_default();
    for kind in Kind::ANNOUNCED {
        if capabilities.get(kind.capability()).is_some() {
            capabilities
                .edit(kind.capability(), |features| features.set("listChanged", Json::TRUE));
        }
    }

    let (info, instructions) = match infos[..] {
        [only] if !route.is_merged() => only
            .map(|info| (info.info.clone(), route.servers[0].instructions(info).cloned()))
            .unwrap_or_default(),
        _ => {
            let sections = route.servers.iter().zip(&infos).filter_map(|(server, info)| {
                Some(format!("## {}\n\n{}", server.spec.name, server.instructions((*info)?)?))
            });
            let text = sections.collect::<Vec<_>>().join("\n\n");
            (None, (!text.is_empty()).then_some(text))
        }
    };
    let members = Object::default().with("capabilities", capabilities.to_json());
    let members = members.with_some("instructions", instructions.map(|text| Json::of(&text)));
    RouteInfo { info: info.unwrap_or_else(era::own_info), members }
}

/// Returns the capabilities of a server that this caller can use. Tasks are another protocol in
/// each era, so they pass only within one.
fn usable_capabilities(context: &RequestContext, info: &ServerInfo) -> Json {
    let mut capabilities = info.capabilities.object().unwrap_or_default();
    if info.offers(Kind::Tools) {
        capabilities.set_default("tools", Json::EMPTY);
    }
    if info.era != context.era {
        capabilities.take("tasks");
        era::drop_tasks_extension(&mut capabilities);
    }
    capabilities.to_json()
}
