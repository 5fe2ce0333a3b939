//! Who is calling, and what they may use.

mod identify;
mod seal;

use std::sync::Arc;

use foldhash::HashMap;
use greenroom_storage::{Account, Limit, Owner, Unit, Window};

pub use self::identify::{Denial, Pass, allowed_origin, local_origin, offered_keys};
pub use self::seal::Sealer;
use crate::config::{Config, KeyDigest, Limits, Rules};
use crate::mcp::{Routes, Server};

/// A caller, as the current config knows them.
pub struct Principal {
    /// Its `principal` is `source:subject`, so a user named `admin` is not the gateway's own admin.
    pub account: Account,
    pub admin: bool,
    /// On requests: the user's own and the group's.
    pub limits: Vec<Limit>,
    /// On tokens and cost, which stop only model calls.
    pub budgets: Vec<Limit>,
    pub rules: Rules,
    /// Shared by the members of a group.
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

/// The name in a principal's id.
pub fn subject(id: &str) -> &str {
    id.split_once(':').map_or(id, |(_, subject)| subject)
}

pub struct Access {
    by_key: HashMap<KeyDigest, Arc<Principal>>,
    by_id: HashMap<Arc<str>, Arc<Principal>>,
    anonymous: Option<Arc<Principal>>,
}

impl Access {
    pub fn new(config: &Config, servers: &[Server], admin_key: KeyDigest) -> Self {
        let routes = |rules: &Rules| Arc::new(Routes::new(rules, servers, config.max_name_length));
        let everything = routes(&Rules::everything());
        let groups: HashMap<&str, _> = config
            .groups
            .iter()
            .map(|group| (group.name.as_str(), (group, routes(&group.rules))))
            .collect();

        let mut by_id = HashMap::default();
        let mut principal = |id: Arc<str>, group: Option<&str>, admin, own: Limits| {
            let group = group.and_then(|name| groups.get(name));
            let shared = group.map(|(group, _)| group.limits).unwrap_or_default();
            let all = limits(Owner::User, own).chain(limits(Owner::Group, shared));
            let (limits, budgets) = all.partition(|limit| limit.unit == Unit::Requests);
            let principal = Arc::new(Principal {
                account: Account {
                    principal: id,
                    group: group.map(|(group, _)| group.name.as_str().into()),
                },
                admin,
                limits,
                budgets,
                rules: group.map_or_else(Rules::everything, |(group, _)| group.rules.clone()),
                routes: group.map_or(&everything, |(_, routes)| routes).clone(),
            });
            by_id.insert(principal.id().clone(), principal.clone());
            principal
        };
        let mut by_key = HashMap::from_iter([(
            admin_key,
            principal("gateway:admin".into(), None, true, Limits::default()),
        )]);
        for user in &config.users {
            let principal =
                principal(user_id(&user.name), user.group.as_deref(), user.admin, user.limits);
            by_key.extend(user.keys.iter().map(|key| (*key, principal.clone())));
        }
        let anonymous = config.anonymous.as_ref().map(|anonymous| {
            principal("gateway:anonymous".into(), Some(&anonymous.group), false, Limits::default())
        });
        Self { by_key, by_id, anonymous }
    }

    pub fn principals(&self) -> impl Iterator<Item = &Arc<Principal>> {
        self.by_id.values()
    }

    pub fn principal(&self, id: &str) -> Option<&Arc<Principal>> {
        self.by_id.get(id)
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
