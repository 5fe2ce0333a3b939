//! Writes a request for a chat completion, in the plainest form that will do, since servers differ in
//! what they take.

use super::{EXTRA_CONTENT, REASONING_DETAILS, REASONING_FIELDS};
use crate::Adjustments;
use crate::apis::openai::{self, Settings};
use crate::codec::Outgoing;
use crate::json::{Lazy, NULL, Raw, Text, Value, Writer, array, is_object, joined};
use crate::losses::{Losses, Parameter};
use crate::names::short_id;
use crate::request::{Block, Content, Message, OutputFormat, Part, Role, Source, ToolChoice};
use crate::signature::Signed;

const PARAGRAPH: &str = "\\n\\n";

pub fn write(outgoing: &Outgoing, losses: &mut Losses, out: &mut Writer) {
    let &Outgoing { request, to, .. } = outgoing;
    let settings = Settings::new(outgoing, losses);
    let is_openai = openai::version(to).is_some();
    // Servers of open models take `top_k`, but not all do, so it goes only if the client insists.
    let has_top_k = !is_openai && !losses.is_hint(Parameter::TopK);
    let top_k = losses.keep_if(has_top_k, Parameter::TopK, request.sampling.top_k);
    let has_new_name = to.adjustments.has_new_limit_name.unwrap_or(is_openai);
    let mut messages = MessageWriter { settings: &settings, adjustments: to.adjustments, losses };
    let body = obj! {
        "model": to.model,
        "messages": array(|out| {
            messages.plain("system", request.system.iter(), out);
            request.messages.iter().for_each(|message| messages.write(message, out));
            if let Some(reminder) = openai::json_reminder(request) {
                out.item(obj! { "role": "user", "content": reminder });
            }
        }),
        "tools": (!request.tools.is_empty()).then_some(array(|out| {
            for tool in &request.tools {
                let function = obj! { ; |out| openai::write_function(tool, false, out) };
                out.item(obj! { "type": "function", "function": function });
            }
        })),
        "tool_choice": request.tool_choice.as_ref().map(tool_choice),
        "parallel_tool_calls": request.one_call.then_some(false),
        "response_format": response_format(&request.format),
        "max_completion_tokens": request.max_tokens.filter(|_| has_new_name),
        "max_tokens": request.max_tokens.filter(|_| !has_new_name),
        "n": request.choices,
        "stop": &request.stop[..],
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "top_k": top_k,
        "seed": request.sampling.seed,
        "frequency_penalty": request.sampling.frequency_penalty,
        "presence_penalty": request.sampling.presence_penalty,
        "reasoning_effort": settings.effort,
        "verbosity": settings.verbosity,
        "prompt_cache_key": settings.cache_key,
        "safety_identifier": settings.user,
        "stream": request.stream.then_some(true),
        "stream_options": (request.stream && !to.adjustments.no_stream_options).then_some(obj! {
            "include_usage": true,
        }),
    };
    body.write(out);
}

fn tool_choice(choice: &ToolChoice) -> impl Value {
    Lazy(move |out| match choice {
        ToolChoice::Named(tool) => {
            obj! { "type": "function", "function": obj! { "name": &tool.name } }.write(out)
        }
        mode => openai::choice_mode(mode).write(out),
    })
}

fn response_format(format: &OutputFormat) -> Option<impl Value> {
    (!matches!(format, OutputFormat::Text)).then_some(Lazy(move |out| match format {
        OutputFormat::Schema { name, schema, strict } => {
            let details =
                obj! { ; |out| openai::write_output_schema(name.as_ref(), *schema, *strict, out) };
            obj! { "type": "json_schema", "json_schema": details }.write(out);
        }
        OutputFormat::AnyObject | OutputFormat::Text => obj! { "type": "json_object" }.write(out),
    }))
}

struct MessageWriter<'a> {
    settings: &'a Settings<'a>,
    adjustments: Adjustments,
    losses: &'a mut Losses,
}

impl MessageWriter<'_> {
    fn write(&mut self, message: &Message, out: &mut Writer) {
        match message.role {
            Role::System => self.plain("system", message.parts(), out),
            Role::User => self.user(message, out),
            Role::Assistant => self.assistant(message, out),
        }
    }

    fn id<'a>(&self, id: &Text<'a>) -> Text<'a> {
        if self.adjustments.short_ids { Text::escaped(short_id(id.as_str())) } else { id.clone() }
    }

    /// Writes a message of these parts, unless there are none.
    fn plain<'p>(
        &mut self,
        role: &str,
        parts: impl Iterator<Item = &'p Part<'p>> + Clone,
        out: &mut Writer,
    ) {
        let is_plain = |part: &Part| {
            part.as_text().is_some() && !(self.settings.marks_cache && part.cache.is_some())
        };
        if parts.clone().next().is_none() {
            return;
        } else if parts.clone().all(is_plain) {
            return out.item(obj! {
                "role": role,
                "content": joined(parts.filter_map(Part::as_text), PARAGRAPH),
            });
        }
        out.item(obj! {
            "role": role,
            "content": array(|out| parts.for_each(|part| self.part(role, part, out))),
        });
    }

    fn part(&mut self, role: &str, part: &Part, out: &mut Writer) {
        let breakpoint = self.settings.breakpoint(part.cache);
        let members = |out: &mut Writer| match &part.content {
            Content::Text(text) => {
                out.member("type", "text");
                out.member("text", text);
            }
            Content::Media(media) => match (&media.source, media.mime.strip_prefix("audio/")) {
                _ if role != "user" => self.losses.refuse(|| openai::unsupported_media(media)),
                _ if media.is_image() => {
                    out.member("type", "image_url");
                    out.member("image_url", obj! { "url": openai::url_of(media) });
                }
                (Source::Base64(_), _) if media.is_pdf() => {
                    out.member("type", "file");
                    out.member(
                        "file",
                        obj! {
                            "filename": openai::filename_of(media),
                            "file_data": openai::url_of(media),
                        },
                    );
                }
                (Source::Base64(data), Some(format)) => {
                    out.member("type", "input_audio");
                    out.member(
                        "input_audio",
                        obj! {
                            "data": data,
                            "format": if format == "mpeg" { "mp3" } else { format },
                        },
                    );
                }
                _ => self.losses.refuse(|| openai::unsupported_media(media)),
            },
        };
        out.item(obj! { ; members ; |out| out.member("prompt_cache_breakpoint", breakpoint) });
    }

    /// A tool's message holds only text, so its media opens the user's message after it.
    fn user(&mut self, message: &Message, out: &mut Writer) {
        for result in message.results() {
            let content = Lazy(|out| match (result.texts().next(), result.media().next()) {
                (None, Some(_)) => "The result is attached to the next message.".write(out),
                _ => joined(result.texts(), "\\n").write(out),
            });
            match self.settings.breakpoint(result.cache) {
                None => out.item(obj! {
                    "role": "tool",
                    "tool_call_id": self.id(&result.id),
                    "content": content,
                }),
                breakpoint => {
                    let part = obj! {
                        "type": "text",
                        "text": content,
                        "prompt_cache_breakpoint": breakpoint,
                    };
                    out.item(obj! {
                        "role": "tool",
                        "tool_call_id": self.id(&result.id),
                        "content": array(|out| out.item(part)),
                    });
                }
            }
        }
        let attached =
            message.results().flat_map(|result| &result.parts).filter(|it| it.as_media().is_some());
        self.plain("user", attached.chain(message.parts()), out);
    }

    fn assistant(&mut self, message: &Message, out: &mut Writer) {
        if let Some(media) = message.parts().find_map(Part::as_media) {
            self.losses.refuse(|| openai::unsupported_media(media));
        }
        let labelled = |label: &'static str| {
            message.blocks.iter().filter_map(move |block| match block {
                Block::Reasoning(signed) if signed.signature.label.as_str() == label => {
                    Some(signed)
                }
                _ => None,
            })
        };
        let has_calls = message.calls().next().is_some();
        let reasoning = |out: &mut Writer| {
            for field in REASONING_FIELDS {
                let is_needed = has_calls
                    && self.adjustments.needs_reasoning_content
                    && field == REASONING_FIELDS[0];
                if is_needed
                    || (labelled(field).next().is_some() && !self.adjustments.no_reasoning_content)
                {
                    out.member(field, joined(labelled(field).map(|signed| &signed.text), ""));
                }
            }
            if labelled(REASONING_DETAILS).next().is_some() {
                out.member(
                    REASONING_DETAILS,
                    array(|out| labelled(REASONING_DETAILS).for_each(|it| out.item(object_in(it)))),
                );
            }
        };
        out.item(obj! {
            "role": "assistant",
            "content": Lazy(|out| match message.parts().next() {
                Some(_) => joined(message.parts().filter_map(Part::as_text), PARAGRAPH).write(out),
                None => NULL.write(out),
            }),
            "tool_calls": has_calls.then_some(array(|out| self.calls(message, out)));
            reasoning
        });
    }

    fn calls(&self, message: &Message, out: &mut Writer) {
        let mut extra = None;
        for block in &message.blocks {
            match block {
                Block::Reasoning(signed) if signed.signature.label.as_str() == EXTRA_CONTENT => {
                    extra = Some(signed)
                }
                Block::Call(call) => out.item(obj! {
                    "id": self.id(&call.id),
                    "type": "function",
                    "function": obj! {
                        "name": &call.name.name,
                        "arguments": call.arguments.as_string(),
                    },
                    "extra_content": extra.take().and_then(object_in),
                }),
                _ => {}
            }
        }
    }
}

/// Returns the object that a signature holds as text. It came back from the client, so it is checked.
fn object_in(signed: &Signed) -> Option<impl Value> {
    let text = signed.signature.data.unescape();
    is_object(&text).then_some(Lazy(move |out| Raw(&text).write(out)))
}
