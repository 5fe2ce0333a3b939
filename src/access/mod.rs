//! Who is calling, and what they may use.

mod identify;
mod oidc;
mod seal;

use std::sync::Arc;

use foldhash::HashMap;
use greenroom_actors::Person;
use greenroom_storage::{Account, Limit, Owner, Store, Unit, Window};

pub use self::identify::{
    Denial, Pass, allowed_origin, identify, identify_credential, identify_for_models, is_loopback,
    local_origin, offered_keys,
};
use self::oidc::SignIn;
pub use self::oidc::{TOKEN_USER, Token, meet, metadata, verified_id};
pub use self::seal::Sealer;
use crate::config::{Config, KeyDigest, Limits, Rules, User};
use crate::mcp::{Routes, Server};

/// The id of whoever has the key in `admin.key`.
pub const OWN_ADMIN: &str = "gateway:admin";
/// The id of every caller who shows no key, where the config lets them in.
pub const ANONYMOUS: &str = "gateway:anonymous";

/// A caller, as the current config knows them.
pub struct Principal {
    /// Its `principal` is `source:subject`, so a user named `admin` is not the gateway's own admin.
    pub account: Account,
    pub admin: bool,
    /// On requests: the user's own and the group's.
    pub limits: Vec<Limit>,
    /// On tokens and cost, which stop only model calls.
    pub budgets: Vec<Limit>,
    pub rules: Arc<Rules>,
    pub person: Arc<Person>,
    /// Shared by the members of a group, unless they differ in which secrets or slots they have.
    pub routes: Arc<Routes>,
}

impl Principal {
    pub fn id(&self) -> &Arc<str> {
        &self.account.principal
    }
}

/// The id of a user in the config.
pub fn user_id(name: &str) -> Arc<str> {
    format!("config:{name}").into()
}

/// The name in a principal's id. That of a token's user starts with [`TOKEN_USER`].
pub fn subject(id: &str) -> &str {
    id.split_once(':').map_or(id, |(_, subject)| subject)
}

pub struct Access {
    by_key: HashMap<KeyDigest, Arc<Principal>>,
    by_id: HashMap<Arc<str>, Arc<Principal>>,
    anonymous: Option<Arc<Principal>>,
    sign_in: Option<SignIn>,
}

impl Access {
    pub fn new(
        config: &Config,
        servers: &[Server],
        admin_key: KeyDigest,
        store: &Store,
        earlier: Option<&Self>,
    ) -> Self {
        let mut maker = Maker { config, servers, routes: HashMap::default() };
        let mut by_id = HashMap::default();
        let mut principal = |id: Arc<str>, person, admin, own| {
            let principal = maker.principal(id, person, admin, own);
            by_id.insert(principal.id().clone(), principal.clone());
            principal
        };
        // These two go by their whole ids, which no server should take for a user's name.
        let builtin =
            |id: &str, group| (id.into(), Person { name: id.into(), group, ..Person::default() });
        let (id, person) = builtin(OWN_ADMIN, None);
        let mut by_key =
            HashMap::from_iter([(admin_key, principal(id, person, true, Limits::default()))]);
        for user in &config.users {
            let User { name, group, secrets, .. } = user;
            let person =
                Person { name: name.clone(), group: group.clone(), secrets: secrets.clone() };
            let principal = principal(user_id(name), person, user.admin, user.limits);
            by_key.extend(user.keys.iter().map(|key| (*key, principal.clone())));
        }
        let anonymous = config.anonymous.as_ref().map(|anonymous| {
            let (id, person) = builtin(ANONYMOUS, Some(anonymous.group.clone()));
            principal(id, person, false, Limits::default())
        });
        let earlier = earlier.and_then(|it| it.sign_in.as_ref());
        let sign_in = config.oidc.as_ref().map(|it| SignIn::new(it, &mut maker, store, earlier));
        Self { by_key, by_id, anonymous, sign_in }
    }

    pub fn principals(&self) -> impl Iterator<Item = Arc<Principal>> {
        self.by_id.values().cloned().chain(self.token_users())
    }

    /// Those who have shown a token that has not expired.
    pub fn token_users(&self) -> impl Iterator<Item = Arc<Principal>> {
        self.sign_in.iter().flat_map(SignIn::principals)
    }

    /// A token's user is as their newest token says, and unknown until this run has heard of one.
    pub fn principal(&self, id: &str) -> Option<Arc<Principal>> {
        self.by_id.get(id).cloned().or_else(|| self.sign_in.as_ref()?.principal(id))
    }

    /// What a later run, or another node, needs in order to know a token's user.
    pub fn newest_token(&self, id: &str) -> Option<Arc<Token>> {
        self.sign_in.as_ref()?.newest(id)
    }

    /// Whether what is kept for this principal, such as their upstream logins, should be suspended:
    /// they are a configured user who is gone, a subject in `denySubjects`, or another issuer's.
    /// Unlike a None from [`Self::principal`], it is not true of somebody who is merely away.
    pub fn has_removed(&self, id: &str) -> bool {
        if oidc::is_token_user(id) {
            return self.sign_in.as_ref().is_none_or(|it| !it.is_issuer_of(id) || it.denies(id));
        }
        !self.by_id.contains_key(id)
    }

    /// Ends when, from this call on, a newer token moves somebody to another group.
    pub fn regrouping(&self) -> impl Future<Output = ()> + use<> {
        let regrouped = self.sign_in.as_ref().map(|it| Box::pin(it.regrouping()));
        async {
            match regrouped {
                Some(regrouped) => regrouped.await,
                None => std::future::pending().await,
            }
        }
    }

    /// Whoever has this key, or no key.
    pub fn holder(&self, key: Option<&KeyDigest>) -> Option<&Arc<Principal>> {
        key.map_or(self.anonymous.as_ref(), |key| self.by_key.get(key))
    }

    pub fn may_use(&self, principal: &str, server: &str) -> bool {
        self.principal(principal)
            .is_some_and(|principal| principal.routes.get(Some(server)).is_some())
    }
}

struct Maker<'a> {
    config: &'a Config,
    servers: &'a [Server],
    /// By group, and by which servers suit the person.
    routes: HashMap<(Option<String>, Vec<bool>), Arc<Routes>>,
}

impl Maker<'_> {
    fn principal(
        &mut self,
        id: Arc<str>,
        person: Person,
        admin: bool,
        own: Limits,
    ) -> Arc<Principal> {
        let group =
            self.config.groups.iter().find(|group| Some(&group.name) == person.group.as_ref());
        let shared = group.map(|group| group.limits).unwrap_or_default();
        let all = limits(Owner::User, own).chain(limits(Owner::Group, shared));
        let (limits, budgets) = all.partition(|limit| limit.unit == Unit::Requests);
        let mut rules = group.map_or_else(Rules::everything, |group| group.rules.clone());
        rules.hooks = self.config.hooks.clone();
        // A slot leads to its user's own machine, so `*` opens it to nobody else.
        let reaches = |server: &Server| {
            server.spec.slot().is_none_or(|slot| {
                user_id(&slot.user) == id
                    || group.is_none()
                    || rules.names_server(&server.spec.name)
            })
        };
        let suits = |server: &Server| {
            reaches(server) && (!server.spec.personal || person.suits(&server.spec))
        };
        let kind = (person.group.clone(), self.servers.iter().map(suits).collect());
        let routes = self.routes.entry(kind).or_insert_with(|| {
            let servers: Vec<Server> =
                self.servers.iter().filter(|it| suits(it)).cloned().collect();
            Arc::new(Routes::new(&rules, &servers, self.config.max_name_length))
        });
        let account = Account { principal: id, group: person.group.as_deref().map(Into::into) };
        Arc::new(Principal {
            account,
            admin,
            limits,
            budgets,
            rules: rules.into(),
            routes: routes.clone(),
            person: person.into(),
        })
    }
}

fn limits(owner: Owner, limits: Limits) -> impl Iterator<Item = Limit> {
    let all = [
        (Unit::Requests, Window::Minute, limits.requests_per_minute.map(u128::from)),
        (Unit::Requests, Window::Day, limits.requests_per_day.map(u128::from)),
        (Unit::Tokens, Window::Day, limits.tokens_per_day.map(u128::from)),
        (Unit::Tokens, Window::Month, limits.tokens_per_month.map(u128::from)),
        (Unit::Cost, Window::Day, limits.cost_per_day.map(|cost| cost.0)),
        (Unit::Cost, Window::Month, limits.cost_per_month.map(|cost| cost.0)),
    ];
    all.into_iter()
        .filter_map(move |(unit, window, most)| Some(Limit { owner, window, unit, most: most? }))
}
