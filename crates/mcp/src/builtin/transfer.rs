//! Defines `greenroom_transfer`, which copies a file between shared folders, past the model's
//! context.

use serde_json::{Value, json};

/// Returns the tool's definition, without its name.
pub fn definition() -> Value {
    json!({
        "title": "Copy a file",
        "description": "Copies one file of any size between the shared folders of machines that are \
            attached to the gateway, without reading it into the conversation. Each side is \
            `slot:path`: the name of the attached server, and a path within its shared folder.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "from": {"type": "string", "description": "The file, such as laptop:report.pdf"},
                "to": {
                    "type": "string",
                    "description": "The copy, such as build:in/report.pdf. In a folder, or a path \
                        that ends in /, the file keeps its name. Missing folders are made.",
                },
                "overwrite": {
                    "type": "boolean",
                    "description": "Replace the destination if it exists",
                    "default": false,
                },
            },
            "required": ["from", "to"],
            "additionalProperties": false,
        },
        "annotations": {"readOnlyHint": false, "destructiveHint": true, "openWorldHint": false},
    })
}
