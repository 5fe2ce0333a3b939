//! Recognises the keys that MCP clients keep in their own files, and that mean nothing to the
//! gateway.

use super::error::{Result, nearest};
use super::field::Field;
use super::section::{Keys, Section};

const ROOT_KEYS: Keys = &["$schema", "inputs", "sandbox"];

/// Claude Desktop and Claude Code keep their servers among the app's other settings, whose keys
/// change with each release. One of these keys, or one of the file names, marks such a file.
const APP_KEYS: Keys = &[
    "firstStartTime",
    "globalShortcut",
    "hasCompletedOnboarding",
    "installMethod",
    "numStartups",
    "preferences",
    "projects",
    "userID",
];
const APP_FILES: &[&str] = &[".claude.json", "claude_desktop_config.json"];

const SERVER_KEYS: Keys = &[
    "alwaysAllow",
    "alwaysLoad",
    "auth",
    "autoApprove",
    "description",
    "dev",
    "gallery",
    "headersHelper",
    "icon",
    "name",
    "registry",
    "sandboxEnabled",
    "timeout",
    "version",
];

/// Reads the top level of a file, which may be a client's. A client's own keys get only a warning.
pub fn root_section<'a>(root: Field<'a>, keys: Keys) -> Result<Section<'a>> {
    let of_app = APP_FILES.iter().any(|name| root.location.is_in(name))
        || APP_KEYS.iter().any(|key| root.node.child(key).is_some());
    let misspelt = |key: &str| nearest(key, keys).is_some_and(|(edits, _)| edits <= 1);
    let section = Section::tolerating(root, keys, |entry| {
        ROOT_KEYS.contains(&entry.key) || is_comment(entry.key) || (of_app && !misspelt(entry.key))
    })?;
    for project in root.node.child("projects").map(|node| node.entries()).unwrap_or_default() {
        if project.node.child("mcpServers").is_some_and(|servers| !servers.entries().is_empty()) {
            let warning = format!(
                "ignoring the servers of the project {}; only the top-level `mcpServers` are read",
                project.key
            );
            root.scope.context.warn(&project.location, warning);
        }
    }
    Ok(section)
}

/// Returns true if this key of a server's entry is one that only MCP clients use.
pub fn is_server_key(entry: Field) -> bool {
    // A client's `timeout` is a number. With a map, it is our `timeouts` misspelt.
    let misspelt = entry.key == "timeout" && !entry.node.entries().is_empty();
    (SERVER_KEYS.contains(&entry.key) && !misspelt) || is_comment(entry.key)
}

/// Returns true for a key that people use as a comment where only strict JSON is allowed.
fn is_comment(key: &str) -> bool {
    key.starts_with("//") || key.trim_start_matches(['_', '$']) == "comment"
}
