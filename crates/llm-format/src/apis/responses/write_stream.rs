//! Writes the events of a response for a client.

use std::sync::Arc;

use super::ITEM_ID_INFIX;
use super::write_reply::{self, compaction_item, incomplete_reason, item, item_id, part};
use crate::codec::StreamWriter;
use crate::json::{Lazy, NULL, Raw, Text, Value, Writer, nullable};
use crate::reply::{BlockKind, Event, OutputBlock, Position, Reply, ReplyContext};
use crate::request::ToolKind;
use crate::{Api, Failure, Fault, ResponseMeta};

pub fn stream(context: Arc<ReplyContext>, meta: ResponseMeta) -> Box<dyn StreamWriter> {
    let events = Events {
        id: format!("resp{ITEM_ID_INFIX}{}", meta.id),
        meta,
        sequence: 0,
        item_id: Text::default(),
        index: 0,
    };
    Box::new(Stream { context, events, has_part: false })
}

/// Ends a stream that the gateway has not translated. `id` is that of its `response.created`, if one has
/// been sent.
pub fn write_failure(failure: &Failure, id: Option<&str>, out: &mut Writer) {
    let meta = ResponseMeta { model: String::new(), created: 0, id: String::new() };
    let own_id = || format!("resp{ITEM_ID_INFIX}failed");
    let sequence = u64::from(id.is_some());
    Events {
        id: id.map_or_else(own_id, str::to_owned),
        meta,
        sequence,
        item_id: Text::default(),
        index: 0,
    }
    .fail(failure, out);
}

/// Numbers the events of one response.
struct Events {
    id: String,
    meta: ResponseMeta,
    sequence: u64,
    /// The id and the index of the open item.
    item_id: Text<'static>,
    index: usize,
}

impl Events {
    fn send(&mut self, kind: &str, members: impl FnOnce(&Self, &mut Writer), out: &mut Writer) {
        out.event(
            Some(kind),
            obj! { "type": kind, "sequence_number": self.sequence; |out| members(self, out) },
        );
        self.sequence += 1;
    }

    /// Describes the response while it has no output.
    fn unfinished(&self, status: &str, error: impl Value) -> impl Value {
        Lazy(move |out| {
            let response = obj! {
                "id": &*self.id,
                "object": "response",
                "created_at": self.meta.created,
                "status": status,
                "error": error,
                "model": &*self.meta.model,
                "output": Raw("[]"),
                "parallel_tool_calls": true,
                "tool_choice": "auto",
                "tools": Raw("[]"),
            };
            response.write(out);
        })
    }

    fn begin(&mut self, out: &mut Writer) {
        if self.sequence == 0 {
            for kind in ["response.created", "response.in_progress"] {
                self.send(
                    kind,
                    |events, out| out.member("response", events.unfinished("in_progress", NULL)),
                    out,
                );
            }
        }
    }

    fn send_item(&mut self, kind: &str, item: impl Value, out: &mut Writer) {
        let members = |events: &Self, out: &mut Writer| {
            out.member("output_index", events.index);
            out.member("item", item);
        };
        self.send(kind, members, out);
    }

    /// Sends an event about the text of the open item, with one member of its own.
    fn send_within(
        &mut self,
        kind: &str,
        block: &OutputBlock,
        key: &str,
        value: impl Value,
        out: &mut Writer,
    ) {
        let members = |events: &Self, out: &mut Writer| {
            out.member("item_id", &events.item_id);
            out.member("output_index", events.index);
            match &block.kind {
                BlockKind::Text => out.member("content_index", 0_u64),
                BlockKind::Reasoning(_) => out.member("summary_index", 0_u64),
                BlockKind::Call { tool, .. } => {
                    out.member("name", (key == "arguments").then_some(&tool.name.name))
                }
            }
            out.member(key, value);
            out.member("logprobs", kind.starts_with("response.output_text").then_some(Raw("[]")));
        };
        self.send(kind, members, out);
    }

    /// SDKs raise on `error`, and Codex reads only `response.failed`. It tries again unless the code is
    /// one that it knows to be final.
    fn fail(&mut self, failure: &Failure, out: &mut Writer) {
        self.begin(out);
        let message = failure.message_for(Api::Responses);
        let code = match failure.fault {
            Fault::ContextOverflow => "context_length_exceeded",
            Fault::Account => "insufficient_quota",
            Fault::RateLimit => "rate_limit_exceeded",
            Fault::Request => failure
                .code
                .as_deref()
                .filter(|it| it.contains("_policy") && !it.starts_with("content"))
                .unwrap_or("invalid_prompt"),
            Fault::Key | Fault::Model | Fault::Route | Fault::Overloaded | Fault::Provider => {
                "server_error"
            }
        };
        let members = |_: &Self, out: &mut Writer| {
            out.member("code", code);
            out.member("message", &*message);
            out.member("param", nullable(failure.param.as_deref()));
            out.member(
                "error",
                failure.body(Api::Responses).at(&["error"]).as_ref().map(|it| Raw(it.text())),
            );
        };
        self.send("error", members, out);
        let error = obj! { "code": code, "message": &*message };
        self.send(
            "response.failed",
            |events, out| out.member("response", events.unfinished("failed", error)),
            out,
        );
    }
}

struct Stream {
    context: Arc<ReplyContext>,
    events: Events,
    /// True if the open message or reasoning has been given its part.
    has_part: bool,
}

/// Returns the events that add a part, extend its text, end its text and end it.
fn part_events(block: &OutputBlock) -> [&'static str; 4] {
    match block.kind {
        BlockKind::Text => [
            "response.content_part.added",
            "response.output_text.delta",
            "response.output_text.done",
            "response.content_part.done",
        ],
        _ => [
            "response.reasoning_summary_part.added",
            "response.reasoning_summary_text.delta",
            "response.reasoning_summary_text.done",
            "response.reasoning_summary_part.done",
        ],
    }
}

impl Stream {
    fn extend(&mut self, block: &OutputBlock, text: &Text, out: &mut Writer) {
        match &block.kind {
            BlockKind::Text | BlockKind::Reasoning(_) => {
                let [added, delta, ..] = part_events(block);
                if !std::mem::replace(&mut self.has_part, true) {
                    self.events.send_within(
                        added,
                        block,
                        "part",
                        part(block, &Text::default()),
                        out,
                    );
                }
                self.events.send_within(delta, block, "delta", text, out);
            }
            BlockKind::Call { tool, .. } if tool.kind == ToolKind::Function => {
                self.events.send_within(
                    "response.function_call_arguments.delta",
                    block,
                    "delta",
                    text,
                    out,
                );
            }
            // A free-form input is known only once its arguments are complete.
            BlockKind::Call { .. } => {}
        }
    }

    fn stop(&mut self, block: &OutputBlock, out: &mut Writer) {
        let events = &mut self.events;
        match &block.kind {
            BlockKind::Call { tool, .. } if tool.kind == ToolKind::Function => {
                events.send_within(
                    "response.function_call_arguments.done",
                    block,
                    "arguments",
                    &block.text,
                    out,
                );
            }
            BlockKind::Call { tool, .. } if tool.kind == ToolKind::FreeForm => {
                let input = block.free_form_input();
                events.send_within(
                    "response.custom_tool_call_input.delta",
                    block,
                    "delta",
                    &*input,
                    out,
                );
                events.send_within(
                    "response.custom_tool_call_input.done",
                    block,
                    "input",
                    &*input,
                    out,
                );
            }
            _ if std::mem::take(&mut self.has_part) => {
                let [.., text_done, part_done] = part_events(block);
                events.send_within(text_done, block, "text", &block.text, out);
                events.send_within(part_done, block, "part", part(block, &block.text), out);
            }
            _ => {}
        }
        let id = events.item_id.clone();
        events.send_item("response.output_item.done", item(block, &id, Some(&self.context)), out);
    }
}

impl StreamWriter for Stream {
    fn event(&mut self, Position { index, block, .. }: Position, event: Event, out: &mut Writer) {
        self.events.begin(out);
        match event {
            _ if self.context.compacts => {}
            Event::Start => {
                let id = item_id(block, index, &self.events.meta);
                (self.events.item_id, self.events.index) = (id.clone(), index);
                self.events.send_item("response.output_item.added", item(block, &id, None), out);
            }
            Event::Delta(text) => self.extend(block, text, out),
            Event::Stop => self.stop(block, out),
        }
    }

    fn end(&mut self, reply: &Reply, out: &mut Writer) {
        self.events.begin(out);
        let meta = self.events.meta.clone();
        for kind in ["response.output_item.added", "response.output_item.done"]
            .into_iter()
            .filter(|_| self.context.compacts)
        {
            self.events.send_item(kind, compaction_item(reply, &meta), out);
        }
        let is_complete = incomplete_reason(reply.first().1, &self.context).is_none();
        let response = Lazy(|out| write_reply::whole(reply, &self.context, &meta, out));
        let kind = if is_complete { "response.completed" } else { "response.incomplete" };
        self.events.send(kind, |_, out| out.member("response", response), out);
    }

    fn fail(&mut self, failure: &Failure, out: &mut Writer) {
        self.events.fail(failure, out);
    }
}
