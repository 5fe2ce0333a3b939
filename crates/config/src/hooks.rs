//! `hooks`: the operator's own services, which judge calls and results.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use url::Url;

use super::error::Result;
use super::field::Field;
use super::rules::{ToolGlobs, allow_list};
use super::table::Section;
use super::transport;

const USUAL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Before,
    After,
}

pub struct Hook {
    /// Its place in the list, from 1. Logs name it so, since its URL may hold a secret.
    pub number: usize,
    pub url: Url,
    pub headers: BTreeMap<String, String>,
    pub tools: ToolGlobs,
    pub phase: Phase,
    pub timeout: Duration,
    pub allows_on_error: bool,
    /// The text of `caFile`.
    pub extra_roots: Option<String>,
}

pub fn read(field: Field, servers: &[String], roots: Option<&String>) -> Result<Arc<[Hook]>> {
    let servers: Vec<_> = servers.iter().map(String::as_str).collect();
    let hook = |(item, number): (Field, usize)| {
        let table =
            Section::new(item, &["url", "headers", "tools", "phase", "timeout", "onError"])?;
        let lacks = |what| item.place.error(format!("a hook needs {what}"));
        let mut url = table.get("url", Field::url)?.ok_or_else(|| lacks("a `url`"))?;
        let mut headers = table.get("headers", transport::headers)?.unwrap_or_default();
        transport::move_credentials(&mut url, &mut headers);
        let tools = allow_list(&table, "tools")?.map(|list| ToolGlobs::read(list, &servers));
        let phases = [("before", Phase::Before), ("after", Phase::After)];
        let phase = table.get("phase", |it| it.choice(&phases))?;
        let on_error = table.get("onError", |it| it.choice(&[("deny", false), ("allow", true)]))?;
        Ok(Hook {
            number,
            url,
            headers,
            tools: tools.transpose()?.unwrap_or_else(ToolGlobs::all),
            phase: phase.ok_or_else(|| lacks("a `phase`: before or after"))?,
            timeout: table.get("timeout", Field::timeout)?.unwrap_or(USUAL_TIMEOUT),
            allows_on_error: on_error.unwrap_or(false),
            extra_roots: roots.cloned(),
        })
    };
    field.items()?.into_iter().zip(1..).map(hook).collect()
}
