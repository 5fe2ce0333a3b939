//! Reads a client's request for a message, or for a count of its tokens.

use std::collections::HashSet;

use crate::Api;
use crate::json::{Node, Parsed, Text};
use crate::losses::{Losses, Need, Parameter};
use crate::request::{
    Arguments, Block, CacheMarker, Content, Effort, OutputFormat, PDF, Part, ReasoningOptions,
    Request, Role, Sampling, Source, Tool, ToolCall, ToolChoice, ToolResult,
};
use crate::schema::Schema;
use crate::signature::{Signature, Signed};

#[rustfmt::skip]
const KNOWN: &[&str] = &[
    "model", "messages", "system", "tools", "tool_choice", "max_tokens", "stream", "stop_sequences",
    "temperature", "top_p", "top_k", "thinking", "output_config", "output_format", "cache_control",
];
/// These bear on speed, price or bookkeeping, and not on the answer.
#[rustfmt::skip]
const HINTS: &[&str] = &[
    "metadata", "context_management", "context_hint", "service_tier", "speed", "diagnostics",
    "betas", "anthropic_beta", "anthropic_version", "billing_policy", "fallbacks",
    "fallback_credit_token", "server_timeout_minutes", "safeguards",
];
/// Claude Code opens its system prompt with this line for Anthropic. It differs from call to call, so it
/// would spoil any other provider's cache.
const BILLING_LINE: &str = "x-anthropic-billing-header:";

pub fn need(parameter: Parameter) -> Need {
    use Need::{Hint, Required};
    match parameter {
        Parameter::Messages => Required("messages"),
        Parameter::MaxTokens => Hint("max_tokens"),
        Parameter::Stop => Required("stop_sequences"),
        Parameter::Temperature => Hint("temperature"),
        Parameter::TopP => Hint("top_p"),
        Parameter::TopK => Required("top_k"),
        Parameter::Reasoning | Parameter::Thinking => Hint("thinking"),
        Parameter::Format => Required("output_config.format"),
        Parameter::Tools => Required("tools"),
        Parameter::ToolChoice => Required("tool_choice"),
        Parameter::OneCall => Required("tool_choice.disable_parallel_tool_use"),
        Parameter::CacheMarkers => Hint("cache_control"),
        // The API has none of the others.
        _ => Required("body"),
    }
}

pub fn read<'a>(body: Node<'a>, losses: &mut Losses) -> Parsed<Request<'a>> {
    body.allow_only(
        &[KNOWN, HINTS].concat(),
        &[("mcp_servers", "[]"), ("inference_geo", r#""global""#)],
    )?;
    losses.drop_members(body, HINTS);
    body.get("stream").flag()?;
    let (output, choice) = (body.get("output_config"), body.get("tool_choice").object()?);
    output.allow_only(&["effort", "format", "task_budget"], &[])?;
    losses.drop_members(output, &["task_budget"]);
    let mut request = Request {
        tool_choice: read_tool_choice(choice)?,
        one_call: choice.get("disable_parallel_tool_use").flag()?.unwrap_or(false),
        format: match output.get("format").or(body.get("output_format")).present() {
            Some(format) => OutputFormat::Schema {
                name: None,
                schema: Schema::Json(format.required("schema")?.object()?),
                strict: true,
            },
            None => OutputFormat::Text,
        },
        max_tokens: body.get("max_tokens").positive()?,
        stop: body.get("stop_sequences").strings()?,
        sampling: Sampling {
            temperature: body.get("temperature").float()?,
            top_p: body.get("top_p").float()?,
            top_k: body.get("top_k").positive()?,
            ..Sampling::default()
        },
        cache: cache_marker(body),
        ..Request::default()
    };
    let mut reader =
        Reader { losses, effort: output.get("effort"), loaded: HashSet::new(), added: Vec::new() };
    request.system = reader.parts(body.get("system"))?;
    request.system.retain(|part| {
        !part
            .as_text()
            .is_some_and(|it| it.as_str().starts_with(BILLING_LINE) && !it.as_str().contains("\\n"))
    });
    for message in body.get("messages").list()? {
        reader.message(message, &mut request)?;
    }
    request.reasoning = read_thinking(body.get("thinking").object()?, reader.effort)?;
    request.tools = reader.tools(body.get("tools"))?;
    Ok(request)
}

fn cache_marker(holder: Node) -> Option<CacheMarker> {
    let control = holder.get("cache_control").present()?;
    Some(if control.get("ttl").word() == "1h" { CacheMarker::Long } else { CacheMarker::Short })
}

fn read_tool_choice(choice: Node) -> Parsed<Option<ToolChoice>> {
    Ok(Some(match choice.kind() {
        _ if !choice.is_present() => return Ok(None),
        "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        "any" => ToolChoice::Required,
        "tool" => ToolChoice::Named(choice.required_string("name")?.into()),
        _ => return Err(choice.reject_member("type", "must be auto, any, tool or none")),
    }))
}

fn read_thinking<'a>(thinking: Node, effort: Node) -> Parsed<ReasoningOptions<'a>> {
    let effort = Effort::read(effort)?;
    Ok(match (thinking.kind(), thinking.get("budget_tokens").positive()?) {
        ("", _) => ReasoningOptions::of_effort(effort),
        ("disabled", _) => ReasoningOptions::of_effort(Some(Effort::None)),
        (_, Some(budget)) if effort.is_none() => ReasoningOptions::of_budget(budget),
        _ => ReasoningOptions { is_wanted: true, ..ReasoningOptions::of_effort(effort) },
    })
}

/// Reads the messages, and remembers what they say about tools and effort.
struct Reader<'a, 'l> {
    losses: &'l mut Losses,
    effort: Node<'a>,
    /// The names of the deferred tools that the conversation has loaded.
    loaded: HashSet<&'a str>,
    /// The tools that system messages have defined, and the references by which they have removed some.
    added: Vec<Node<'a>>,
}

impl<'a> Reader<'a, '_> {
    fn message(&mut self, message: Node<'a>, request: &mut Request<'a>) -> Parsed<()> {
        let role = match message.required_string("role")?.as_str() {
            // A reminder for one turn must not join the instructions that hold for all.
            "system" if message.get("clear_at").word() == "next_user_message" => Role::User,
            "system" => Role::System,
            "user" => Role::User,
            "assistant" => Role::Assistant,
            _ => return Err(message.reject_member("role", "must be user, assistant or system")),
        };
        self.effort = message.get("output_config").get("effort").or(self.effort);
        let content = message.get("content");
        request.turn(role);
        if content.is_string() {
            request.turn(role).push(Block::text(content.text()));
            return Ok(());
        }
        for block in content.list()? {
            match (block.object()?.kind(), role) {
                // The summary stands in for all that came before it.
                ("compaction", _) if block.get("content").is_string() => {
                    request.messages.clear();
                    request.turn(Role::User).push(Block::text(block.get("content").text()));
                }
                _ => self.block(block, role, request.turn(role))?,
            }
        }
        Ok(())
    }

    fn block(&mut self, block: Node<'a>, role: Role, blocks: &mut Vec<Block<'a>>) -> Parsed<()> {
        match (block.kind(), role) {
            ("thinking", _) => {
                let signed = Signed::read(
                    Api::Messages,
                    block.get("signature"),
                    block.get("thinking").text(),
                    Signature::over_text,
                );
                blocks.extend(signed.into_iter().map(Block::Reasoning));
            }
            ("redacted_thinking", _) => {
                let signed = Signed::read(
                    Api::Messages,
                    block.get("data"),
                    Text::default(),
                    Signature::opaque,
                );
                blocks.extend(signed.into_iter().map(Block::Reasoning));
            }
            ("tool_use", Role::Assistant) => blocks.push(Block::Call(ToolCall {
                id: block.required_string("id")?,
                provider_id: None,
                name: block.required_string("name")?.into(),
                arguments: Arguments::read(block.get("input")),
                cache: cache_marker(block),
            })),
            ("tool_result", Role::User) => {
                let result = ToolResult::new(
                    block.required_string("tool_use_id")?,
                    self.parts(block.get("content"))?,
                );
                let (is_error, cache) =
                    (block.get("is_error").is_true(), cache_marker(block).or(result.cache));
                blocks.push(Block::Result(ToolResult { is_error, cache, ..result }));
            }
            ("tool_addition", _) => {
                let tool = block.get("tool");
                self.loaded.insert(tool.get("definition").or(tool).get("name").word());
                self.added.extend(tool.get("definition").present());
            }
            ("tool_removal", _) => self.added.push(block.get("tool")),
            // Anthropic ran these tools itself, and the text after them has what it found.
            (kind, Role::Assistant)
                if kind.ends_with("_tool_use")
                    || kind.ends_with("_tool_result")
                    || matches!(kind, "fallback" | "compaction" | "mcp_tool_listing") =>
            {
                self.losses.drop_named(&format!("messages.{kind}"));
            }
            _ => self.part(block, &mut |part| blocks.push(Block::Part(part)))?,
        }
        Ok(())
    }

    /// Reads a string, or a list of text and media.
    fn parts(&mut self, content: Node<'a>) -> Parsed<Vec<Part<'a>>> {
        if content.is_string() {
            return Ok(vec![Part::text(content.text())]);
        }
        let mut parts = Vec::new();
        content.list()?.try_for_each(|block| self.part(block, &mut |part| parts.push(part)))?;
        Ok(parts)
    }

    fn part(&mut self, block: Node<'a>, add: &mut dyn FnMut(Part<'a>)) -> Parsed<()> {
        let content = match block.object()?.kind() {
            "text" => Content::Text(block.required_string("text")?),
            "image" | "document" if block.get("source").kind() != "content" => {
                if block.get("citations").get("enabled").is_true() {
                    self.losses.drop_named("citations");
                }
                let content = read_media(block)?;
                let title =
                    block.get("title").present().filter(|_| matches!(content, Content::Text(_)));
                let about = title.into_iter().chain(block.get("context").present());
                about.for_each(|it| add(Part::text(it.text())));
                content
            }
            "document" | "search_result" => {
                let inner = block.get("source").get("content").or(block.get("content"));
                let heading = ["title", "source"].into_iter().map(|key| block.get(key).text());
                heading.chain([inner.text()]).for_each(|text| add(Part::text(text)));
                for inner in inner.items() {
                    let content = if inner.kind() == "image" {
                        read_media(inner)?
                    } else {
                        Content::Text(inner.get("text").text())
                    };
                    add(Part { content, cache: None });
                }
                return Ok(());
            }
            "tool_reference" => {
                let name = block.get("tool_name").word();
                self.loaded.insert(name);
                Content::Text(Text::escaped(format!("The tool {name} is now available.")))
            }
            _ => return Err(block.reject_member("type", crate::InvalidParameter::UNSUPPORTED)),
        };
        add(Part { content, cache: cache_marker(block) });
        Ok(())
    }

    /// Reads the tools that the model is to see. A deferred one stays hidden until it has been loaded,
    /// unless only Anthropic's own search could load it.
    fn tools(&mut self, given: Node<'a>) -> Parsed<Vec<Tool<'a>>> {
        let loads_all = given.list()?.any(|tool| tool.kind().starts_with("tool_search_tool"));
        let mut removed = HashSet::new();
        for change in &self.added {
            match change.kind() {
                "tool_reference" => removed.insert(change.get("name").word()),
                _ => removed.remove(change.get("name").word()),
            };
        }
        let mut tools = Vec::new();
        for tool in given
            .items()
            .chain(self.added.iter().copied().filter(|it| !it.kind().ends_with("_reference")))
        {
            let name = tool.object()?.get("name").word();
            let is_hidden =
                tool.get("defer_loading").is_true() && !loads_all && !self.loaded.contains(name);
            match tool.kind() {
                "" | "custom" if is_hidden || removed.contains(name) => {}
                "" | "custom" => tools.push(Tool {
                    name: tool.required_string("name")?.into(),
                    description: tool.get("description").string()?.and_then(Text::nonempty),
                    schema: Schema::of_tool(tool.get("input_schema").object()?),
                    strict: tool.get("strict").flag()?.unwrap_or(false),
                    cache: cache_marker(tool),
                    ..Tool::default()
                }),
                kind if kind.starts_with("tool_search_tool") || kind.starts_with("advisor_") => {
                    self.losses.drop_named(&format!("tools.{name}"));
                }
                _ => return Err(tool.get("type").unsupported()),
            }
        }
        Ok(tools)
    }
}

fn read_media(block: Node) -> Parsed<Content> {
    let (source, title) = (block.required("source")?, block.get("title").string()?);
    Ok(match source.object()?.kind() {
        "base64" => {
            let mime = source.required_string("media_type")?;
            Content::media(
                &mime.unescape(),
                Source::Base64(source.required_string("data")?),
                title,
                block,
            )
        }
        "url" if block.kind() == "image" => {
            Content::image_at(source.required_string("url")?, block)
        }
        "url" => Content::media(PDF, Source::Url(source.required_string("url")?), title, block),
        "text" => Content::Text(source.required_string("data")?),
        _ => return Err(source.unsupported()),
    })
}
