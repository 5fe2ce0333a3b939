//! Who may call the gateway: `groups`, `users` and `anonymous`.

use std::collections::{BTreeMap, HashMap};

use super::error::{Result, quote, suggest};
use super::field::Field;
use super::journal::Journal;
use super::keys;
use super::llm::Llm;
use super::model::{Anonymous, Config, Group, Limits, User};
use super::money::Usd;
use super::rules::Rules;
use super::search;
use super::table::{Keys, Section};

/// Needs `config.servers` to be filled in.
pub fn read(root: &Section, journal: &Journal, config: &mut Config) -> Result<()> {
    let servers: Vec<_> = config.servers.iter().map(|server| server.name.as_str()).collect();
    let search_model = search::model(root, &config.llm)?;
    for entry in root.get("groups", Field::entries)?.unwrap_or_default() {
        let consequence = format!("the group `{}` may use nothing", entry.key);
        let locked = |_: &_| {
            let (name, limits) = (entry.key.into(), Limits::default());
            Ok(Group { name, rules: Rules::nothing(), limits, user_limits: limits })
        };
        let mut group =
            journal.fall_back(group(entry, &servers, &config.llm), consequence, locked)?;
        group.rules.search_model = group.rules.search_model.or(search_model.clone());
        config.groups.push(group);
    }
    let groups: Vec<_> = config.groups.iter().map(|group| group.name.as_str()).collect();
    root.set("users", &mut config.users, |field| users(field, &groups))?;
    for user in &mut config.users {
        let group = config.groups.iter().find(|group| Some(&group.name) == user.group.as_ref());
        user.limits = user.limits.or(group.map(|group| group.user_limits).unwrap_or_default());
    }
    config.anonymous = root.get_or_fall_back(
        "anonymous",
        |field| anonymous(field, &groups),
        "every caller needs a key",
        None,
    )?;
    Ok(())
}

fn group(entry: Field, servers: &[&str], llm: &Llm) -> Result<Group> {
    const KEYS: Keys = &[
        "mcpServers",
        "tools",
        "denyTools",
        "toolSearch",
        "alwaysTools",
        "toolSearchModel",
        "models",
        "fileTransfer",
        "readOnly",
        "limits",
        "userLimits",
        "toolLimits",
    ];
    let table = Section::new(entry, KEYS)?;
    Ok(Group {
        name: entry.key.into(),
        rules: Rules::read(&table, servers, llm)?,
        limits: table.get("limits", limits)?.unwrap_or_default(),
        user_limits: table.get("userLimits", limits)?.unwrap_or_default(),
    })
}

fn users(field: Field, groups: &[&str]) -> Result<Vec<User>> {
    let (mut defined_at, mut owners) = (HashMap::new(), HashMap::new());
    let users = field.list(|item| {
        if item.node.entries().is_empty() {
            return Err(item.error("takes entries such as {name: alice, group: eng, apiKey: ...}"));
        }
        let table = Section::new(item, &["name", "group", "apiKey", "admin", "limits", "secrets"])?;
        let user = user(item, &table, groups).map(Some);
        let user = field.scope.journal.fall_back(user, "that user is left out", |_| Ok(None))?;
        let Some(mut user) = user else { return Ok(None) };
        let complain =
            |complaint: &str| item.place.error(format!("the user `{}` {complaint}", user.name));
        if let Some(first) = defined_at.insert(user.name.clone(), item.place) {
            return Err(complain(&format!("is a duplicate of the one at {first}")));
        }
        if user.group.is_none() && !user.admin {
            return Err(complain("needs a `group`, or `admin: true`"));
        }
        let written = table.field("apiKey").map(Field::one_or_more).unwrap_or_default();
        if written.is_empty() {
            return Err(complain("needs an `apiKey`; `greenroom key` makes one"));
        }
        for key in written {
            let what = format!("this key of `{}`", user.name);
            let Some(digest) = keys::revocable(key, &what, keys::read)? else { continue };
            match owners.entry(digest).or_insert_with(|| user.name.clone()) {
                owner if *owner == user.name => user.keys.push(digest),
                owner => {
                    let complaint =
                        format!("of `{}` is a duplicate of a key of `{owner}`", user.name);
                    return Err(key.error(complaint));
                }
            }
        }
        Ok(Some(user))
    })?;
    Ok(users.into_iter().flatten().collect())
}

/// All but the keys, which are checked against those of the other users.
fn user(item: Field, table: &Section, groups: &[&str]) -> Result<User> {
    let name = table.get("name", Field::word)?;
    Ok(User {
        name: name.ok_or_else(|| item.place.error("a user needs a `name`"))?,
        group: table.get("group", |field| group_name(field, groups))?,
        keys: Vec::new(),
        secrets: table.get("secrets", secrets)?.unwrap_or_default(),
        admin: table.get("admin", Field::flag)?.unwrap_or(false),
        limits: table.get("limits", limits)?.unwrap_or_default(),
    })
}

/// Reads a user's `secrets`. A server that needs a revoked one is no longer offered to the user.
fn secrets(field: Field) -> Result<BTreeMap<String, String>> {
    let mut secrets = BTreeMap::new();
    for entry in field.entries()? {
        let what = format!("the secret {}", quote(entry.key));
        let value = keys::revocable(entry.with_value()?, &what, |field| field.secret())?;
        secrets.extend(value.map(|value| (entry.key.into(), value)));
    }
    Ok(secrets)
}

fn anonymous(field: Field, groups: &[&str]) -> Result<Anonymous> {
    let table = Section::new(field, &["group", "allowRemote"])?;
    let group = table.get("group", |field| group_name(field, groups))?;
    Ok(Anonymous {
        group: group.ok_or_else(|| field.error("needs a `group`"))?,
        allow_remote: table.get("allowRemote", Field::flag)?.unwrap_or(false),
        place: field.place.clone(),
    })
}

fn group_name(field: Field, groups: &[&str]) -> Result<String> {
    let name = field.word()?;
    if groups.contains(&name.as_str()) {
        return Ok(name);
    }
    let hint = suggest(&name, groups);
    Err(field
        .place
        .error(format!("the group `{}` is not defined in `groups`; {hint}", field.raw()?)))
}

fn limits(field: Field) -> Result<Limits> {
    const KEYS: Keys = &[
        "requestsPerMinute",
        "requestsPerDay",
        "tokensPerDay",
        "tokensPerMonth",
        "costPerDayUSD",
        "costPerMonthUSD",
    ];
    let table = Section::new(field, KEYS)?;
    Ok(Limits {
        requests_per_minute: table.get("requestsPerMinute", Field::number)?,
        requests_per_day: table.get("requestsPerDay", Field::number)?,
        tokens_per_day: table.get("tokensPerDay", Field::number)?,
        tokens_per_month: table.get("tokensPerMonth", Field::number)?,
        cost_per_day: table.get("costPerDayUSD", Usd::read)?,
        cost_per_month: table.get("costPerMonthUSD", Usd::read)?,
    })
}
