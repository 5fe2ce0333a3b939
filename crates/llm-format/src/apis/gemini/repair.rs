//! Repairs a request to generate content that goes to Gemini, and marks Gemini's signatures.

use super::{PLACEHOLDER_SIGNATURE, field, is_before_3, repeated, unwrapped};
use crate::Target;
use crate::apis::replayed::{self, Replayed, Verdict};
use crate::json::{Edits, Node};
use crate::signature::Stamp;

pub fn repair(body: Node, to: &Target, edits: &mut Edits) {
    let before_3 = is_before_3(to);
    let contents = repeated(unwrapped(body).get("contents"));
    let mut signatures = Vec::new();
    let mut turn = 0;
    for content in contents.clone() {
        // A client may keep each event of a stream as a content of its own.
        turn += usize::from(content.get("role").word() != "model");
        for holder in repeated(content.get("parts")) {
            let string = field(holder, "thoughtSignature");
            if string.is_present() && string.word() != PLACEHOLDER_SIGNATURE {
                signatures.push(Replayed { turn, holder, string });
            }
            // A stream ends with such a part, and Gemini refuses it in a request.
            if !string.is_present() && holder.members().all(Node::is_empty) {
                edits.remove(holder);
            }
            if before_3 && to.adjustments.checks_history() {
                edits.remove(
                    field(holder, "functionCall").or(field(holder, "functionResponse")).get("id"),
                );
            }
        }
    }
    for (Replayed { holder, string, .. }, verdict) in
        signatures.iter().zip(replayed::judge(&signatures, to))
    {
        let is_only_signed = holder
            .members()
            .all(|it| it.is_empty() || it.key() == string.key() || it.key() == "thought");
        match verdict {
            Verdict::Keep => {}
            Verdict::Restore(signature) => edits.replace(*string, signature.data),
            Verdict::Remove if is_only_signed => edits.remove(*holder),
            Verdict::Remove => edits.remove(*string),
        }
    }
    let mut is_first_call = true;
    for content in contents {
        is_first_call |= content.get("role").word() != "model";
        let parts = repeated(content.get("parts"));
        if parts.clone().next().is_some() && parts.clone().all(|part| edits.is_removed(part)) {
            edits.remove(content);
        }
        for part in parts.filter(|part| field(*part, "functionCall").is_present()) {
            let signature = field(part, "thoughtSignature");
            if std::mem::take(&mut is_first_call)
                && !before_3
                && (!signature.is_present() || edits.is_removed(signature))
            {
                edits.remove(signature);
                edits.add(part, "thoughtSignature", PLACEHOLDER_SIGNATURE);
            }
        }
    }
}

pub fn mark(reply: Node, stamp: &Stamp, edits: &mut Edits) {
    // Without `alt=sse`, a stream is one array of replies.
    let candidates = repeated(reply).flat_map(|reply| reply.get("candidates").items());
    let parts = candidates.flat_map(|candidate| candidate.get("content").get("parts").items());
    parts.for_each(|part| stamp.mark_in_place(part.get("thoughtSignature"), edits));
}
