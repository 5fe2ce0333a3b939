//! Reads `hooks`, the operator's own services that allow, deny or change calls and results.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use greenroom_net::http::unconfigured_url;
use serde::Serialize;
use url::Url;

use super::error::Result;
use super::field::Field;
use super::section::{Section, allow_list};
use super::tool_globs::ToolGlobs;
use super::transport;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// Says whether a hook sees a call before it runs, or its result afterwards.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Before,
    After,
}

/// One entry of `hooks`.
pub struct Hook {
    /// The hook's position in the list, from 1. Logs name it by this, since its URL may hold a
    /// secret.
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

/// Reads the list of hooks.
pub fn read(field: Field, servers: &[String], roots: Option<&String>) -> Result<Arc<[Hook]>> {
    let servers: Vec<_> = servers.iter().map(String::as_str).collect();
    let context = &field.scope.context;
    let hook = |item: Field, number: usize| {
        let section =
            Section::new(item, &["url", "headers", "tools", "phase", "timeout", "onError"])?;
        let lacks = |what| item.location.error(format!("a hook needs {what}"));
        let endpoint = || {
            let mut url = section.get("url", Field::url)?.ok_or_else(|| lacks("a `url`"))?;
            let mut headers = section.get("headers", transport::headers)?.unwrap_or_default();
            transport::move_credentials(&mut url, &mut headers);
            Ok((url, headers))
        };
        // Leaving the hook out would let calls past unchecked.
        let consequence = format!("hook {number} fails for every call");
        let (url, headers) = context
            .fall_back(endpoint(), consequence, |_| Ok((unconfigured_url(), BTreeMap::new())))?;
        let tools = allow_list(&section, "tools")?.map(|list| ToolGlobs::read(list, &servers));
        let phases = [("before", Phase::Before), ("after", Phase::After)];
        let phase = section.get("phase", |it| it.choice(&phases))?;
        let on_error =
            section.get("onError", |it| it.choice(&[("deny", false), ("allow", true)]))?;
        Ok(Hook {
            number,
            url,
            headers,
            tools: tools.transpose()?.unwrap_or_else(ToolGlobs::all),
            phase: phase.ok_or_else(|| lacks("a `phase`: before or after"))?,
            timeout: section.get("timeout", Field::timeout)?.unwrap_or(DEFAULT_TIMEOUT),
            allows_on_error: on_error.unwrap_or(false),
            extra_roots: roots.cloned(),
        })
    };
    let hook_or_denial = |(item, number)| {
        let consequence = format!("hook {number} denies every call");
        context.fall_back(hook(item, number), consequence, |_| Ok(deny_all(number)))
    };
    field.items()?.into_iter().zip(1..).map(hook_or_denial).collect()
}

/// Returns the stand-in for a hook of which it is not even known when it applies.
fn deny_all(number: usize) -> Hook {
    Hook {
        number,
        url: unconfigured_url(),
        headers: BTreeMap::new(),
        tools: ToolGlobs::all(),
        phase: Phase::Before,
        timeout: DEFAULT_TIMEOUT,
        allows_on_error: false,
        extra_roots: None,
    }
}
