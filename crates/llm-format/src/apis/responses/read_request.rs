//! Reads a client's request for a response, for a count of its tokens, or to compact it.

use super::TOOL_SEARCH;
use super::read_tools::{ToolReader, read_choice, read_name};
use crate::apis::openai::{self, read_cache_marker};
use crate::json::{Node, Parsed, Text};
use crate::losses::{Losses, Need, Parameter};
use crate::names::function_name;
use crate::request::{
    Arguments, Block, Content, Effort, Part, ReasoningOptions, Request, Role, Sampling, ToolCall,
    ToolResult,
};
use crate::signature::{Signature, Signed};
use crate::{Api, InvalidParameter, compaction};

#[rustfmt::skip]
const KNOWN: &[&str] = &[
    "model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "text",
    "stream", "max_output_tokens", "temperature", "top_p", "reasoning", "include", "store",
    "prompt_cache_key", "user", "safety_identifier",
];
/// These bear on speed, price or bookkeeping, and not on the answer.
#[rustfmt::skip]
const HINTS: &[&str] = &[
    "metadata", "client_metadata", "service_tier", "prompt_cache_options", "prompt_cache_retention",
    "stream_options", "context_management", "truncation", "max_tool_calls", "access_programs",
    "storage_routing", "image", "personality",
];

pub fn need(parameter: Parameter) -> Need {
    use Need::{Hint, Required};
    match parameter {
        Parameter::Messages => Required("input"),
        Parameter::MaxTokens => Hint("max_output_tokens"),
        Parameter::Temperature => Required("temperature"),
        Parameter::TopP => Required("top_p"),
        Parameter::Reasoning | Parameter::Thinking => Hint("reasoning"),
        Parameter::Verbosity => Hint("text.verbosity"),
        Parameter::Format => Required("text.format"),
        Parameter::Tools => Required("tools"),
        Parameter::ToolChoice => Required("tool_choice"),
        // Codex forbids parallel calls for models that it does not know, and runs them all the same.
        Parameter::OneCall => Hint("parallel_tool_calls"),
        Parameter::CacheMarkers => Hint("prompt_cache_breakpoint"),
        Parameter::CacheKey => Hint("prompt_cache_key"),
        Parameter::User => Hint("safety_identifier"),
        // The API has none of the others.
        _ => Required("body"),
    }
}

pub fn read<'a>(body: Node<'a>, losses: &mut Losses) -> Parsed<Request<'a>> {
    body.allow_only(&[KNOWN, HINTS].concat(), &[("background", "false"), ("top_logprobs", "0")])?;
    losses.drop_members(body, HINTS);
    body.get("stream").flag()?;
    if body.get("store").flag()? == Some(true) {
        losses.drop_named("store");
    }
    for included in body.get("include").list()? {
        match included.word() {
            "reasoning.encrypted_content" => {}
            "message.output_text.logprobs" => return Err(included.unsupported()),
            _ => losses.drop_named("include"),
        }
    }
    let (text, reasoning) = (body.get("text").object()?, body.get("reasoning").object()?);
    losses.drop_members(reasoning, &["context", "mode", "experimental"]);
    let mut request = Request {
        system: body.get("instructions").string()?.map(Part::text).into_iter().collect(),
        one_call: body.get("parallel_tool_calls").flag()? == Some(false),
        format: openai::read_format(text.get("format"), text.get("format"))?,
        max_tokens: body.get("max_output_tokens").positive()?,
        sampling: Sampling {
            temperature: body.get("temperature").float()?,
            top_p: body.get("top_p").float()?,
            ..Sampling::default()
        },
        verbosity: text.get("verbosity").string()?.filter(|it| it.as_str() != "medium"),
        cache_key: body.get("prompt_cache_key").string()?,
        user: body.get("safety_identifier").or(body.get("user")).string()?,
        ..Request::default()
    };
    let mut reader =
        ItemReader { tools: ToolReader::default(), effort: reasoning.get("effort"), losses };
    reader.tools.add(body.get("tools"), false)?;
    match body.get("input") {
        input if input.is_string() => request.turn(Role::User).push(Block::text(input.text())),
        input => input.list()?.try_for_each(|item| reader.item(item, &mut request))?,
    }
    request.reasoning = ReasoningOptions::of_effort(Effort::read(reader.effort)?);
    request.reasoning.is_wanted |=
        request.reasoning.effort.is_none() && reasoning.get("summary").is_present();
    reader.tools.finish(&mut request, losses)?;
    read_choice(body.get("tool_choice"), &mut request)?;
    request.expects_agent_defaults = request.cache_key.is_some();
    Ok(request)
}

struct ItemReader<'a, 'l> {
    tools: ToolReader<'a>,
    /// The latest effort that the request has asked for.
    effort: Node<'a>,
    losses: &'l mut Losses,
}

impl<'a> ItemReader<'a, '_> {
    fn item(&mut self, item: Node<'a>, request: &mut Request<'a>) -> Parsed<()> {
        let call = |name, arguments| -> Parsed<Block<'a>> {
            Ok(Block::Call(ToolCall {
                id: item.required_string("call_id")?,
                name,
                arguments,
                ..ToolCall::default()
            }))
        };
        let result = |parts| Block::Result(ToolResult::new(item.get("call_id").text(), parts));
        let is_by_client = item.get("execution").word() != "server";
        match item.object()?.kind() {
            "message" | "" if item.get("role").is_present() => {
                let role = match item.get("role").word() {
                    "system" | "developer" => Role::System,
                    "user" => Role::User,
                    "assistant" => Role::Assistant,
                    _ => {
                        return Err(item.reject_member(
                            "role",
                            "must be system, developer, user or assistant",
                        ));
                    }
                };
                request
                    .turn(role)
                    .extend(read_parts(item.get("content"))?.into_iter().map(Block::Part));
            }
            // Codex passes these between its agents.
            "agent_message" => request
                .turn(Role::User)
                .extend(read_parts(item.get("content"))?.into_iter().map(Block::Part)),
            "reasoning" => request
                .turn(Role::Assistant)
                .extend(read_reasoning(item).into_iter().map(Block::Reasoning)),
            "function_call" => request
                .turn(Role::Assistant)
                .push(call(read_name(item)?, Arguments::read(item.get("arguments")))?),
            "custom_tool_call" => {
                request.turn(Role::Assistant).push(call(
                    read_name(item)?,
                    Arguments::free_form(&item.required_string("input")?),
                )?);
            }
            "tool_search_call" if is_by_client => {
                request.turn(Role::Assistant).push(call(
                    Text::escaped(TOOL_SEARCH).into(),
                    Arguments::read(item.get("arguments")),
                )?);
            }
            "function_call_output" | "custom_tool_call_output" => {
                request.turn(Role::User).push(result(read_parts(item.get("output"))?))
            }
            "tool_search_output" if is_by_client => {
                let found = self.load_tools(item, true, request)?;
                request.turn(Role::User).push(result(vec![Part::text(found)]));
            }
            "additional_tools" => _ = self.load_tools(item, false, request)?,
            "configuration_update"
                if !item.get("tools").is_present() && !item.get("text").is_present() =>
            {
                self.effort = item.get("reasoning").get("effort").or(self.effort);
            }
            "current_time_reminder" => {
                let text = format!("The time is now {}.", item.get("current_time").word());
                request.turn(Role::User).push(Block::text(Text::escaped(text)));
            }
            "compaction_trigger" => request.compacts = true,
            "compaction" | "compaction_summary" => {
                let problem = "was compacted by another provider, and only that one can read it";
                let summary = compaction::unpack_summary(item.get("encrypted_content").word());
                request
                    .turn(Role::User)
                    .push(Block::text(summary.ok_or_else(|| item.reject(problem))?));
            }
            // OpenAI ran these tools itself, and the message after them has what it found.
            kind @ ("web_search_call"
            | "file_search_call"
            | "code_interpreter_call"
            | "image_generation_call"
            | "mcp_call"
            | "mcp_list_tools"
            | "tool_search_call"
            | "tool_search_output"
            | "reasoning_deadline") => {
                self.losses.drop_named(&format!("input.{kind}"));
            }
            _ => return Err(item.reject_member("type", InvalidParameter::UNSUPPORTED)),
        }
        Ok(())
    }

    /// Adds the tools of an item, and returns the text that tells the model of them.
    fn load_tools(
        &mut self,
        item: Node<'a>,
        are_found: bool,
        request: &mut Request<'a>,
    ) -> Parsed<Text<'a>> {
        let added = self.tools.add(item.get("tools"), are_found)?;
        if added.is_empty() {
            return Ok(Text::escaped("No tools were found."));
        }
        request.tools_changed_at = request.messages.len();
        let names: Vec<_> = added
            .iter()
            .map(|it| function_name(it).unwrap_or_else(|| it.name.as_str().into()))
            .collect();
        Ok(Text::escaped(format!("These tools are now available: {}.", names.join(", "))))
    }
}

fn read_reasoning(item: Node) -> Vec<Signed> {
    let mut shown = Text::default();
    for part in item.get("summary").items() {
        shown = if shown.is_empty() {
            part.get("text").text()
        } else {
            shown.followed_by("\\n\\n", &part.get("text").text())
        };
    }
    let signature = |data| Signature::opaque(data).labelled(item.get("id").text());
    Signed::read(Api::Responses, item.get("encrypted_content"), shown, signature)
}

fn read_parts(content: Node) -> Parsed<Vec<Part>> {
    if content.is_string() {
        return Ok(vec![Part::text(content.text())]);
    }
    content.list()?.map(read_part).collect()
}

fn read_part(part: Node) -> Parsed<Part> {
    let content = match part.object()?.kind() {
        "input_text" | "output_text" | "text" => Content::Text(part.required_string("text")?),
        "refusal" => Content::Text(part.required_string("refusal")?),
        // Only OpenAI's models encrypt what one of Codex's agents says to another. Theirs begins so.
        "encrypted_content" if !part.get("encrypted_content").word().starts_with("gAAAA") => {
            Content::Text(part.required_string("encrypted_content")?)
        }
        "input_image" if part.get("file_id").is_present() => {
            return Err(part.get("file_id").unsupported());
        }
        "input_image" => openai::read_image(part.required("image_url")?, part)?,
        "input_file" => openai::read_file(part, part)?,
        "input_audio" => openai::read_audio(part)?,
        _ => return Err(part.reject_member("type", InvalidParameter::UNSUPPORTED)),
    };
    Ok(Part { content, cache: read_cache_marker(part) })
}
