//! Turns a conversation as a client keeps it into one that every provider takes.
//!
//! Afterwards the user speaks first and the turns alternate, apart from system messages that follow a
//! user's turn. No turn is empty. Every call has a valid, unique id and one result, which opens the
//! next turn. The only reasoning left is the target's own.
//!
//! A message comes out the same however many follow it. Prompt caches and signatures depend on that.

use std::collections::{HashMap, VecDeque};

use crate::Api;
use crate::codec::Capabilities;
use crate::json::{Parsed, Text};
use crate::losses::{Losses, Parameter};
use crate::names::CallIds;
use crate::request::{Block, Content, Message, Part, Request, Role, ToolResult};
use crate::signature::{Signed, Stamp};

/// Normalises the messages of a request to a target of this API. `stamp` is the target's own, and its
/// instruction, if it has one, is added at the end. Returns the ids of the calls.
pub fn normalise(
    request: &mut Request,
    api: Api,
    stamp: &Stamp,
    capabilities: Capabilities,
    losses: &Losses,
) -> Parsed<CallIds> {
    let mut messages = std::mem::take(&mut request.messages);
    let has_lost_tools =
        request.tools.is_empty() && messages.iter().any(|it| it.calls().next().is_some());
    let bound_from = match capabilities.binds_reasoning {
        true if has_lost_tools => messages.len(),
        true => request.tools_changed_at,
        false => 0,
    };
    keep_own_reasoning(&mut messages, api, stamp, bound_from);
    messages.iter_mut().for_each(remove_blanks);
    request.system.retain(|part| !is_blank(part));
    let ends_empty =
        messages.last().is_some_and(|it| it.role == Role::User && it.blocks.is_empty());

    let mut turns = Turns { request, capabilities, deferred: Vec::new(), has_answer: false };
    for message in messages.into_iter().filter(|it| !it.without_trailing_reasoning().is_empty()) {
        turns.add(message);
    }
    turns.end_user_turn();
    match turns.request.messages.last().map(|last| last.role) {
        Some(Role::Assistant) | None if ends_empty => {
            return Err(losses.reject(
                Parameter::Messages,
                "ends with an empty message, so there is nothing to answer",
            ));
        }
        // Most models refuse to go on with an answer of their own, which an agent does not mean anyway.
        Some(Role::Assistant)
            if turns.request.expects_agent_defaults && !ends_with_calls(turns.request) =>
        {
            turns.request.turn(Role::User).push(Block::text(Text::escaped("Continue.")));
        }
        Some(_) => {}
        None if turns.request.system.is_empty() => {
            return Err(losses.reject(Parameter::Messages, "must hold a message that is not empty"));
        }
        // Providers need a user's turn, where OpenAI answers instructions alone.
        None => {
            let parts = std::mem::take(&mut turns.request.system);
            turns.request.turn(Role::User).extend(parts.into_iter().map(Block::Part));
        }
    }
    turns.instruct(stamp.instruction.clone());
    turns.end_user_turn();
    if ends_with_calls(request) {
        request.turn(Role::User);
    }
    Ok(pair_calls(&mut request.messages))
}

fn ends_with_calls(request: &Request) -> bool {
    request.messages.last().is_some_and(|last| last.calls().next().is_some())
}

fn reasoning<'a, 'b>(message: &'a Message<'b>) -> impl Iterator<Item = &'a Signed<'b>> {
    message
        .blocks
        .iter()
        .filter_map(|it| if let Block::Reasoning(it) = it { Some(it) } else { None })
}

/// Removes the reasoning that the target did not sign or can no longer verify.
fn keep_own_reasoning(messages: &mut [Message], api: Api, target: &Stamp, bound_from: usize) {
    let is_own = |signed: &Signed| signed.stamp.is_from(api, target);
    let restarts = |message: &Message| reasoning(message).any(|it| is_own(it) && it.stamp.restarts);
    let first = match target.restarts {
        true => messages.len(),
        false => messages.iter().rposition(restarts).unwrap_or(0).max(bound_from),
    };
    for (index, message) in messages.iter_mut().enumerate() {
        let may_reason = index >= first && message.role == Role::Assistant;
        message.blocks.retain(|block| match block {
            Block::Reasoning(signed) => may_reason && is_own(signed),
            _ => true,
        });
    }
}

fn is_blank(part: &Part) -> bool {
    part.as_text().is_some_and(Text::is_blank)
}

fn remove_blanks(message: &mut Message) {
    message.blocks.retain_mut(|block| match block {
        Block::Part(part) => !is_blank(part),
        Block::Result(result) => {
            result.parts.retain(|part| !is_blank(part));
            if result.is_error && result.parts.is_empty() {
                result.parts.push(Part::text(Text::escaped("The call failed.")));
            }
            true
        }
        Block::Reasoning(_) | Block::Call(_) => true,
    });
}

/// Puts the messages back into a request, each where the provider allows it.
struct Turns<'r, 'a> {
    request: &'r mut Request<'a>,
    capabilities: Capabilities,
    /// System messages that wait for the end of the user's turn.
    deferred: Vec<Block<'a>>,
    /// True once the model has spoken. A change to `system` would then rewrite what it saw.
    has_answer: bool,
}

impl<'a> Turns<'_, 'a> {
    fn add(&mut self, message: Message<'a>) {
        match message.role {
            Role::System if self.has_answer => self.add_system(message.blocks),
            Role::System => {
                let part = |block| if let Block::Part(part) = block { Some(part) } else { None };
                self.request.system.extend(message.blocks.into_iter().filter_map(part));
            }
            Role::User => self.append(message),
            Role::Assistant => {
                if self.request.messages.is_empty() {
                    let opening = Block::text(Text::escaped("(The conversation begins.)"));
                    self.request.turn(Role::User).push(opening);
                }
                self.instruct(reasoning(&message).find_map(|it| it.stamp.instruction.clone()));
                // Nothing may stand between calls and their results.
                if !ends_with_calls(self.request) {
                    self.end_user_turn();
                }
                self.has_answer = true;
                self.append(message);
            }
        }
    }

    fn append(&mut self, mut message: Message<'a>) {
        match self.request.messages.last_mut() {
            Some(last) if last.role == message.role => last.blocks.append(&mut message.blocks),
            _ => self.request.messages.push(message),
        }
    }

    fn instruct(&mut self, instruction: Option<Text<'a>>) {
        if let Some(instruction) = instruction {
            self.add_system(vec![Block::text(instruction)]);
        }
    }

    fn add_system(&mut self, blocks: Vec<Block<'a>>) {
        if self.capabilities.system_messages || ends_with_calls(self.request) {
            self.deferred.extend(blocks);
        } else {
            self.request.turn(Role::User).extend(blocks.into_iter().map(as_reminder));
        }
    }

    fn end_user_turn(&mut self) {
        let blocks = std::mem::take(&mut self.deferred);
        match self.request.messages.last().map(|last| last.role) {
            _ if blocks.is_empty() => {}
            Some(Role::User | Role::System) if self.capabilities.system_messages => {
                self.append(Message { role: Role::System, blocks })
            }
            _ => self.request.turn(Role::User).extend(blocks.into_iter().map(as_reminder)),
        }
    }
}

/// Sets a system message's text apart from the user's own words, among which it will stand.
fn as_reminder(mut block: Block) -> Block {
    if let Block::Part(Part { content: Content::Text(text), .. }) = &mut block {
        *text =
            Text::escaped(format!("<system-reminder>\\n{}\\n</system-reminder>", text.as_str()));
    }
    block
}

/// Gives each call a valid id and exactly one result. A result that answers no call becomes text.
fn pair_calls<'a>(messages: &mut [Message<'a>]) -> CallIds {
    let mut ids = CallIds::default();
    let mut results = Vec::new();
    let mut waiting = HashMap::<Text, VecDeque<usize>>::new();
    for message in messages {
        if message.role == Role::Assistant {
            for block in &mut message.blocks {
                let Block::Call(call) = block else { continue };
                waiting.entry(call.id.clone()).or_default().push_back(results.len());
                call.id = ids.claim(std::mem::take(&mut call.id));
                results.push(ToolResult { id: call.id.clone(), ..ToolResult::default() });
            }
            continue;
        }
        let mut rest = Vec::new();
        for block in message.blocks.drain(..) {
            let Block::Result(mut result) = block else {
                rest.push(block);
                continue;
            };
            let mut answer = |id: &Text<'a>| waiting.get_mut(id).and_then(VecDeque::pop_front);
            if let Some(position) = answer(&result.id).or_else(|| answer(&result.name)) {
                result.id = std::mem::take(&mut results[position].id);
                results[position] = result;
            } else {
                let lead = format!("The result of the earlier tool call {}:", result.id.as_str());
                rest.push(Block::text(Text::escaped(lead)));
                rest.extend(result.parts.into_iter().map(Block::Part));
            }
        }
        for position in waiting.drain().flat_map(|(_, positions)| positions) {
            results[position]
                .parts
                .push(Part::text(Text::escaped("The call has given no result.")));
        }
        message.blocks.extend(results.drain(..).map(Block::Result).chain(rest));
    }
    ids
}
