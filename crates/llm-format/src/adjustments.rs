//! Learns from a provider's refusals what its model does not take.
//!
//! No table of models is complete, and an agent sends the settings of its own vendor's largest. So a
//! request that is refused for something that it can do without is sent again without it.

use crate::losses::{Losses, Parameter};
use crate::request::{Effort, ReasoningOptions, Request};
use crate::{Failure, Fault};

/// The words with which a server says that it lacks a parameter.
#[rustfmt::skip]
const LACK_WORDS: &[&str] = &[
    "unsupported", "not support", "doesn't support", "unknown", "unrecognized", "extra", "not permitted",
    "deprecated", "not enabled",
];
/// The words with which it says that it lacks one level of effort.
#[rustfmt::skip]
const LEVEL_WORDS: &[&str] = &[
    "unsupported value", "level", "xhigh", "'max'", "minimal", "'none'", "'low'", "budget 0", "budget to 0",
    "thinking budget", "disabled",
];

/// What a target's refusals have shown. The default is a target about which nothing is known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Adjustments {
    /// True if the server refuses `stream_options`.
    pub no_stream_options: bool,
    /// True if it takes only `max_completion_tokens`, and false if it takes only `max_tokens`.
    pub(crate) has_new_limit_name: Option<bool>,
    /// True if it refuses cache keys and markers, `verbosity` or the name of a user.
    pub(crate) no_hints: bool,
    /// True if it takes a system message only at the start.
    pub(crate) no_system_messages: bool,
    /// True if it takes only ids of nine letters and digits.
    pub(crate) short_ids: bool,
    /// True if it wants `reasoning_content` beside every earlier tool call.
    pub(crate) needs_reasoning_content: bool,
    /// True if it refuses `reasoning_content` in the history.
    pub(crate) no_reasoning_content: bool,
    /// True if it reasons, but gives no summary of that.
    pub(crate) no_summary: bool,

    pub(crate) no_reasoning: bool,
    no_sampling: bool,
    max_tokens: Option<u64>,
    /// True if a request that passes through is to be searched for faults in its history and tools.
    checks_history: bool,
    conversation: ConversationAdjustments,
}

/// The adjustments that are about one conversation, and not about the model.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct ConversationAdjustments {
    /// True if the provider cannot verify the signatures in the history.
    no_signatures: bool,
    /// True if the model cannot reason in the middle of a turn that began without reasoning.
    no_reasoning: bool,
    /// True if the model lacks the effort that was asked for, and is to get one from low to high.
    common_efforts: bool,
    /// True once the request has been refused for anything.
    checks_history: bool,
    /// True if the prompt leaves no room for the token limit.
    no_max_tokens: bool,
}

impl Adjustments {
    /// Takes in a refusal, and returns true if it showed something new. The caller then makes the
    /// request again, and sends it if it differs. Each thing is learned once, so that ends.
    pub fn learn(&mut self, failure: &Failure) -> bool {
        let before = *self;
        let parts = [Some(&failure.message), failure.code.as_ref(), failure.param.as_ref()];
        let text =
            parts.into_iter().flatten().map(|it| it.to_lowercase()).collect::<Vec<_>>().join(" ");
        let is_about_limit = has_any(
            &text,
            &[
                "max_tokens",
                "max_completion_tokens",
                "max_output_tokens",
                "maxoutputtokens",
                "tokens you requested",
            ],
        );
        match failure.fault {
            Fault::Request if matches!(failure.status, 400 | 404 | 422 | 500) => {
                self.learn_from(&text, is_about_limit)
            }
            Fault::ContextOverflow
                if is_about_limit
                    || has_any(&text, &["in the completion", "output tokens", "in the output"]) =>
            {
                self.conversation.no_max_tokens = true;
            }
            _ => {}
        }
        *self != before
    }

    fn learn_from(&mut self, text: &str, is_about_limit: bool) {
        let has = |words: &[&str]| has_any(text, words);
        // What is remembered holds for every user, so it must be a lack of the model's, and not one
        // request's wrong value.
        let is_unknown = has(LACK_WORDS);
        self.conversation.checks_history = true;
        // Such a message names a tool, and a tool's name may hold any of the words below.
        if has(&["schema", "arguments"]) && !has(&["unrecognized request arguments"]) {
            self.checks_history = true;
        } else if has(&["must start with a thinking block", "expected `thinking`"]) {
            self.conversation.no_reasoning = true;
        } else if has(&["reasoning_content"]) && has(&["missing", "must be passed"]) {
            self.needs_reasoning_content = true;
        } else if has(&["reasoning_content"]) {
            self.no_reasoning_content = true;
        } else if has(&["encrypted content is not supported"]) {
            self.no_reasoning = true;
        } else if has(&["missing a thought_signature", "missing a `thought_signature`"]) {
            self.checks_history = true;
        } else if has(&[
            "signature",
            "encrypted",
            "redacted_thinking",
            "item with id 'rs_",
            "of type 'reasoning'",
            "blocks in the latest assistant",
        ]) {
            self.conversation.no_signatures = true;
        } else if has(&["stream_options", "include_usage"]) {
            self.no_stream_options = true;
        } else if has(&["temperature", "top_p", "top_k", "topp", "topk"]) {
            self.no_sampling |= is_unknown;
        } else if is_about_limit && is_unknown && has(&["max_completion_tokens"]) {
            // The name that is refused comes before any that is suggested.
            let refuses_old = text
                .find("max_tokens")
                .is_some_and(|old| text.find("max_completion_tokens").is_some_and(|new| old < new));
            self.has_new_limit_name.get_or_insert(refuses_old);
        } else if is_about_limit && !has(&["budget_tokens"]) {
            self.max_tokens = self.max_tokens.or(limit_in(text));
        } else if has(&["reasoning.summary", "reasoning summaries"]) {
            self.no_summary = true;
        } else if has(&["reasoning", "thinking", "effort"]) {
            let is_level = has(LEVEL_WORDS) && !has(&["function tools"]);
            self.conversation.common_efforts |= is_level;
            self.no_reasoning |= is_unknown && !is_level;
        } else if has(&[
            "prompt_cache",
            "cache_control",
            "cachepoint",
            "prompt caching",
            "verbosity",
            "safety_identifier",
        ]) {
            self.no_hints = true;
        } else if has(&["role 'system'", "role \"system\"", "system message", "role `system`"]) {
            self.no_system_messages = true;
        } else if has(&["length of 9", "length 9"]) {
            self.short_ids = true;
        } else {
            self.checks_history = true;
        }
    }

    /// Returns the part that is about the model, which holds for other conversations too.
    pub fn lasting(self) -> Self {
        Self { conversation: ConversationAdjustments::default(), ..self }
    }

    /// Returns true if the request goes without the signatures in its history.
    pub fn drops_signatures(&self) -> bool {
        self.conversation.no_signatures
    }

    pub(crate) fn checks_history(&self) -> bool {
        self.checks_history
            || self.short_ids
            || self.needs_reasoning_content
            || self.no_reasoning_content
            || self.conversation.checks_history
    }

    /// Returns true if a turn that began without reasoning must go on without it.
    pub(crate) fn needs_leading_reasoning(&self) -> bool {
        self.conversation.no_reasoning
    }

    /// Returns true if the name or the size of a request's token limit may have to change.
    pub(crate) fn changes_limit(&self) -> bool {
        self.has_new_limit_name.is_some() || self.max_tokens.is_some()
    }

    /// Returns the model's limit on an answer's tokens, if that is known.
    pub(crate) fn max_tokens(&self) -> u64 {
        self.max_tokens.unwrap_or(u64::MAX)
    }

    /// Takes out of a request the hints that the model refuses. What the client insists on stays, so
    /// that it gets the provider's own error.
    pub(crate) fn apply(&self, request: &mut Request, losses: &mut Losses) {
        if losses.is_hint(Parameter::Reasoning) {
            let reasoning = &mut request.reasoning;
            if self.no_reasoning {
                losses.lacks(Parameter::Reasoning, reasoning.is_wanted);
                *reasoning = ReasoningOptions::default();
            } else if self.conversation.common_efforts {
                reasoning.budget = None;
                reasoning.effort = reasoning.effort.map(|it| it.clamp(Effort::Low, Effort::High));
            }
        }
        if self.no_sampling && losses.is_hint(Parameter::Temperature) {
            let sampling = &mut request.sampling;
            losses.lacks(Parameter::Temperature, sampling.temperature.take().is_some());
            losses.lacks(Parameter::TopP, sampling.top_p.take().is_some());
            losses.lacks(Parameter::TopK, sampling.top_k.take().is_some());
        }
        if losses.is_hint(Parameter::MaxTokens) {
            // The room that is left is less than the limit, so the limit still holds.
            losses.lacks(
                Parameter::MaxTokens,
                self.conversation.no_max_tokens && request.max_tokens.take().is_some(),
            );
            request.max_tokens = request.max_tokens.map(|asked| asked.min(self.max_tokens()));
        }
    }
}

fn has_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.contains(word))
}

/// Finds the model's limit in a message that may also give the request's larger one.
fn limit_in(message: &str) -> Option<u64> {
    let numbers = message.split([' ', ',', '=']).filter_map(|word| {
        word.trim_matches(|letter: char| letter.is_ascii_punctuation()).parse::<u64>().ok()
    });
    let limit = numbers.filter(|number| *number >= 1024).min()?;
    Some(limit - u64::from(message.contains("exclusive")))
}
