//! Holds what every instance of one server shares: its current spec, its log and its route to
//! clients.

use std::sync::Arc;

use arc_swap::ArcSwap;
use greenroom_protocol::spec::{OAuthMode, ServerSpec, Transport};
use greenroom_util::clock::unix_millis;
use parking_lot::Mutex;

use crate::catalog::{CatalogCache, CatalogSaved};
use crate::holders::Holders;
use crate::log_buffer::{LogBuffer, Source};
use crate::process::Host;
use crate::{
    Attachment, Notice, Notices, Placement, PlacementResolver, Scope, ServerInfo, TokenSource,
    TokenSources, UserLookup,
};

/// The resources that all servers share.
pub(crate) struct SharedResources {
    pub host: Host,
    pub catalogs: CatalogCache,
    pub hooks: HostHooks,
}

/// The callbacks into the process that runs the servers. Only a gateway sets any of them.
#[derive(Default)]
pub struct HostHooks {
    pub notices: Option<Notices>,
    pub placement: Option<PlacementResolver>,
    pub user_lookup: Option<UserLookup>,
    pub token_sources: Option<TokenSources>,
    pub catalog_saved: Option<CatalogSaved>,
}

/// The past versions and the last exit of a server, for its operator.
#[derive(Clone, Default)]
pub struct History {
    /// The version that the server last reported.
    pub version: Option<String>,
    /// The different version that it reported before that.
    pub previous_version: Option<String>,
    pub last_exit: Option<Exit>,
}

/// The end of one of a server's instances.
#[derive(Clone)]
pub struct Exit {
    /// The time, in milliseconds since 1970.
    pub at: u64,
    pub cause: String,
}

/// The state that all instances of one server share.
pub(crate) struct Server {
    pub history: Mutex<History>,
    pub name: Arc<str>,
    pub spec: ArcSwap<ServerSpec>,
    pub log_buffer: LogBuffer,
    pub services: Arc<SharedResources>,
    /// The tunnel to the process that has this server, if that is another.
    pub attachment: Mutex<Option<Attachment>>,
    /// The other processes that use this one's instances.
    pub holders: Holders,
}

impl Server {
    /// Makes the shared state for a server with this spec.
    pub fn new(spec: Arc<ServerSpec>, services: Arc<SharedResources>) -> Arc<Self> {
        let log_buffer = LogBuffer::default();
        log_buffer.learn_secrets(&spec.secrets);
        Arc::new(Self {
            name: spec.name.as_str().into(),
            spec: ArcSwap::new(spec),
            log_buffer,
            services,
            history: Mutex::default(),
            attachment: Mutex::default(),
            holders: Holders::default(),
        })
    }

    /// Returns the tunnel that fills the server's slot, if there is one.
    pub fn attachment(&self) -> Option<Attachment> {
        self.attachment.lock().clone()
    }

    /// Finds out where the instance of this scope is to run.
    pub async fn locate(&self, spec: &Arc<ServerSpec>, scope: &Scope) -> Placement {
        match (self.attachment(), &self.services.hooks.placement) {
            (Some(attachment), _) => Placement::There(attachment),
            (None, Some(placement)) => placement(spec.clone(), scope.clone()).await,
            (None, None) => Placement::anywhere(),
        }
    }

    /// Returns true if the server is a slot with nothing attached.
    pub fn is_detached(&self) -> bool {
        self.spec.load().slot().is_some() && self.attachment.lock().is_none()
    }

    /// Returns the spec with the values of the scope's user in it.
    pub fn spec_for(&self, scope: &Scope) -> Arc<ServerSpec> {
        let spec = self.spec.load_full();
        let Some(principal) = scope.principal().filter(|_| spec.user_fields().next().is_some())
        else {
            return spec;
        };
        let user = self.services.hooks.user_lookup.as_ref().and_then(|find| find(principal));
        Arc::new(match user.filter(|user| user.has_values_for(&spec)) {
            Some(user) => {
                self.log_buffer.learn_secrets(&Vec::from_iter(user.secrets.values().cloned()));
                user.personalise(&spec)
            }
            None => {
                let transport = Transport::Invalid("its user lacks a value that it needs".into());
                ServerSpec { transport, ..ServerSpec::clone(&spec) }
            }
        })
    }

    /// Returns the source of this scope's access tokens, if the server uses OAuth.
    pub fn token_source(
        &self,
        spec: &Arc<ServerSpec>,
        scope: &Scope,
    ) -> Option<Arc<dyn TokenSource>> {
        let owner = scope
            .principal()
            .filter(|_| spec.oauth.as_ref().is_some_and(|it| it.mode == OAuthMode::User));
        let token_sources =
            self.services.hooks.token_sources.as_ref().filter(|_| spec.oauth.is_some())?;
        Some(token_sources(spec, owner))
    }

    /// Records the version that the server has reported.
    pub fn note_version(&self, server_info: &ServerInfo) {
        let version = server_info.info.as_ref().and_then(|info| info.at(&["version"])?.string());
        let version = version.map(|version| self.log_buffer.sanitize(&version));
        let history = &mut *self.history.lock();
        if history.version != version {
            history.previous_version = std::mem::replace(&mut history.version, version);
        }
    }

    /// Records why an instance ended.
    pub fn note_exit(&self, cause: &str) {
        self.history.lock().last_exit =
            Some(Exit { at: unix_millis(), cause: self.log_buffer.sanitize(cause) });
    }

    /// Passes a notice to the processes that hold the instance, and to local clients.
    pub fn notify(&self, scope: &Scope, notice: Notice) {
        if let (Some(notice), Some(take)) =
            (self.holders.dispatch(scope, notice), &self.services.hooks.notices)
        {
            take(&self.name, scope, notice);
        }
    }

    /// Logs a message about the server, in its own log and in the gateway's.
    pub fn info(&self, text: &str) {
        let text = self.log_buffer.record(Source::Gateway, text);
        tracing::info!(server = ?self.name, "{text}");
    }

    /// Logs a warning about the server, in its own log and in the gateway's.
    pub fn warn(&self, text: &str) {
        let text = self.log_buffer.record(Source::Gateway, text);
        tracing::warn!(server = ?self.name, "{text}");
    }

    /// Adds the server's own output to its log, and returns it masked. There may be a flood of it,
    /// so the gateway's log has it only at debug level.
    pub fn log_output(&self, source: Source, text: &str) -> String {
        let text = self.log_buffer.record(source, text);
        tracing::debug!(server = ?self.name, ?source, "{text}");
        text
    }
}
