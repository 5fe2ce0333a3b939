//! Reads `redis`, which makes several nodes one gateway, and the `secretKey` that they share.

pub use greenroom_storage::OnOutage;
use greenroom_storage::{RedisSettings, Sentinels, check_url};

use super::error::Result;
use super::field::Field;
use super::section::Section;

const MIN_SECRET_LENGTH: usize = 32;

/// The settings in the `redis` section.
#[derive(Clone, PartialEq)]
pub struct Redis {
    pub settings: RedisSettings,
    pub on_outage: OnOutage,
}

/// Reads `secretKey`, which is one key or a list.
pub fn secret_keys(field: Field) -> Result<Vec<String>> {
    let read = |field: Field| match field.secret()? {
        key if key.chars().count() >= MIN_SECRET_LENGTH => Ok(key),
        _ => Err(field.error(format!(
            "needs {MIN_SECRET_LENGTH} characters or more; `openssl rand -hex 32` makes one"
        ))),
    };
    field.each(read)
}

/// Reads the `redis` section, which is refused unless there is a `secretKey` too.
pub fn redis(field: Field, has_secret: bool, roots: Option<&String>) -> Result<Redis> {
    let needs_url = || field.error("needs a `url`, as in {url: \"redis://127.0.0.1:6379\"}");
    if field.node.entries().is_empty() {
        return Err(needs_url());
    }
    let section = Section::new(field, &["url", "sentinel", "prefix", "onOutage"])?;
    let settings = RedisSettings {
        url: section.get("url", url)?.ok_or_else(needs_url)?,
        sentinels: section.get("sentinel", sentinels)?,
        prefix: section.get("prefix", prefix)?.unwrap_or("greenroom".into()),
        roots: roots.cloned(),
    };
    let choices = [("refuse", OnOutage::Refuse), ("local", OnOutage::Local)];
    let on_outage = section.get("onOutage", |field| field.choice(&choices))?;
    if !has_secret {
        return Err(field.error(
            "needs a `secretKey` beside it, the same on every node; `openssl rand -hex 32` makes one",
        ));
    }
    Ok(Redis { settings, on_outage: on_outage.unwrap_or(OnOutage::Refuse) })
}

fn url(field: Field) -> Result<String> {
    let url = field.word()?;
    check_url(&url).map_err(|_| {
        field.error("must be like redis://user:password@host:6379/0, or rediss:// for TLS")
    })?;
    Ok(url)
}

fn sentinels(field: Field) -> Result<Sentinels> {
    let section = Section::new(field, &["master", "urls"])?;
    let urls = section.field("urls").into_iter().flat_map(Field::one_or_more).map(url);
    match (section.get("master", Field::word)?, urls.collect::<Result<Vec<_>>>()?) {
        (Some(master), urls) if !urls.is_empty() => Ok(Sentinels { urls, master }),
        _ => Err(field.error("needs the name of the `master`, and the sentinels' `urls`")),
    }
}

fn prefix(field: Field) -> Result<String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.:".contains(letter);
    let prefix = Some(field.word()?).filter(|prefix| prefix.chars().all(is_plain));
    prefix.ok_or_else(|| field.error("takes letters, digits and `-_.:`"))
}
