//! Repairs a chat request that goes to a provider of chat.

use super::call_id;
use crate::Target;
use crate::apis::openai;
use crate::json::{Edits, Node, Text};
use crate::names::{short_id, valid_id};

/// OpenAI's limit on an id. Other servers make longer ones, and need them back whole.
const MAX_ID: usize = 40;

pub fn repair(body: Node, to: &Target, edits: &mut Edits) {
    let (adjustments, is_thorough) = (to.adjustments, to.adjustments.checks_history());
    let repair_id = |id: Node, edits: &mut Edits| {
        let repaired = match call_id::bare(id.word()) {
            bare if adjustments.short_ids => Text::escaped(short_id(bare.as_str())),
            bare if is_thorough && bare.as_str().len() > MAX_ID => valid_id(bare),
            bare => bare,
        };
        if id.is_string() && repaired != id.text() {
            edits.replace(id, repaired);
        }
    };
    repair_limit(body, to, edits);
    for message in body.get("messages").items() {
        repair_id(message.get("tool_call_id"), edits);
        let calls = message.get("tool_calls");
        for call in calls.items() {
            repair_id(call.get("id"), edits);
            if is_thorough {
                openai::repair_arguments(call.get("function").get("arguments"), edits);
            }
            if adjustments.drops_signatures() {
                edits.remove(call.get(super::EXTRA_CONTENT));
            }
        }
        let reasoning = message.get("reasoning_content");
        if adjustments.drops_signatures() {
            edits.remove(message.get(super::REASONING_DETAILS));
        }
        if adjustments.needs_reasoning_content && !calls.is_empty() && !reasoning.is_present() {
            edits.remove(reasoning);
            edits.add(message, "reasoning_content", "");
        } else if adjustments.no_reasoning_content {
            edits.remove(reasoning);
        }
    }
    for tool in body.get("tools").items().filter(|_| is_thorough) {
        openai::repair_schema(tool.get("function").get("parameters"), edits);
    }
}

/// Gives the token limit the name and the size that the model takes. opencode sends the same one to
/// every model.
fn repair_limit(body: Node, to: &Target, edits: &mut Edits) {
    let names = ["max_tokens", "max_completion_tokens"];
    for name in names {
        let Some(asked) = body.get(name).number() else { continue };
        let wanted = to.adjustments.has_new_limit_name.map_or(name, |new| names[usize::from(new)]);
        let limit = asked.min(to.adjustments.max_tokens());
        if wanted != name {
            edits.remove(body.get(name));
            if !body.get(wanted).is_present() {
                edits.remove(body.get(wanted));
                edits.add(body, wanted, limit);
            }
        } else if limit < asked {
            edits.replace(body.get(name), limit);
        }
    }
}
