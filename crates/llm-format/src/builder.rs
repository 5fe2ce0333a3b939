//! Puts a reply together from what a provider's reader finds, and tells the client's writer of each
//! step.
//!
//! Providers are untidy: they interleave calls, repeat ids, and say `stop` after a call. The builder
//! hides that, so that a reader only reports what it sees, and a writer gets well-formed events.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::codec::StreamWriter;
use crate::json::{Text, Writer};
use crate::meter::text_tokens;
use crate::names::CallIds;
use crate::reply::{
    BlockKind, Choice, Event, OutputBlock, Position, Reply, ReplyContext, StopReason,
};
use crate::signature::Signature;
use crate::usage::ReportedUsage;
use crate::{Failure, Tokens};

/// The limit on what one reply keeps in memory.
const MAX_BYTES: usize = 32 << 20;
/// Each block and each answer counts as this much against the limit, which keeps them few.
const BLOCK_BYTES: usize = 4096;

/// A tool call that a provider has begun.
#[derive(Default)]
pub struct NewCall<'a> {
    /// The number by which the provider's later events refer to the call.
    pub key: u64,
    /// The provider's id, which is empty if it gave none.
    pub id: Text<'a>,
    pub name: Text<'a>,
    /// A signature that came on the call, for the reasoning that led to it.
    pub signature: Option<Signature>,
}

pub struct ReplyBuilder {
    context: Arc<ReplyContext>,
    /// Seeds the ids that a provider leaves out.
    seed: String,
    call_ids: CallIds,
    /// The index of the answer that is being read, and that answer.
    choice: u64,
    answer: Answer,
    other_answers: BTreeMap<u64, Answer>,
    /// The usage that the provider has reported so far.
    pub usage: Option<ReportedUsage>,
    bytes: usize,
    failure: Option<Failure>,
    stream: Option<Box<dyn StreamWriter>>,
    /// The events that have been written and not yet taken.
    pub out: Writer,
}

#[derive(Default)]
struct Answer {
    blocks: Vec<OutputBlock>,
    stop: Option<StopReason>,
    /// True if the last block can still grow.
    is_open: bool,
    /// The key of the last call that started.
    call_key: u64,
    /// The calls that began before the open one was complete, with their arguments.
    waiting: Vec<(NewCall<'static>, Text<'static>)>,
    /// Text that cannot start a block yet, because it is blank or a call is incomplete.
    held_text: Text<'static>,
    /// The signatures that came while a call was incomplete.
    held_signatures: Vec<Signature>,
}

impl ReplyBuilder {
    pub fn new(
        context: Arc<ReplyContext>,
        seed: &str,
        stream: Option<Box<dyn StreamWriter>>,
    ) -> Self {
        Self {
            call_ids: context.call_ids.clone(),
            context,
            seed: seed.to_owned(),
            choice: 0,
            answer: Answer::default(),
            other_answers: BTreeMap::new(),
            usage: None,
            bytes: 0,
            failure: None,
            stream,
            out: Writer::default(),
        }
    }

    /// Makes what follows part of the answer with this index.
    pub fn select(&mut self, choice: u64) {
        if choice != self.choice {
            let next = self.other_answers.remove(&choice).unwrap_or_else(|| {
                self.bytes += BLOCK_BYTES;
                Answer::default()
            });
            self.other_answers.insert(self.choice, std::mem::replace(&mut self.answer, next));
            self.choice = choice;
        }
    }

    /// Adds to the answer's text. A block of nothing but white space is never made, since Anthropic
    /// would refuse it on the next turn.
    pub fn text(&mut self, text: &Text) {
        if self.open_kind() == Some(&BlockKind::Text) {
            self.extend(text);
        } else if !text.is_empty() {
            self.bytes += text.as_str().len();
            let is_waiting = !text.is_blank() && !self.answer.held_text.is_blank();
            self.answer.held_text.push(text);
            if !text.is_blank() && !is_waiting && !self.is_in_call() {
                self.release_text();
            }
        }
    }

    /// Adds to the text of the model's reasoning.
    pub fn reasoning(&mut self, text: &Text) {
        if !text.is_empty() && !self.is_in_call() {
            if !self.is_reasoning() {
                self.start(BlockKind::Reasoning(None));
            }
            self.extend(text);
        }
    }

    /// Returns true if a block of reasoning is open.
    pub fn is_reasoning(&self) -> bool {
        matches!(self.open_kind(), Some(BlockKind::Reasoning(_)))
    }

    /// Returns true if a block of text is open.
    pub fn is_writing(&self) -> bool {
        self.open_kind() == Some(&BlockKind::Text)
    }

    /// Signs the open reasoning. If that is signed already, or none is open, a block with no text
    /// takes the signature.
    pub fn sign(&mut self, signature: Signature) {
        self.bytes += signature.data.as_str().len();
        if self.is_in_call() {
            self.bytes += BLOCK_BYTES;
            return self.answer.held_signatures.push(signature);
        }
        if self.open_kind() != Some(&BlockKind::Reasoning(None)) {
            self.start(BlockKind::Reasoning(None));
        }
        if let Some(block) = self.answer.blocks.last_mut() {
            block.kind = BlockKind::Reasoning(Some(signature));
        }
    }

    /// Begins a tool call.
    pub fn call(&mut self, call: NewCall) {
        let has_call =
            || self.answer.blocks.iter().any(|block| matches!(block.kind, BlockKind::Call { .. }));
        if self.context.one_call && has_call() {
            // Its arguments must not join those of the first.
            if call.key == self.answer.call_key {
                self.stop_block();
            }
        } else if self.is_in_call() {
            self.bytes += BLOCK_BYTES + call.id.as_str().len() + call.name.as_str().len();
            let NewCall { key, id, name, signature } = call;
            let call = NewCall { key, id: id.into_owned(), name: name.into_owned(), signature };
            self.answer.waiting.push((call, Text::default()));
        } else {
            self.start_call(call);
        }
    }

    /// Adds to the text of a call's arguments.
    pub fn arguments(&mut self, key: u64, text: &Text) {
        if let Some((_, held)) = self.answer.waiting.iter_mut().rfind(|(call, _)| call.key == key) {
            self.bytes += text.as_str().len();
            held.push(text);
        } else if self.answer.call_key == key && self.is_calling() {
            self.extend(text);
        }
    }

    /// Stops the open block, so that what follows starts another.
    pub fn close(&mut self) {
        self.stop_block();
        for (call, arguments) in std::mem::take(&mut self.answer.waiting) {
            self.start_call(call);
            self.extend(&arguments);
            self.stop_block();
        }
        for signature in std::mem::take(&mut self.answer.held_signatures) {
            self.sign(signature);
            self.stop_block();
        }
        if !self.answer.held_text.is_blank() {
            self.release_text();
            self.stop_block();
        }
    }

    /// Notes why the answer ended. The first reason counts.
    pub fn finish(&mut self, reason: StopReason) {
        self.answer.stop.get_or_insert(reason);
    }

    /// Notes the usage, if the provider reported any.
    pub fn report(&mut self, usage: Option<ReportedUsage>) {
        self.usage = usage.or(self.usage);
    }

    /// Counts bytes that a reader keeps against the reply's limit.
    pub fn count_bytes(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    /// Notes that the reply cannot be used.
    pub fn fail(&mut self, problem: &str) {
        self.failure.get_or_insert_with(|| Failure::new(502, problem));
    }

    /// Returns the failure that has been noted, if there is one.
    pub fn check(&mut self) -> Result<(), Failure> {
        if self.bytes > MAX_BYTES {
            self.fail("the answer is too large to translate");
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Stops every block, and returns the reply. A stream gets its closing events.
    pub fn end(&mut self) -> Result<Reply, Failure> {
        let mut choices = BTreeMap::new();
        loop {
            self.close();
            if self.answer.blocks.is_empty() && !self.answer.held_text.is_empty() {
                self.release_text();
                self.stop_block();
            }
            let Answer { blocks, stop, .. } = std::mem::take(&mut self.answer);
            let has_calls = blocks.iter().any(|block| matches!(block.kind, BlockKind::Call { .. }));
            let stop = match stop.unwrap_or_default() {
                StopReason::End | StopReason::ToolUse if has_calls => StopReason::ToolUse,
                StopReason::ToolUse => StopReason::End,
                other => other,
            };
            choices.insert(self.choice, Choice { blocks, stop });
            let Some(next) = self.other_answers.pop_first() else { break };
            (self.choice, self.answer) = next;
        }
        let estimate = || {
            let blocks = choices.values().flat_map(|choice| &choice.blocks);
            let output = text_tokens(blocks.map(|block| block.text.as_str().len()).sum()) as u64;
            let tokens = Tokens { input: self.context.input_tokens, output, ..Tokens::default() };
            ReportedUsage { tokens, reasoning: None }
        };
        let reply = Reply { usage: self.usage.unwrap_or_else(estimate), choices };
        let (blocks, stop) = reply.first();
        let has_summary =
            stop != StopReason::Refusal && blocks.iter().any(|it| it.kind == BlockKind::Text);
        if self.context.compacts && !has_summary {
            self.fail("the model wrote no summary of the conversation");
        }
        self.check()?;
        if let Some(stream) = &mut self.stream {
            stream.end(&reply, &mut self.out);
        }
        Ok(reply)
    }

    /// Ends a stream as a failure.
    pub fn abort(&mut self, failure: &Failure) {
        if let Some(stream) = &mut self.stream {
            stream.fail(failure, &mut self.out);
        }
    }

    fn open_kind(&self) -> Option<&BlockKind> {
        self.answer.blocks.last().filter(|_| self.answer.is_open).map(|block| &block.kind)
    }

    fn is_calling(&self) -> bool {
        matches!(self.open_kind(), Some(BlockKind::Call { .. }))
    }

    /// Returns true if more of a call's arguments must come before anything else can start.
    pub fn is_in_call(&self) -> bool {
        let is_incomplete = |block: &OutputBlock| block.arguments().is_none();
        self.is_calling()
            && (!self.answer.waiting.is_empty()
                || self.answer.blocks.last().is_some_and(is_incomplete))
    }

    fn release_text(&mut self) {
        let text = std::mem::take(&mut self.answer.held_text);
        self.start(BlockKind::Text);
        self.extend(&text);
    }

    fn start_call(&mut self, call: NewCall) {
        let Some(tool) = self.context.tools.find(call.name) else {
            self.stop_block();
            return self.fail("the model called a tool that `tool_choice` does not allow");
        };
        if let Some(signature) = call.signature {
            self.sign(signature);
        }
        let made_up = || {
            Text::escaped(format!(
                "call_{}_{}_{}",
                self.seed,
                self.choice,
                self.answer.blocks.len()
            ))
        };
        let id = call.id.nonempty().unwrap_or_else(made_up);
        let id = self.call_ids.claim(id).into_owned();
        self.bytes += tool.name.name.as_str().len();
        self.answer.call_key = call.key;
        self.start(BlockKind::Call { id, tool });
    }

    fn start(&mut self, kind: BlockKind) {
        self.stop_block();
        if self.answer.held_text.is_blank() {
            self.answer.held_text = Text::default();
        }
        self.bytes += BLOCK_BYTES;
        self.answer.blocks.push(OutputBlock { kind, text: Text::default() });
        self.answer.is_open = true;
        self.emit(Event::Start);
    }

    fn extend(&mut self, text: &Text) {
        if let Some(block) =
            self.answer.blocks.last_mut().filter(|_| self.answer.is_open && !text.is_empty())
        {
            self.bytes += text.as_str().len();
            block.text.push(text);
            self.emit(Event::Delta(text));
        }
    }

    fn stop_block(&mut self) {
        let Some(block) = self.answer.blocks.last().filter(|_| self.answer.is_open) else { return };
        if matches!(block.kind, BlockKind::Call { .. }) && block.text.is_blank() {
            self.extend(&Text::escaped("{}"));
        }
        self.emit(Event::Stop);
        self.answer.is_open = false;
    }

    fn emit(&mut self, event: Event) {
        if let (Some(stream), Some(block)) = (&mut self.stream, self.answer.blocks.last()) {
            let position =
                Position { choice: self.choice, index: self.answer.blocks.len() - 1, block };
            stream.event(position, event, &mut self.out);
        }
    }
}
