//! Repairs a request for a response that goes to a provider of Responses, and marks that provider's
//! encrypted reasoning.

use super::ITEM_ID_INFIX;
use crate::apis::openai;
use crate::apis::replayed::{self, Replayed, Verdict};
use crate::json::{Edits, Node, array};
use crate::names::valid_id;
use crate::signature::Stamp;
use crate::{Target, compaction};

/// OpenAI's limit on the id of a call.
const MAX_CALL_ID: usize = 64;

pub fn repair(body: Node, to: &Target, edits: &mut Edits) {
    let is_thorough = to.adjustments.checks_history();
    let mut signatures = Vec::new();
    let mut turn = 0;
    for item in body.get("input").items() {
        let (kind, string) = (item.kind(), item.get("encrypted_content"));
        turn += usize::from(item.get("role").word() == "user" || kind.ends_with("_output"));
        let is_own = item.get("id").word().contains(ITEM_ID_INFIX);
        if kind == "reasoning" && is_own {
            edits.remove(item);
        } else if kind == "reasoning" {
            signatures.push(Replayed { turn, holder: item, string });
        } else if let Some(summary) = compaction::unpack_summary(string.word()) {
            let content = array(|out| out.item(obj! { "type": "input_text", "text": summary }));
            edits.replace(item, obj! { "type": "message", "role": "user", "content": content });
        } else if is_own && kind != "item_reference" {
            edits.remove(item.get("id"));
        }
        if is_thorough {
            repair_call(item, edits);
        }
    }
    let mut has_removed = false;
    for (replayed, verdict) in signatures.iter().zip(replayed::judge(&signatures, to)) {
        match verdict {
            Verdict::Keep => {}
            Verdict::Restore(signature) => edits.replace(replayed.string, signature.data),
            Verdict::Remove => {
                edits.remove(replayed.holder);
                has_removed = true;
            }
        }
    }
    // OpenAI refuses the id of an item whose reasoning is missing, and that of another server's item.
    let is_by_model = |item: &Node| {
        item.get("role").word() == "assistant"
            || matches!(item.kind(), "function_call" | "custom_tool_call")
    };
    let mut follows_reasoning = false;
    for item in body.get("input").items().filter(|_| has_removed || is_thorough) {
        if item.kind() == "reasoning" {
            follows_reasoning = !edits.is_removed(item);
        } else if !is_by_model(&item) {
            follows_reasoning = false;
        } else if !follows_reasoning {
            edits.remove(item.get("id"));
        }
    }
    for tool in body.get("tools").items().filter(|_| is_thorough) {
        for function in tool.get("tools").items().chain([tool]) {
            openai::repair_schema(function.get("parameters"), edits);
        }
    }
}

fn repair_call(item: Node, edits: &mut Edits) {
    let id = item.get("call_id");
    if id.word().len() > MAX_CALL_ID {
        edits.replace(id, valid_id(id.text()));
    }
    if item.kind() == "function_call" {
        openai::repair_arguments(item.get("arguments"), edits);
    }
}

pub fn mark(reply: Node, stamp: &Stamp, edits: &mut Edits) {
    let items = reply.get("response").or(reply).get("output").items().chain([reply.get("item")]);
    let reasoning = items.filter(|item| item.kind() == "reasoning");
    reasoning.for_each(|item| stamp.mark_in_place(item.get("encrypted_content"), edits));
}
