//! Defines `search_tools`, which finds the tools that a group with `toolSearch` is not listed.

use serde_json::{Value, json};

/// How many tools a search returns if it names no limit.
pub const DEFAULT_LIMIT: usize = 5;
/// The highest limit that a search may name.
pub const MAX_LIMIT: usize = 50;
/// The length of the longest query, in characters.
pub const MAX_QUERY: usize = 1000;

/// Returns the tool's definition, without its name.
pub fn definition() -> Value {
    json!({
        "title": "Find tools",
        "description": "Finds tools for a task, among many that are not listed here. Gives their \
            full definitions, the best first; run one with call_tool. Search before you conclude \
            that something cannot be done. If nothing fits, try other words. After connecting to \
            a server or logging in to it, search again for its tools.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": {
                    "type": "string",
                    "description": "The action, its object and the service if you know it, such \
                        as \"create issue github\"; or a tool's name",
                    "maxLength": MAX_QUERY,
                },
                "limit": {
                    "type": "integer",
                    "minimum": 1,
                    "maximum": MAX_LIMIT,
                    "default": DEFAULT_LIMIT,
                },
            },
            "required": ["query"],
            "additionalProperties": false,
        },
        "annotations": {"readOnlyHint": true, "openWorldHint": false},
    })
}
