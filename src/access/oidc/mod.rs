//! The users who show an identity provider's access token in place of a key.

mod entry;
mod issuer;
pub mod metadata;
mod token;

use std::sync::Arc;

use greenroom_actors::Person;
use greenroom_storage::{Account, Store};
use quick_cache::sync::Cache;
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

pub use self::entry::{enter, meet, verified_id};
use self::issuer::Issuer;
pub use self::issuer::PAUSE;
pub use self::token::{Flaw, Token};
use super::{Denial, Maker, Principal};
use crate::config::{self, KeyDigest, Limits, Oidc};

/// What the name of a token's user starts with, wherever it is shown.
pub const TOKEN_USER: &str = "oidc:";
const SOURCE: &str = "issuer-";
const MOST_TOKENS: usize = 10_000;
const MOST_USERS: usize = 50_000;

pub struct SignIn {
    settings: Oidc,
    issuer: Arc<Issuer>,
    /// A user's id is this and their subject.
    prefix: String,
    /// A member of each group, in the config's order, and last an admin of none. They lack a name.
    blanks: Vec<Arc<Principal>>,
    verified: Cache<KeyDigest, Arc<entry::Verified>>,
    roster: Arc<Roster>,
}

/// Outlasts reloads.
struct Roster {
    /// Each user's, for the work that knows them only by id. It stays after its expiry, since a
    /// session goes on with the next.
    newest: Cache<Arc<str>, Arc<Token>>,
    regrouped: Arc<Notify>,
}

pub fn is_token_user(id: &str) -> bool {
    id.starts_with(SOURCE)
}

impl SignIn {
    pub(super) fn new(
        settings: &Oidc,
        maker: &mut Maker,
        store: &Store,
        earlier: Option<&Self>,
    ) -> Self {
        let config = maker.config;
        let groups = config.groups.iter().map(|it| (Some(it.name.clone()), it.user_limits));
        let blanks = groups.chain([(None, Limits::default())]).map(|(group, limits)| {
            maker.principal("".into(), Person { group, ..Person::default() }, false, limits)
        });
        let issuer = earlier.map(|it| it.issuer.clone()).filter(|it| it.source == settings.source);
        let source =
            config::digest(&format!("{} {}", settings.source.issuer, settings.subject_claim));
        let roster = || Roster { newest: Cache::new(MOST_USERS), regrouped: Arc::default() };
        Self {
            settings: settings.clone(),
            issuer: issuer.unwrap_or_else(|| Issuer::start(settings.source.clone(), store)),
            prefix: format!("{SOURCE}{}:{TOKEN_USER}", hex::encode(&source[..8])),
            blanks: blanks.collect(),
            verified: Cache::new(MOST_TOKENS),
            roster: earlier.map_or_else(|| roster().into(), |it| it.roster.clone()),
        }
    }

    /// The token's user under this config, which need not be the one that verified it.
    pub fn admit(&self, token: &Token) -> Result<Arc<Principal>, Denial> {
        let (id, settings) = (&token.principal, &self.settings);
        if !id.starts_with(&self.prefix) || token.group_claim != settings.group_claim {
            return Err(Flaw::Issuer.into());
        }
        if !token::names_us(&token.audiences, settings) {
            return Err(Flaw::Audience.into());
        }
        if self.denies(id) {
            return Err(Denial::Barred);
        }
        let admin = settings.admin_groups.iter().any(|name| token.groups.contains(name));
        let fits = |blank: &&Arc<Principal>| {
            blank.person.group.as_ref().map_or(admin, |name| token.groups.contains(name))
        };
        let blank = self.blanks.iter().find(fits).ok_or(Denial::NoGroup)?;
        let (name, group) = (super::subject(id).into(), blank.person.group.clone());
        Ok(Arc::new(Principal {
            account: Account { principal: id.clone(), group: blank.account.group.clone() },
            admin,
            limits: blank.limits.clone(),
            budgets: blank.budgets.clone(),
            rules: blank.rules.clone(),
            person: Person { name, group, ..Person::default() }.into(),
            routes: blank.routes.clone(),
        }))
    }

    /// Returns true if the id is that of a user under this `issuer` and `subjectClaim`.
    pub fn is_issuer_of(&self, id: &str) -> bool {
        id.starts_with(&self.prefix)
    }

    pub fn denies(&self, id: &str) -> bool {
        id.strip_prefix(&self.prefix).is_some_and(|it| self.settings.deny_subjects.contains(it))
    }

    pub fn principal(&self, id: &str) -> Option<Arc<Principal>> {
        self.admit(&*self.newest(id)?).ok()
    }

    pub fn newest(&self, id: &str) -> Option<Arc<Token>> {
        self.roster.newest.get(id)
    }

    /// Those whose newest token has not expired.
    pub fn principals(&self) -> impl Iterator<Item = Arc<Principal>> {
        let tokens = self.roster.newest.iter().filter(|(_, token)| !token.has_expired());
        tokens.filter_map(|(_, token)| self.admit(&token).ok())
    }

    /// Ends when somebody's newest token puts them in another group.
    pub fn regrouping(&self) -> OwnedNotified {
        self.roster.regrouped.clone().notified_owned()
    }

    /// Whether the text claims to be a token for this gateway, valid or not.
    pub fn is_addressed(&self, text: &str) -> bool {
        token::has_shape(text) && token::is_addressed(text, &self.settings).is_ok()
    }
}
