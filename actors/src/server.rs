//! What every instance of one server shares: its current spec, its journal, and the way to clients.

use std::sync::Arc;

use arc_swap::ArcSwap;
use greenroom_protocol::spec::{OAuthMode, ServerSpec, Transport};
use greenroom_util::clock::unix_millis;
use parking_lot::Mutex;

use crate::catalog::{CatalogCache, CatalogSaved};
use crate::holders::Holders;
use crate::journal::{Journal, Source};
use crate::process::Host;
use crate::{
    Attachment, Notice, Notices, Placement, PlacementResolver, Scope, ServerInfo, TokenSource,
    TokenSources, UserLookup,
};

/// What all servers share.
pub(crate) struct Services {
    pub host: Host,
    pub catalogs: CatalogCache,
    pub around: HostHooks,
}

/// What the servers may ask of the process that runs them. Only a gateway has any of it.
#[derive(Default)]
pub struct HostHooks {
    pub notices: Option<Notices>,
    pub placement: Option<PlacementResolver>,
    pub people: Option<UserLookup>,
    pub bearers: Option<TokenSources>,
    pub catalog_saved: Option<CatalogSaved>,
}

/// What the operator asks after a server that has changed or died.
#[derive(Clone, Default)]
pub struct History {
    /// The server's own, as it last reported it, and the different one before that.
    pub version: Option<String>,
    pub previous_version: Option<String>,
    pub last_exit: Option<Exit>,
}

#[derive(Clone)]
pub struct Exit {
    /// Milliseconds since 1970.
    pub at: u64,
    pub cause: String,
}

pub(crate) struct Server {
    pub history: Mutex<History>,
    pub name: Arc<str>,
    pub spec: ArcSwap<ServerSpec>,
    pub journal: Journal,
    pub services: Arc<Services>,
    /// The way to the process that has this server, if that is another.
    pub attachment: Mutex<Option<Attachment>>,
    /// The other processes that use this one's instances.
    pub holders: Holders,
}

impl Server {
    pub fn new(spec: Arc<ServerSpec>, services: Arc<Services>) -> Arc<Self> {
        let journal = Journal::default();
        journal.learn_secrets(&spec.secrets);
        Arc::new(Self {
            name: spec.name.as_str().into(),
            spec: ArcSwap::new(spec),
            journal,
            services,
            history: Mutex::default(),
            attachment: Mutex::default(),
            holders: Holders::default(),
        })
    }

    pub fn attachment(&self) -> Option<Attachment> {
        self.attachment.lock().clone()
    }

    pub async fn locate(&self, spec: &Arc<ServerSpec>, scope: &Scope) -> Placement {
        match (self.attachment(), &self.services.around.placement) {
            (Some(attachment), _) => Placement::There(attachment),
            (None, Some(placement)) => placement(spec.clone(), scope.clone()).await,
            (None, None) => Placement::anywhere(),
        }
    }

    pub fn is_detached(&self) -> bool {
        self.spec.load().slot().is_some() && self.attachment.lock().is_none()
    }

    /// The spec with the values of the scope's user in it.
    pub fn spec_for(&self, scope: &Scope) -> Arc<ServerSpec> {
        let spec = self.spec.load_full();
        let Some(principal) = scope.principal().filter(|_| spec.user_fields().next().is_some())
        else {
            return spec;
        };
        let person = self.services.around.people.as_ref().and_then(|find| find(principal));
        Arc::new(match person.filter(|person| person.suits(&spec)) {
            Some(person) => {
                self.journal.learn_secrets(&Vec::from_iter(person.secrets.values().cloned()));
                person.personalise(&spec)
            }
            None => {
                let transport = Transport::Invalid("its user lacks a value that it needs".into());
                ServerSpec { transport, ..ServerSpec::clone(&spec) }
            }
        })
    }

    pub fn bearer(&self, spec: &Arc<ServerSpec>, scope: &Scope) -> Option<Arc<dyn TokenSource>> {
        let owner = scope
            .principal()
            .filter(|_| spec.oauth.as_ref().is_some_and(|it| it.mode == OAuthMode::User));
        let bearers = self.services.around.bearers.as_ref().filter(|_| spec.oauth.is_some())?;
        Some(bearers(spec, owner))
    }

    pub fn note_version(&self, hello: &ServerInfo) {
        let version = hello.info.as_ref().and_then(|info| info.at(&["version"])?.string());
        let version = version.map(|version| self.journal.clean(&version));
        let history = &mut *self.history.lock();
        if history.version != version {
            history.previous_version = std::mem::replace(&mut history.version, version);
        }
    }

    pub fn note_exit(&self, cause: &str) {
        self.history.lock().last_exit =
            Some(Exit { at: unix_millis(), cause: self.journal.clean(cause) });
    }

    pub fn notify(&self, scope: &Scope, notice: Notice) {
        if let (Some(notice), Some(take)) =
            (self.holders.tell(scope, notice), &self.services.around.notices)
        {
            take(&self.name, scope, notice);
        }
    }

    pub fn info(&self, text: &str) {
        let text = self.journal.record(Source::Gateway, text);
        tracing::info!(server = ?self.name, "{text}");
    }

    pub fn warn(&self, text: &str) {
        let text = self.journal.record(Source::Gateway, text);
        tracing::warn!(server = ?self.name, "{text}");
    }

    /// Keeps what the server itself said. There may be a flood of it, so it is logged only on request.
    pub fn overhear(&self, source: Source, text: &str) -> String {
        let text = self.journal.record(source, text);
        tracing::debug!(server = ?self.name, ?source, "{text}");
        text
    }
}
