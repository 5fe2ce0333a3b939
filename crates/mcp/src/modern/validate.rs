//! Checks what a modern request must say of itself, and that its headers agree with its body.

use actix_web::http::header::HeaderMap;
use greenroom_actors::Logs;
use greenroom_protocol::{Json, Object, era, mirror};

use crate::error::McpError;
use crate::session::ClientInfo;

/// The headers that repeat the body. A value that is not text counts as absent.
pub struct McpHeaders<'a> {
    version: Option<&'a str>,
    method: Option<&'a str>,
    name: Option<&'a str>,
}

impl<'a> McpHeaders<'a> {
    /// Reads the headers of a request.
    pub fn of(headers: &'a HeaderMap) -> Self {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        Self {
            version: text(mirror::VERSION),
            method: text(mirror::METHOD),
            name: text(mirror::NAME),
        }
    }

    /// Returns true if the version is not a legacy one. An unknown version is taken for a later
    /// one, and refused in the modern way.
    pub fn indicate_modern(&self) -> bool {
        self.version.is_some_and(|version| !era::LEGACY.contains(&version))
    }
}

/// Validates a request, and returns what its client says of itself.
pub fn client_info(
    mcp_headers: &McpHeaders,
    method: &str,
    params: &Object,
    meta: &Object,
) -> Result<ClientInfo, McpError> {
    let mismatch = |header: &str| Err(McpError::HeaderMismatch(header.into()));
    let lacks = |key| McpError::InvalidMeta(format!("_meta needs {key}"));
    let version = meta.string(era::VERSION);
    match (mcp_headers.version, version.as_deref()) {
        (header, Some(body)) if header != Some(body) => return mismatch("MCP-Protocol-Version"),
        (Some(version), _) if version != era::MODERN => {
            return Err(McpError::Version(version.into()));
        }
        (_, None) => return Err(lacks(era::VERSION)),
        _ => {}
    }
    let capabilities = meta.get(era::CLIENT_CAPABILITIES).filter(|all| all.is_object());
    let capabilities = capabilities.ok_or_else(|| lacks(era::CLIENT_CAPABILITIES))?.clone();
    if mcp_headers.method != Some(method) {
        return mismatch("Mcp-Method");
    }
    if let Some(subject) = mirror::subject(method, params)
        && mcp_headers.name.and_then(mirror::decode).is_none_or(|name| subject != name.as_ref())
    {
        return mismatch("Mcp-Name");
    }
    let logs = match meta.get(era::LOG_LEVEL).map(Json::decode) {
        Some(level) => Logs::From(level.ok_or_else(|| {
            McpError::InvalidMeta(format!("{} is not a log level", era::LOG_LEVEL))
        })?),
        None => Logs::None,
    };
    Ok(ClientInfo {
        version: Some(era::MODERN),
        capabilities,
        info: meta.get(era::CLIENT_INFO).cloned(),
        logs,
    })
}
