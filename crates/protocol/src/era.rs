//! Protocol versions, and the `_meta` keys that carry what a handshake used to.

use serde::{Deserialize, Serialize};

use crate::json::{Json, Object};

pub const MODERN: &str = "2026-07-28";
pub const LATEST_LEGACY: &str = "2025-11-25";
/// Newest first.
pub const LEGACY: [&str; 4] = [LATEST_LEGACY, "2025-06-18", "2025-03-26", "2024-11-05"];

pub const META: &str = "_meta";
pub const PROGRESS_TOKEN: &str = "progressToken";
pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";

/// W3C trace context, which has the same names in `_meta` as in headers.
pub const TRACE_CONTEXT: [&str; 2] = ["traceparent", "tracestate"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Era {
    Legacy,
    Modern,
}

/// The version that answers an `initialize`.
pub fn negotiate(offered: Option<&str>) -> &'static str {
    LEGACY.into_iter().find(|known| Some(*known) == offered).unwrap_or(LATEST_LEGACY)
}

pub fn supported_versions() -> Json {
    Json::of(&[[MODERN].as_slice(), &LEGACY].concat())
}

/// How the gateway names itself, as a client and as a server.
pub fn own_info() -> Json {
    Json::literal(concat!(r#"{"name":"greenroom","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#))
}

/// Whether a request's `_meta` marks it as modern.
pub fn is_modern(meta: &Object) -> bool {
    [VERSION, CLIENT_CAPABILITIES, CLIENT_INFO].iter().any(|key| meta.get(key).is_some())
}

/// Methods that the modern era took away.
pub fn is_legacy_only(method: &str) -> bool {
    matches!(
        method,
        "initialize"
            | "ping"
            | "logging/setLevel"
            | "resources/subscribe"
            | "resources/unsubscribe"
            | "tasks/list"
            | "tasks/result"
    )
}

/// Methods that a modern server may answer by asking for input.
pub fn may_ask(method: &str) -> bool {
    matches!(method, "tools/call" | "prompts/get" | "resources/read")
}

/// Adds what a modern client requires of a result and a legacy server does not send.
pub fn modernize(result: &mut Object, cacheable: bool) {
    result.set_default("resultType", Json::literal(r#""complete""#));
    if cacheable {
        result.set_default("ttlMs", Json::literal("0"));
        result.set_default("cacheScope", Json::literal(r#""private""#));
    }
}

/// Tasks as an extension belong to the modern era, and mean nothing to a legacy peer.
pub fn drop_tasks_extension(capabilities: &mut Object) {
    if capabilities.get("extensions").is_some() {
        capabilities.edit("extensions", |extensions| {
            drop(extensions.take("io.modelcontextprotocol/tasks"))
        });
    }
}
