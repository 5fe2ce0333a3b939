//! One config, and everything that follows from it. A reload replaces it as a whole.

use std::path::PathBuf;
use std::sync::Arc;

use actix_web::HttpRequest;
use actix_web::http::header::{HOST, HeaderName};
use greenroom_actors::Applied;
use greenroom_storage::Store;
use tokio_util::sync::CancellationToken;

use crate::access::Access;
use crate::config::{Config, KeyDigest};
use crate::llm::{self, Provider};
use crate::mcp::Server;
use crate::tunnel::Guest;

pub struct Live {
    pub config: Config,
    /// Sorted by name.
    pub servers: Vec<Server>,
    /// Sorted by name.
    pub providers: Vec<Arc<Provider>>,
    pub access: Access,
    /// The headers that any server's `forwardHeaders` names.
    pub forwarded: Vec<HeaderName>,
    /// Whether any server has `oauth`.
    pub has_oauth: bool,
    /// The files of the config that had something in them.
    pub(super) filled: Vec<PathBuf>,
    pub(super) superseded: CancellationToken,
}

impl Live {
    pub(super) fn new(
        config: Config,
        applied: &Applied,
        admin_key: KeyDigest,
        store: &Store,
        earlier: Option<&Self>,
    ) -> Self {
        let providers =
            llm::providers(&config.llm.providers, earlier.map_or(&[], |it| &it.providers));
        let servers = applied.backends.iter().cloned().map(|(spec, backend)| {
            let kept = earlier.and_then(|it| it.server(&spec.name)?.gate.clone());
            Server { gate: spec.approval.then(|| kept.unwrap_or_default()), spec, backend }
        });
        let servers: Vec<Server> = servers.collect();
        let names = servers.iter().flat_map(|server| server.spec.forward_headers());
        let mut forwarded: Vec<HeaderName> = names.filter_map(|name| name.parse().ok()).collect();
        forwarded.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        forwarded.dedup();
        let access = Access::new(&config, &servers, admin_key, store, earlier.map(|it| &it.access));
        let filled = config
            .files
            .iter()
            .filter(|file| file.metadata().is_ok_and(|it| it.len() > 0))
            .cloned()
            .collect();
        Self {
            filled,
            has_oauth: servers.iter().any(|server| server.spec.oauth.is_some()),
            config,
            servers,
            providers,
            access,
            forwarded,
            superseded: CancellationToken::new(),
        }
    }

    /// Where the client of this request finds the gateway, with no slash at the end.
    pub fn base_url(&self, request: &HttpRequest) -> String {
        if Guest::of(request).is_some() {
            let host = request.headers().get(HOST).and_then(|host| host.to_str().ok());
            return format!("http://{}", host.unwrap_or_default());
        }
        if let Some(public) = &self.config.public_url {
            return public.as_str().trim_end_matches('/').into();
        }
        let seen = request.connection_info();
        // Without TLS of our own, a proxy in front may have ended it and says so in a header.
        let scheme = if self.config.tls.is_some() { "https" } else { seen.scheme() };
        format!("{scheme}://{}", seen.host())
    }

    pub fn provider(&self, name: &str) -> Option<&Arc<Provider>> {
        self.providers.iter().find(|provider| provider.spec.name == name)
    }

    pub fn server(&self, name: &str) -> Option<&Server> {
        self.servers.iter().find(|server| server.spec.name == name)
    }
}
