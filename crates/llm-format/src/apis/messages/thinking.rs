//! Chooses how Claude is to think, which decides its token limit and its sampling too.

use super::{BOUND_THINKING, version};
use crate::codec::Outgoing;
use crate::json::{Lazy, Node, Value};
use crate::losses::{Losses, Parameter};
use crate::request::{Block, Effort, Request, Role, Sampling};
use crate::target::Version;

const MIN_BUDGET: u64 = 1024;
/// The budget if the client asks for reasoning and does not say how much.
const DEFAULT_BUDGET: u64 = 8192;
/// From this version on, Claude takes a level of effort and not a budget.
const ADAPTIVE: Version = (4, 6);

#[derive(Clone, Copy)]
enum Mode<'a> {
    Unset,
    Disabled,
    Adaptive,
    Budget(u64),
    /// The client gave Anthropic's own parameter.
    Given(Node<'a>),
}

/// The parameters of one request that depend on its thinking.
pub struct Thinking<'a> {
    mode: Mode<'a>,
    pub effort: Option<&'static str>,
    pub max_tokens: u64,
    pub sampling: Sampling,
}

impl<'a> Thinking<'a> {
    pub fn new(outgoing: &Outgoing<'a>, losses: &mut Losses) -> Self {
        let &Outgoing { request, to, .. } = outgoing;
        let version = version(to);
        let mut mode = choose_mode(outgoing, losses);
        if mode.kind() == "enabled" && request.forces_a_call() {
            let given_up = if losses.is_hint(Parameter::Reasoning) {
                Parameter::Reasoning
            } else {
                Parameter::ToolChoice
            };
            losses.conflict(given_up, "cannot force a call while this model reasons");
            mode = Mode::Unset;
        }
        // A turn that another model began has no thinking, and Claude cannot start in the middle.
        let must_lead = mode.kind() == "enabled" || to.adjustments.needs_leading_reasoning();
        if must_lead && is_in_turn_without_thinking(request) {
            losses.drop_parameter(if matches!(mode, Mode::Given(_)) {
                Parameter::Thinking
            } else {
                Parameter::Reasoning
            });
            mode = Mode::Unset;
        }
        let effort =
            request.reasoning.effort.filter(|_| version >= ADAPTIVE).and_then(
                |effort| match effort {
                    Effort::None if version < BOUND_THINKING => None,
                    Effort::Xhigh if version == ADAPTIVE => Some(Effort::High),
                    effort => Some(effort.max(Effort::Low)),
                },
            );
        let budget = match mode {
            Mode::Budget(tokens) => tokens,
            Mode::Given(thinking) => thinking.get("budget_tokens").number().unwrap_or(0),
            Mode::Unset | Mode::Disabled | Mode::Adaptive => 0,
        };
        // With the largest budget, no model of the version refuses these.
        let default = match version {
            _ if version < (3, 7) => 4096,
            _ if version >= (4, 5) && request.expects_agent_defaults => 32_000,
            _ => 16_000_u64,
        };
        Self {
            mode,
            effort: effort.map(Effort::name),
            max_tokens: request
                .max_tokens
                .unwrap_or(default.saturating_add(budget).min(to.adjustments.max_tokens())),
            sampling: sampling(
                request.sampling,
                matches!(mode.kind(), "enabled" | "adaptive"),
                version,
                losses,
            ),
        }
    }

    /// Describes the `thinking` parameter.
    pub fn parameter(&self) -> Option<impl Value> {
        (!matches!(self.mode, Mode::Unset)).then_some(Lazy(|out| match self.mode {
            Mode::Given(thinking) => thinking.write(out),
            Mode::Budget(tokens) => obj! { "type": "enabled", "budget_tokens": tokens }.write(out),
            Mode::Adaptive => obj! { "type": "adaptive", "display": "summarized" }.write(out),
            Mode::Disabled | Mode::Unset => obj! { "type": "disabled" }.write(out),
        }))
    }
}

impl<'a> Mode<'a> {
    fn kind(self) -> &'a str {
        match self {
            Self::Unset | Self::Disabled => "disabled",
            Self::Adaptive => "adaptive",
            Self::Budget(_) => "enabled",
            Self::Given(thinking) => thinking.kind(),
        }
    }
}

fn choose_mode<'a>(&Outgoing { request, to, .. }: &Outgoing<'a>, losses: &mut Losses) -> Mode<'a> {
    let (reasoning, version) = (request.reasoning, version(to));
    match reasoning.thinking {
        Some(thinking) => Mode::Given(thinking),
        None if reasoning.effort == Some(Effort::None) && version < BOUND_THINKING => {
            Mode::Disabled
        }
        None if !reasoning.is_wanted => Mode::Unset,
        None if version >= ADAPTIVE => Mode::Adaptive,
        None if request.max_tokens.is_some_and(|limit| limit <= MIN_BUDGET) => {
            losses.conflict(Parameter::Reasoning, "needs a token limit above 1024 on this model");
            Mode::Unset
        }
        None => {
            let room = request.max_tokens.unwrap_or(to.adjustments.max_tokens()) / 2;
            Mode::Budget(reasoning.tokens().unwrap_or(DEFAULT_BUDGET).min(room).max(MIN_BUDGET))
        }
    }
}

/// Returns true if the request goes on with a tool loop whose first step has no thinking.
fn is_in_turn_without_thinking(request: &Request) -> bool {
    let turn = request
        .messages
        .iter()
        .rev()
        .take_while(|it| it.role != Role::User || it.results().next().is_some());
    let first = turn.filter(|message| message.role == Role::Assistant).last();
    first.is_some_and(|message| !matches!(message.blocks.first(), Some(Block::Reasoning(_))))
}

fn sampling(
    mut sampling: Sampling,
    thinks: bool,
    version: Version,
    losses: &mut Losses,
) -> Sampling {
    // Both default to 1, and some models refuse them together, or at any other value.
    sampling.temperature.take_if(|temperature| *temperature == 1.0);
    sampling.top_p.take_if(|top_p| *top_p == 1.0);
    if sampling.temperature.take_if(|temperature| *temperature > 1.0).is_some() {
        losses.conflict(Parameter::Temperature, "must be at most 1 for this model's provider");
    } else if sampling.temperature.take_if(|_| thinks).is_some() {
        losses.conflict(Parameter::Temperature, "cannot be set while this model reasons");
    }
    if losses.is_hint(Parameter::Temperature) {
        let samples = !thinks && version <= ADAPTIVE;
        sampling.temperature =
            losses.keep_if(samples, Parameter::Temperature, sampling.temperature);
        sampling.top_p = losses.keep_if(
            samples && sampling.temperature.is_none(),
            Parameter::TopP,
            sampling.top_p,
        );
        sampling.top_k = losses.keep_if(samples, Parameter::TopK, sampling.top_k);
    }
    sampling
}
