//! Today's usage, beside the limits that apply to it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use greenroom_storage::{Day, Meter, Owner, Part, Tally, Window};
use serde::Serialize;
use utoipa::ToSchema;

use crate::admin::AdminError;
use crate::config::Limits;
use crate::gateway::Gateway;
use crate::{access, clock};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Totals {
    requests_today: u64,
    /// For all but servers.
    #[serde(flatten)]
    spent: Option<Spent>,
    /// For the users and groups in the config, and the users whose token has not expired.
    #[serde(flatten)]
    standing: Option<Standing>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Spent {
    /// Cached tokens included.
    tokens_in_today: u64,
    tokens_out_today: u64,
    /// Null if there were only calls with no price.
    #[serde(rename = "costTodayUSD")]
    cost_today: Option<f64>,
    /// Calls that are not in the cost.
    unpriced_today: u64,
    /// Calls whose tokens were estimated.
    estimated_today: u64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Standing {
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<String>,
    requests_this_minute: u64,
    tokens_this_month: u64,
    #[serde(rename = "costThisMonthUSD")]
    cost_this_month: Option<f64>,
    unpriced_this_month: u64,
    estimated_this_month: u64,
    limits: Limits,
}

#[derive(Serialize, ToSchema)]
pub struct Today {
    users: BTreeMap<String, Totals>,
    groups: BTreeMap<String, Totals>,
    /// A server counts the requests that were sent on to it.
    servers: BTreeMap<String, Totals>,
    models: BTreeMap<String, Totals>,
}

/// The rows of one section, by name.
#[derive(Default)]
struct Section(BTreeMap<String, (Tally, Option<Standing>)>);

impl Section {
    fn add(&mut self, name: &str, tally: &Tally) {
        self.0.entry(name.into()).or_default().0 += tally;
    }

    fn totals(self, with_tokens: bool) -> BTreeMap<String, Totals> {
        let spent = |tally: &Tally| Spent {
            tokens_in_today: tally.tokens_in(),
            tokens_out_today: tally.output,
            cost_today: tally.dollars(),
            unpriced_today: tally.unpriced,
            estimated_today: tally.estimated,
        };
        let totals = |(tally, standing): (Tally, _)| Totals {
            requests_today: tally.requests,
            spent: with_tokens.then(|| spent(&tally)),
            standing,
        };
        self.0.into_iter().map(|(name, row)| (name, totals(row))).collect()
    }
}

pub async fn report(gateway: &Gateway) -> Result<Today, AdminError> {
    let (live, now) = (gateway.live.load_full(), clock::now());
    let configured = live
        .config
        .users
        .iter()
        .map(|user| (access::user_id(&user.name), user.group.clone(), user.limits));
    let signed_in = live.access.token_users().map(|user| {
        let name = user.person.group.clone();
        let group = live.config.groups.iter().find(|group| Some(&group.name) == name.as_ref());
        (user.id().clone(), name, group.map(|group| group.user_limits).unwrap_or_default())
    });
    let people: Vec<_> = configured.chain(signed_in).collect();
    let users = people.iter().map(|(id, ..)| (Owner::User, id.clone()));
    let groups = live.config.groups.iter().map(|group| (Owner::Group, group.name.as_str().into()));
    let meters = users.chain(groups).flat_map(|(owner, id)| {
        [Window::Minute, Window::Month].map(|window| (owner, id.clone(), window))
    });
    let meters: Vec<Meter> = meters.collect();
    let used = gateway.counters.used(&meters, now).await?;
    let used: HashMap<Meter, Tally> = meters.into_iter().zip(used).collect();
    let standing = |owner, id: Arc<str>, group, limits| {
        let [minute, month] =
            [Window::Minute, Window::Month].map(|window| used[&(owner, id.clone(), window)]);
        let standing = Standing {
            group,
            requests_this_minute: minute.requests,
            tokens_this_month: month.tokens(),
            cost_this_month: month.dollars(),
            unpriced_this_month: month.unpriced,
            estimated_this_month: month.estimated,
            limits,
        };
        (Tally::default(), Some(standing))
    };
    let [mut users, mut groups, mut servers, mut models]: [Section; 4] = Default::default();
    for (id, group, limits) in people {
        users
            .0
            .insert(access::subject(&id).into(), standing(Owner::User, id.clone(), group, limits));
    }
    for group in &live.config.groups {
        groups.0.insert(
            group.name.clone(),
            standing(Owner::Group, group.name.as_str().into(), None, group.limits),
        );
    }
    live.config.servers.iter().for_each(|server| servers.add(&server.name, &Tally::default()));
    for row in gateway.counters.usage(Day::of(now)..=Day::of(now), now).await? {
        match &row.part {
            Part::Server(server) => servers.add(server, &row.tally),
            Part::Model(model) => models.add(model, &row.tally),
            Part::All => {
                users.add(access::subject(&row.account.principal), &row.tally);
                if let Some(group) = &row.account.group {
                    groups.add(group, &row.tally);
                }
            }
        }
    }
    Ok(Today {
        users: users.totals(true),
        groups: groups.totals(true),
        servers: servers.totals(false),
        models: models.totals(true),
    })
}
