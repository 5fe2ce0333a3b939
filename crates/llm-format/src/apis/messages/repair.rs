//! Repairs a request for a message that goes to a provider of messages, and marks that provider's
//! signatures.

use crate::Target;
use crate::apis::replayed::{self, Replayed, Verdict};
use crate::json::{Edits, Node};
use crate::names::valid_id;
use crate::schema::{Rules, Schema, needs_flattening};
use crate::signature::Stamp;

/// Returns the string that signs a block or a delta, which is absent for any other kind.
fn signature_of(block: Node) -> Option<Node> {
    match block.kind() {
        "thinking" | "signature_delta" => Some(block.get("signature")),
        "redacted_thinking" => Some(block.get("data")),
        _ => None,
    }
}

pub fn repair(body: Node, to: &Target, edits: &mut Edits) {
    let messages = body.get("messages");
    let mut signatures = Vec::new();
    for (turn, message) in messages.items().enumerate() {
        for holder in message.get("content").items() {
            signatures.extend(signature_of(holder).map(|string| Replayed { turn, holder, string }));
            if to.adjustments.checks_history() {
                repair_block(holder, edits);
            }
        }
    }
    for (replayed, verdict) in signatures.iter().zip(replayed::judge(&signatures, to)) {
        match verdict {
            Verdict::Keep => {}
            Verdict::Restore(signature) => edits.replace(replayed.string, signature.data),
            Verdict::Remove => edits.remove(replayed.holder),
        }
    }
    for message in messages.items() {
        let mut blocks = message.get("content").items().peekable();
        if blocks.peek().is_some() && blocks.all(|block| edits.is_removed(block)) {
            edits.remove(message);
        }
    }
    let must_lead =
        body.get("thinking").kind() == "enabled" || to.adjustments.needs_leading_reasoning();
    if must_lead && is_in_turn_without_thinking(messages, edits) {
        edits.remove(body.get("thinking"));
        let strategies = body.get("context_management").get("edits").items();
        strategies
            .filter(|it| it.kind().starts_with("clear_thinking"))
            .for_each(|it| edits.remove(it));
    }
    for schema in body.get("tools").items().map(|tool| tool.get("input_schema")) {
        if to.adjustments.checks_history() && needs_flattening(schema) {
            edits.replace(schema, Schema::Json(schema).for_tool(Rules::default()));
        }
    }
}

fn repair_block(block: Node, edits: &mut Edits) {
    let id = match block.kind() {
        "text" if block.get("text").text().is_blank() => return edits.remove(block),
        "tool_use" => block.get("id"),
        "tool_result" => block.get("tool_use_id"),
        _ => return,
    };
    let valid = valid_id(id.text());
    if valid != id.text() {
        edits.replace(id, valid);
    }
}

/// Returns true if the request goes on with a tool loop whose first step has no thinking left.
fn is_in_turn_without_thinking(messages: Node, edits: &Edits) -> bool {
    let mut first_step = None;
    for message in messages.items().filter(|message| !edits.is_removed(*message)) {
        let mut blocks = message.get("content").items().filter(|block| !edits.is_removed(*block));
        match message.get("role").word() {
            "assistant" => {
                _ = first_step.get_or_insert(blocks.next().and_then(signature_of).is_some())
            }
            "user" if !blocks.any(|block| block.kind() == "tool_result") => first_step = None,
            _ => {}
        }
    }
    first_step == Some(false)
}

pub fn mark(reply: Node, stamp: &Stamp, edits: &mut Edits) {
    let blocks =
        reply.get("content").items().chain([reply.get("content_block"), reply.get("delta")]);
    blocks.filter_map(signature_of).for_each(|string| stamp.mark_in_place(string, edits));
}
