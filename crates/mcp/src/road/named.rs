//! Finds the server of a tool or a prompt by the name that the caller knows.

use std::sync::Arc;

use bytestring::ByteString;
use greenroom_actors::{Listing, Request};
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, naming};

use super::{Answer, Trip, blame, required};
use crate::builtin::Builtin;
use crate::call::Inbox;
use crate::error::McpError;
use crate::route::Server;
use crate::view::View;

enum Target {
    Entry {
        server: usize,
        own: ByteString,
        listed: bool,
    },
    /// The placeholder of this lazy server.
    Connect(usize),
    /// The tool that logs in to this server.
    Login(usize),
    Builtin(Builtin),
}

impl Trip {
    pub async fn call_named(&self, kind: Kind, mut request: Request, inbox: &Inbox) -> Answer {
        let (server, own) = match self.resolve(kind, &required(&request.params, "name")?).await? {
            Target::Entry { server, own, listed } => {
                self.journey.borrow_mut().subject = Some((own.clone(), listed));
                (server, own)
            }
            Target::Connect(server) => return Box::pin(self.connect(server)).await,
            Target::Login(server) => return Box::pin(self.call_login(server, request)).await,
            Target::Builtin(tool) => return Box::pin(tool.call(self, request, inbox)).await,
        };
        if kind == Kind::Tools {
            return self.call_tool(server, &own, request, inbox).await;
        }
        request.params.set("name", Json::of(&own));
        Box::pin(self.forward(server, &request, inbox)).await
    }

    pub(super) async fn complete(&self, mut request: Request, inbox: &Inbox) -> Answer {
        let mut reference = request.params.object("ref").unwrap_or_default();
        let (server, key, own) =
            if reference.string("type").is_some_and(|kind| kind == "ref/prompt") {
                let name = required(&reference, "name")?;
                let Target::Entry { server, own, .. } = self.resolve(Kind::Prompts, &name).await?
                else {
                    return Err(unknown(Kind::Prompts, &name));
                };
                (server, "name", own)
            } else {
                let uri = required(&reference, "uri")?;
                let (servers, own) = self.locate(&uri).await?;
                let [server] = servers[..] else { return Err(McpError::NoResource(uri.into())) };
                (server, "uri", own)
            };
        let catalog = self.route().servers[server].backend.catalog(&self.caller);
        let hello = catalog.as_ref().and_then(|catalog| catalog.hello.as_ref());
        // `/mcp` declares completions for all of its servers. 2024-11-05 had no way to declare them.
        if self.route().is_merged()
            && hello.is_some_and(|it| !it.declares(&["completions"]) && it.version != "2024-11-05")
        {
            return Ok(Ok(Json::literal(r#"{"completion":{"values":[]}}"#)));
        }
        reference.set(key, Json::of(&own));
        request.params.set("ref", reference.to_json());
        self.forward(server, &request, inbox).await
    }

    async fn resolve(&self, kind: Kind, name: &ByteString) -> Result<Target, McpError> {
        match self.look_up(&self.known_view(kind), kind, name) {
            Some(target) => Ok(target),
            None => Box::pin(self.resolve_unlisted(kind, name)).await,
        }
    }

    /// A name means what the session's list said, even if another tool has taken it since.
    fn known_view(&self, kind: Kind) -> Arc<View> {
        let (route, session) =
            (&self.visit.route, self.session.as_ref().filter(|_| kind == Kind::Tools));
        let view = |mut catalogs: Vec<_>| {
            if let Some(session) = session {
                session.recall(route, &mut catalogs);
            }
            route.view(catalogs)
        };
        let recent = session.map_or(&route.recent, |session| &session.recent);
        let common = recent.view(route, || route.common_catalogs().map(view));
        common.unwrap_or_else(|| view(route.catalogs(&self.caller)))
    }

    /// The server and the own name that [`Self::resolve`] is likely to find. It starts no server.
    pub(super) fn expected_tool(&self, name: &ByteString) -> Option<(usize, ByteString)> {
        let route = self.route();
        let listed = self.look_up(&self.known_view(Kind::Tools), Kind::Tools, name);
        match listed.or_else(|| self.look_up(&self.view(), Kind::Tools, name)) {
            Some(Target::Entry { server, own, .. }) => Some((server, own)),
            Some(_) => None,
            None if route.builtins(Kind::Tools).iter().any(|it| it.name() == *name) => None,
            None => {
                let (position, shown) = self.by_prefix(name)?;
                let server = &route.servers[position];
                let unlisted =
                    server.backend.catalog(&self.caller).is_none_or(|it| it.hello.is_none());
                unlisted.then(|| (position, server.spec.curation.own_name(shown).into()))
            }
        }
    }

    fn look_up(&self, view: &View, kind: Kind, name: &ByteString) -> Option<Target> {
        let listed = view.table(self.route(), kind).get(name)?;
        let server = &self.route().servers[listed.server].spec.name;
        Some(if listed.placeholder && listed.entry.key == Listing::login_name(server) {
            Target::Login(listed.server)
        } else if listed.placeholder {
            Target::Connect(listed.server)
        } else {
            Target::Entry { server: listed.server, own: listed.entry.key.clone(), listed: true }
        })
    }

    async fn resolve_unlisted(&self, kind: Kind, name: &ByteString) -> Result<Target, McpError> {
        let route = self.route();
        if let Some(tool) = route.builtins(kind).iter().find(|tool| tool.name() == *name) {
            return Ok(Target::Builtin(tool.clone()));
        }
        if let Some(newer) = self.look_up(&self.view(), kind, name) {
            return Ok(newer);
        }
        // It leaves the list with the login, which is just when a client calls it again.
        let logs_in =
            |it: &Server| it.spec.oauth.is_some() && *name == Listing::login_name(&it.spec.name);
        if let Some(server) = route.servers.iter().position(logs_in).filter(|_| kind == Kind::Tools)
        {
            return Ok(Target::Login(server));
        }
        let Some((position, own)) = self.by_prefix(name) else {
            // It may be the shortened name of a tool whose server has yet to list it.
            let may_be_listed = route.servers.iter().any(|server| server.spec.prefix.is_none())
                || name.len() == route.name_limit;
            let view = if may_be_listed { self.settled_view().await } else { self.view() };
            return self.look_up(&view, kind, name).ok_or_else(|| unknown(kind, name));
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
            return Err(unknown(kind, name));
        }
        let catalog = server.backend.catalog(&self.caller);
        if catalog.is_none_or(|catalog| catalog.hello.is_none()) {
            // The name may be listed once the server has started.
            let _lease = self.wake(position).await?;
            if let Some(target) = self.look_up(&self.view(), kind, name) {
                return Ok(target);
            }
        }
        if kind == Kind::Tools && server.gate.is_some() {
            crate::approval::settle(self.visit.gateway, std::slice::from_ref(server)).await;
            return self.look_up(&self.view(), kind, name).ok_or_else(|| unknown(kind, name));
        }
        // A slip in `call_tool` is answered with suggestions, which the server could not give.
        if kind == Kind::Tools && (route.restricts_tools(server) || self.journey.borrow().wrapped) {
            return Err(unknown(kind, name));
        }
        Ok(Target::Entry { server: position, own: name.slice_ref(own), listed: false })
    }

    /// The server with the longest prefix that fits. One with no prefix fits any name, if it is the only such.
    fn by_prefix<'a>(&self, name: &'a str) -> Option<(usize, &'a str)> {
        let servers = self.route().servers.iter().enumerate();
        let (prefixed, bare): (Vec<_>, Vec<_>) =
            servers.partition(|(_, it)| it.spec.prefix.is_some() && self.route().is_merged());
        let fitting = prefixed.iter().filter_map(|(position, it)| {
            Some((*position, naming::strip_prefix(name, it.spec.prefix.as_ref()?)?))
        });
        fitting.min_by_key(|(_, own)| own.len()).or(match bare[..] {
            [(position, _)] => Some((position, name)),
            _ => None,
        })
    }

    pub(super) async fn wake(&self, server: usize) -> Result<greenroom_actors::Lease, McpError> {
        let backend = &self.route().servers[server].backend;
        self.journey.borrow_mut().server = Some(server);
        self.check_way(backend).await?;
        backend.lease(&self.caller).await.map_err(blame(backend))
    }

    async fn connect(&self, server: usize) -> Answer {
        self.wake(server).await?;
        let text = format!(
            "{} is running. List the tools again to see what it offers.",
            self.route().servers[server].spec.name
        );
        Ok(Ok(Json::of(&serde_json::json!({"content": [{"type": "text", "text": text}]}))))
    }
}

pub(super) fn unknown(kind: Kind, name: &str) -> McpError {
    let kind = if kind == Kind::Tools { "tool" } else { "prompt" };
    McpError::NoName { kind, name: name[..name.floor_char_boundary(256)].into() }
}
