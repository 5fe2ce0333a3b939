//! Writes a request for a response that the provider does not store, or for a count of its tokens.

use crate::apis::openai::{self, Settings};
use crate::codec::Outgoing;
use crate::json::{Lazy, Raw, Value, Writer, array, joined};
use crate::losses::{Losses, Parameter};
use crate::request::{
    Block, CacheMarker, Content, Message, OutputFormat, Part, Role, Source, ToolChoice, ToolResult,
};
use crate::signature::Signed;

/// The lowest limit that OpenAI takes.
const MIN_OUTPUT_TOKENS: u64 = 16;

pub fn write(outgoing: &Outgoing, losses: &mut Losses, out: &mut Writer) {
    let &Outgoing { request, to, counts_tokens } = outgoing;
    losses.lacks(Parameter::Choices, request.choices.is_some());
    losses.lacks(Parameter::Stop, !request.stop.is_empty());
    losses.lacks(Parameter::TopK, request.sampling.top_k.is_some());
    losses.lacks(Parameter::Seed, request.sampling.seed.is_some());
    losses.lacks(Parameter::FrequencyPenalty, request.sampling.frequency_penalty.is_some());
    losses.lacks(Parameter::PresencePenalty, request.sampling.presence_penalty.is_some());
    let settings = Settings::new(outgoing, losses);
    let summarises =
        settings.can_reason && request.reasoning.is_wanted && !to.adjustments.no_summary;
    let has_format = !matches!(request.format, OutputFormat::Text);
    // `instructions` is one string, so it can hold neither a cache marker nor media.
    let is_plain =
        |part: &Part| part.as_text().is_some() && settings.breakpoint(part.cache).is_none();
    let has_instructions = !request.system.is_empty() && request.system.iter().all(is_plain);
    let instructions = request.system.iter().filter_map(Part::as_text);
    let mut items = ItemWriter { settings: &settings, losses };
    let generation = |out: &mut Writer| {
        if !counts_tokens {
            out.member(
                "max_output_tokens",
                request.max_tokens.map(|limit| limit.max(MIN_OUTPUT_TOKENS)),
            );
            out.member("temperature", settings.temperature);
            out.member("top_p", settings.top_p);
            out.member("prompt_cache_key", settings.cache_key);
            out.member("safety_identifier", settings.user);
            out.member(
                "include",
                settings.can_reason.then_some(Raw(r#"["reasoning.encrypted_content"]"#)),
            );
            out.member("store", false);
            out.member("stream", request.stream.then_some(true));
        }
    };
    let body = obj! {
        "model": to.model,
        "instructions": has_instructions.then(|| joined(instructions, "\\n\\n")),
        "input": array(|out| {
            items.message("developer", request.system.iter().filter(|_| !has_instructions), out);
            request.messages.iter().for_each(|message| items.write(message, out));
            if let Some(reminder) = openai::json_reminder(request) {
                out.item(obj! { "type": "message", "role": "user", "content": reminder });
            }
        }),
        "tools": (!request.tools.is_empty()).then_some(array(|out| {
            for tool in &request.tools {
                out.item(obj! { "type": "function"; |out| openai::write_function(tool, true, out) });
            }
        })),
        "tool_choice": request.tool_choice.as_ref().map(tool_choice),
        "parallel_tool_calls": request.one_call.then_some(false),
        "text": (has_format || settings.verbosity.is_some()).then_some(obj! {
            "format": has_format.then(|| format(&request.format)),
            "verbosity": settings.verbosity,
        }),
        "reasoning": (summarises || settings.effort.is_some()).then_some(obj! {
            "effort": settings.effort,
            "summary": summarises.then_some("auto"),
        });
        generation
    };
    body.write(out);
}

fn tool_choice(choice: &ToolChoice) -> impl Value {
    Lazy(move |out| match choice {
        ToolChoice::Named(tool) => obj! { "type": "function", "name": &tool.name }.write(out),
        mode => openai::choice_mode(mode).write(out),
    })
}

fn format(format: &OutputFormat) -> impl Value {
    Lazy(move |out| match format {
        OutputFormat::Schema { name, schema, strict } => {
            obj! {
                "type": "json_schema";
                |out| openai::write_output_schema(name.as_ref(), *schema, *strict, out)
            }
            .write(out);
        }
        OutputFormat::AnyObject | OutputFormat::Text => obj! { "type": "json_object" }.write(out),
    })
}

struct ItemWriter<'a> {
    settings: &'a Settings<'a>,
    losses: &'a mut Losses,
}

impl ItemWriter<'_> {
    fn write(&mut self, message: &Message, out: &mut Writer) {
        match message.role {
            Role::System => self.message("developer", message.parts(), out),
            Role::User => {
                message.results().for_each(|result| self.result(result, out));
                self.message("user", message.parts(), out);
            }
            Role::Assistant => message
                .without_trailing_reasoning()
                .iter()
                .for_each(|block| self.output(block, out)),
        }
    }

    /// Writes a message of these parts, unless there are none.
    fn message<'p>(
        &mut self,
        role: &str,
        parts: impl Iterator<Item = &'p Part<'p>> + Clone,
        out: &mut Writer,
    ) {
        if parts.clone().next().is_some() {
            let content = array(|out| parts.for_each(|part| self.part(part, part.cache, out)));
            out.item(obj! { "type": "message", "role": role, "content": content });
        }
    }

    fn part(&mut self, part: &Part, cache: Option<CacheMarker>, out: &mut Writer) {
        let breakpoint = self.settings.breakpoint(cache);
        match &part.content {
            Content::Text(text) => out.item(
                obj! { "type": "input_text", "text": text, "prompt_cache_breakpoint": breakpoint },
            ),
            Content::Media(media) if media.is_image() => out.item(obj! {
                "type": "input_image",
                "image_url": openai::url_of(media),
                "detail": "auto",
                "prompt_cache_breakpoint": breakpoint,
            }),
            Content::Media(media) if media.is_pdf() => {
                let is_inline = matches!(media.source, Source::Base64(_));
                let key = if is_inline { "file_data" } else { "file_url" };
                out.item(obj! {
                    "type": "input_file",
                    "filename": is_inline.then(|| openai::filename_of(media)),
                    "prompt_cache_breakpoint": breakpoint;
                    |out| out.member(key, openai::url_of(media))
                });
            }
            Content::Media(media) => self.losses.refuse(|| openai::unsupported_media(media)),
        }
    }

    fn result(&mut self, result: &ToolResult, out: &mut Writer) {
        let is_plain =
            result.media().next().is_none() && self.settings.breakpoint(result.cache).is_none();
        let output = Lazy(|out| match result.parts.split_last() {
            Some((last, others)) if !is_plain => {
                let parts = array(|out| {
                    others.iter().for_each(|part| self.part(part, None, out));
                    self.part(last, result.cache, out);
                });
                parts.write(out);
            }
            _ => joined(result.texts(), "\\n").write(out),
        });
        out.item(obj! { "type": "function_call_output", "call_id": &result.id, "output": output });
    }

    /// Writes what the model said in an earlier turn.
    fn output(&mut self, block: &Block, out: &mut Writer) {
        match block {
            Block::Part(Part { content: Content::Text(text), .. }) => {
                out.item(obj! { "type": "message", "role": "assistant", "content": text });
            }
            Block::Part(Part { content: Content::Media(media), .. }) => {
                self.losses.refuse(|| openai::unsupported_media(media))
            }
            Block::Reasoning(signed) => write_reasoning(signed, out),
            Block::Call(call) => out.item(obj! {
                "type": "function_call",
                "call_id": &call.id,
                "name": &call.name.name,
                "arguments": call.arguments.as_string(),
            }),
            Block::Result(_) => {}
        }
    }
}

/// OpenAI gives a summary and encrypted content. Servers of open models give the text itself.
fn write_reasoning(Signed { text, signature, .. }: &Signed, out: &mut Writer) {
    let part = |kind| {
        array(move |out| {
            out.item((!text.is_empty()).then_some(obj! { "type": kind, "text": text }))
        })
    };
    out.item(obj! {
        "type": "reasoning",
        "id": (!signature.label.is_empty()).then_some(&signature.label),
        "summary": Lazy(|out| match signature.covers_text {
            true => Raw("[]").write(out),
            false => part("summary_text").write(out),
        }),
        "content": signature.covers_text.then(|| part("reasoning_text")),
        "encrypted_content": (!signature.data.is_empty()).then_some(&signature.data),
    });
}
