//! Defines the form that a reply has between the provider's API and the client's: ordered blocks, and
//! the events that start, extend and stop each of them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use greenroom_protocol::Object;

use crate::json::{Document, Text, compact, is_object};
use crate::names::CallIds;
use crate::signature::{Signature, Stamp};
use crate::tools::{ClientTool, ToolTable};
use crate::usage::ReportedUsage;

/// What a reply's translation needs to know about its request.
pub struct ReplyContext {
    /// The members of the client's request.
    pub request: Object,
    pub stamp: Stamp,
    pub tools: ToolTable,
    /// The ids of the calls in the history.
    pub call_ids: CallIds,
    /// True if the client is to get only the first call of an answer.
    pub one_call: bool,
    /// The estimate of the prompt, for a provider that reports no usage.
    pub input_tokens: u64,
    /// True if the answer is a summary that stands in for the conversation.
    pub compacts: bool,
}

/// A model's reply, in no API's format.
#[derive(Default)]
pub struct Reply {
    /// The answers by their index. There is only the first, unless the request asked for more.
    pub choices: BTreeMap<u64, Choice>,
    pub usage: ReportedUsage,
}

impl Reply {
    /// Returns the blocks and the stop reason of the first answer.
    pub fn first(&self) -> (&[OutputBlock], StopReason) {
        self.choices.values().next().map_or((&[], StopReason::End), |it| (&it.blocks, it.stop))
    }
}

#[derive(Default)]
pub struct Choice {
    pub blocks: Vec<OutputBlock>,
    pub stop: StopReason,
}

#[derive(Clone, Debug)]
pub struct OutputBlock {
    pub kind: BlockKind,
    /// The text so far. For a call, it is the text of the arguments.
    pub text: Text<'static>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BlockKind {
    Text,
    /// The signature is known by the time that the block stops.
    Reasoning(Option<Signature>),
    Call {
        id: Text<'static>,
        tool: ClientTool,
    },
}

impl OutputBlock {
    pub fn signature(&self) -> Option<&Signature> {
        if let BlockKind::Reasoning(signature) = &self.kind { signature.as_ref() } else { None }
    }

    /// Returns the mark for a block of reasoning, whose text the client returns beside it.
    pub fn mark(&self, stamp: &Stamp) -> String {
        stamp.mark(self.signature().map(|signature| (None, signature)))
    }

    /// Returns a call's arguments on one line, or None if they are cut off or otherwise not an object.
    pub fn arguments(&self) -> Option<String> {
        let text = self.text.unescape();
        is_object(&text)
            .then(|| if text.contains(['\n', '\r']) { compact(&text) } else { text.into() })
    }

    /// Returns the input of a call to a free-form tool. A model may have given it another name than
    /// `input`, or have written it with no object around it.
    pub fn free_form_input(&self) -> Cow<'_, Text<'static>> {
        let read = |arguments: String| {
            let document = Document::of(&arguments)?;
            let (input, mut members) = (document.root().get("input"), document.root().members());
            let input = input.present().or(members.next().filter(|_| members.next().is_none()))?;
            input.is_string().then(|| input.text().into_owned())
        };
        self.arguments().and_then(read).map_or(Cow::Borrowed(&self.text), Cow::Owned)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum StopReason {
    #[default]
    End,
    StopSequence,
    ToolUse,
    MaxTokens,
    /// The model or a filter withheld the answer, or the rest of it.
    Refusal,
}

/// A step of a streamed answer. Within one answer, a block stops before the next starts.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    Start,
    /// Text was added to the block. It is never empty.
    Delta(&'a Text<'a>),
    Stop,
}

/// The block that an event is about.
#[derive(Clone, Copy)]
pub struct Position<'a> {
    pub choice: u64,
    /// The number of blocks that the answer has before this one.
    pub index: usize,
    pub block: &'a OutputBlock,
}

/// The signed reasoning that waits for a block to carry it, in an API whose clients do not return
/// reasoning itself.
#[derive(Default)]
pub struct PendingReasoning(Vec<OutputBlock>);

impl PendingReasoning {
    pub fn add(&mut self, block: &OutputBlock) {
        self.0.extend(block.signature().map(|_| block.clone()));
    }

    /// Returns the mark for all that waits, or None if nothing does.
    pub fn take_mark(&mut self, stamp: &Stamp) -> Option<String> {
        let blocks = Some(std::mem::take(&mut self.0)).filter(|blocks| !blocks.is_empty())?;
        Some(
            stamp.mark(
                blocks.iter().filter_map(|block| Some((Some(&block.text), block.signature()?))),
            ),
        )
    }
}
