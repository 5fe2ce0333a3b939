//! Defines the protocol versions, and the `_meta` keys that carry what a handshake used to.

use serde::{Deserialize, Serialize};

use crate::json::{Json, Object};

/// The version of the modern era, which has no handshake and no sessions.
pub const MODERN: &str = "2026-07-28";
/// The newest version that starts with an `initialize` handshake.
pub const LATEST_LEGACY: &str = "2025-11-25";
/// The supported legacy versions, newest first.
pub const LEGACY: [&str; 4] = [LATEST_LEGACY, "2025-06-18", "2025-03-26", "2024-11-05"];

/// The member of params and results that holds metadata.
pub const META: &str = "_meta";
/// The key of the token that ties progress to a request.
pub const PROGRESS_TOKEN: &str = "progressToken";
/// The `_meta` key of a modern request's protocol version.
pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
/// The `_meta` key of a modern client's capabilities.
pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
/// The `_meta` key of a modern client's name and version.
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
/// The `_meta` key of the log level that a modern request asks for.
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
/// The `_meta` key of a modern server's name and version.
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
/// The `_meta` key that ties a notification to a `subscriptions/listen` request.
pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";

/// W3C trace context, which has the same names in `_meta` as in headers.
pub const TRACE_CONTEXT: [&str; 2] = ["traceparent", "tracestate"];

/// A generation of MCP: legacy versions have a handshake and sessions, and the modern one has
/// neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Era {
    Legacy,
    Modern,
}

/// Returns the version that answers an `initialize`.
pub fn negotiate(offered: Option<&str>) -> &'static str {
    LEGACY.into_iter().find(|known| Some(*known) == offered).unwrap_or(LATEST_LEGACY)
}

/// Returns every supported version as a JSON array, newest first.
pub fn supported_versions() -> Json {
    Json::of(&[[MODERN].as_slice(), &LEGACY].concat())
}

/// Returns how the gateway names itself, as a client and as a server.
pub fn own_info() -> Json {
    Json::literal(concat!(r#"{"name":"greenroom","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#))
}

/// Returns whether a request's `_meta` marks it as modern.
pub fn is_modern(meta: &Object) -> bool {
    [VERSION, CLIENT_CAPABILITIES, CLIENT_INFO].iter().any(|key| meta.get(key).is_some())
}

/// Returns true for the methods that the modern era removed.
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

/// Returns true for the methods that a modern server may answer by asking for input.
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

/// Removes the tasks extension from a set of capabilities. Tasks as an extension belong to the
/// modern era, and mean nothing to a legacy peer.
pub fn drop_tasks_extension(capabilities: &mut Object) {
    if capabilities.get("extensions").is_some() {
        capabilities.edit("extensions", |extensions| {
            drop(extensions.take("io.modelcontextprotocol/tasks"))
        });
    }
}
