//! Reads a client's request to generate content, or to count its tokens.

use super::{PLACEHOLDER_SIGNATURE, field, is_named, repeated, unwrapped};
use crate::Api;
use crate::json::{Node, Parsed, Text, compact};
use crate::losses::{Losses, Need, Parameter};
use crate::request::{
    Arguments, Block, Content, Effort, OutputFormat, PDF, Part, ReasoningOptions, Request, Role,
    Sampling, Source, Tool, ToolCall, ToolChoice, ToolResult,
};
use crate::schema::Schema;
use crate::signature::{Signature, Signed};

const KNOWN: &[&str] =
    &["model", "contents", "systemInstruction", "tools", "toolConfig", "generationConfig"];
/// These bear on Google's own filters, on price or on bookkeeping.
const HINTS: &[&str] = &["safetySettings", "labels", "serviceTier", "store", "sessionId"];
#[rustfmt::skip]
const KNOWN_CONFIG: &[&str] = &[
    "maxOutputTokens", "candidateCount", "temperature", "topP", "topK", "seed", "frequencyPenalty",
    "presencePenalty", "stopSequences", "responseMimeType", "responseSchema", "responseJsonSchema",
    "thinkingConfig",
];

pub fn need(parameter: Parameter) -> Need {
    use Need::{Hint, Required};
    match parameter {
        Parameter::Messages => Required("contents"),
        Parameter::MaxTokens => Hint("generationConfig.maxOutputTokens"),
        Parameter::Choices => Required("generationConfig.candidateCount"),
        Parameter::Stop => Required("generationConfig.stopSequences"),
        Parameter::Temperature => Hint("generationConfig.temperature"),
        Parameter::TopP => Hint("generationConfig.topP"),
        Parameter::TopK => Hint("generationConfig.topK"),
        Parameter::Seed => Hint("generationConfig.seed"),
        Parameter::FrequencyPenalty => Required("generationConfig.frequencyPenalty"),
        Parameter::PresencePenalty => Required("generationConfig.presencePenalty"),
        Parameter::Reasoning | Parameter::Thinking => Hint("generationConfig.thinkingConfig"),
        Parameter::Format => Required("generationConfig.responseMimeType"),
        Parameter::Tools => Required("tools"),
        Parameter::ToolChoice => Required("toolConfig"),
        // The API has none of the others.
        _ => Required("body"),
    }
}

pub fn read<'a>(body: Node<'a>, losses: &mut Losses) -> Parsed<Request<'a>> {
    let body = unwrapped(body);
    let config = field(body, "generationConfig");
    allow_only(body, KNOWN, HINTS, losses)?;
    allow_only(config, KNOWN_CONFIG, &["mediaResolution", "enableEnhancedCivicAnswers"], losses)?;
    let penalty = |name| field(config, name).float().map(|penalty| penalty.filter(|by| *by != 0.0));
    let mut request = Request {
        format: read_format(config)?,
        max_tokens: field(config, "maxOutputTokens").positive()?,
        choices: field(config, "candidateCount").positive()?.filter(|choices| *choices > 1),
        stop: field(config, "stopSequences").strings()?,
        sampling: Sampling {
            temperature: config.get("temperature").float()?,
            top_p: field(config, "topP").float()?,
            top_k: field(config, "topK").positive()?,
            seed: config.get("seed").integer()?,
            frequency_penalty: penalty("frequencyPenalty")?,
            presence_penalty: penalty("presencePenalty")?,
        },
        reasoning: read_thinking(field(config, "thinkingConfig").object()?)?,
        ..Request::default()
    };
    for tool in repeated(body.get("tools")) {
        allow_only(tool, &["functionDeclarations"], &[], losses)?;
        for declaration in repeated(field(tool, "functionDeclarations")) {
            request.tools.push(read_declaration(declaration)?);
        }
    }
    request.expects_agent_defaults = !request.tools.is_empty();
    read_tool_config(field(field(body, "toolConfig"), "functionCallingConfig"), &mut request)?;
    let system = field(body, "systemInstruction");
    request.system.push(Part::text(system.text()));
    for part in repeated(system.get("parts")) {
        request.system.extend(read_content(part)?);
    }
    for content in repeated(body.get("contents")) {
        let role = match content.object()?.get("role").word() {
            "model" | "assistant" => Role::Assistant,
            "user" | "function" | "tool" | "" => Role::User,
            _ => return Err(content.reject_member("role", "must be user or model")),
        };
        let blocks = request.turn(role);
        repeated(content.get("parts"))
            .try_for_each(|part| read_part(part, role, blocks, losses))?;
    }
    Ok(request)
}

/// Refuses every member but the `known` ones, the `hints`, and those that ask for nothing.
fn allow_only(object: Node, known: &[&str], hints: &[&str], losses: &mut Losses) -> Parsed<()> {
    for member in object.object()?.members() {
        let is_among = |names: &[&str]| names.iter().any(|name| is_named(member.key(), name));
        let is_neutral = || {
            matches!(member.raw(), "null" | "false" | "[]")
                || (is_among(&["responseModalities"])
                    && compact(member.raw()).eq_ignore_ascii_case(r#"["text"]"#))
        };
        if !(is_among(known) || is_among(hints) || is_neutral()) {
            return Err(member.unsupported());
        }
    }
    for hint in hints.iter().map(|name| field(object, name)).filter(|hint| !hint.is_empty()) {
        losses.drop_named(&hint.path());
    }
    Ok(())
}

/// Gemini CLI writes Google's dialect even where the API expects JSON Schema.
fn read_schema<'a>(holder: Node<'a>, json_name: &str, openapi_name: &str) -> Parsed<Schema<'a>> {
    let (json, openapi) =
        (field(holder, json_name).object()?, field(holder, openapi_name).object()?);
    let is_in_capitals = |node: Node| {
        node.key() == "type" && node.word().starts_with(|it: char| it.is_ascii_uppercase())
    };
    Ok(match json.or(openapi) {
        schema if schema.is_empty() => Schema::None,
        schema if !json.is_present() || schema.descendants().any(is_in_capitals) => {
            Schema::OpenApi(schema)
        }
        schema => Schema::Json(schema),
    })
}

fn read_format(config: Node) -> Parsed<OutputFormat> {
    let mime = field(config, "responseMimeType");
    match (
        &*mime.string()?.unwrap_or_default().unescape(),
        read_schema(config, "responseJsonSchema", "responseSchema")?,
    ) {
        ("", Schema::None) | ("text/plain", _) => Ok(OutputFormat::Text),
        ("application/json", Schema::None) => Ok(OutputFormat::AnyObject),
        ("" | "application/json", schema) => {
            Ok(OutputFormat::Schema { name: None, schema, strict: true })
        }
        _ => Err(mime.unsupported()),
    }
}

fn read_thinking<'a>(config: Node) -> Parsed<ReasoningOptions<'a>> {
    let level =
        Some(field(config, "thinkingLevel")).filter(|it| !it.word().ends_with("UNSPECIFIED"));
    Ok(
        match (Effort::read(level.unwrap_or_default())?, field(config, "thinkingBudget").integer()?)
        {
            (Some(effort), _) => ReasoningOptions::of_effort(Some(effort)),
            (None, Some(budget @ 0..)) => ReasoningOptions::of_budget(budget.unsigned_abs()),
            // A budget of -1 leaves it to the model.
            (None, budget) => {
                let is_wanted = budget.is_some() || field(config, "includeThoughts").is_true();
                ReasoningOptions { is_wanted, ..ReasoningOptions::default() }
            }
        },
    )
}

fn read_declaration(declaration: Node) -> Parsed<Tool> {
    Ok(Tool {
        name: declaration.required_string("name")?.into(),
        description: declaration.get("description").string()?.and_then(Text::nonempty),
        schema: read_schema(declaration, "parametersJsonSchema", "parameters")?,
        ..Tool::default()
    })
}

fn read_tool_config<'a>(config: Node<'a>, request: &mut Request<'a>) -> Parsed<()> {
    let mode = config.object()?.get("mode");
    let names = field(config, "allowedFunctionNames").strings()?;
    request.tool_choice = match (&*mode.word().to_ascii_uppercase(), &names[..]) {
        ("" | "MODE_UNSPECIFIED", _) => None,
        ("AUTO" | "VALIDATED", _) => Some(ToolChoice::Auto),
        ("NONE", _) => Some(ToolChoice::None),
        ("ANY", [only]) => {
            request.tool_choice = Some(ToolChoice::Named(only.clone().into()));
            return Ok(());
        }
        ("ANY", _) => Some(ToolChoice::Required),
        _ => return Err(mode.reject("must be AUTO, ANY, NONE or VALIDATED")),
    };
    if mode.word().eq_ignore_ascii_case("VALIDATED") {
        request.tools.iter_mut().for_each(|tool| tool.strict = true);
    }
    request.allowed_tools =
        (!names.is_empty()).then(|| names.into_iter().map(Into::into).collect());
    Ok(())
}

fn read_part<'a>(
    part: Node<'a>,
    role: Role,
    blocks: &mut Vec<Block<'a>>,
    losses: &mut Losses,
) -> Parsed<()> {
    let signature = field(part.object()?, "thoughtSignature");
    if signature.word() != PLACEHOLDER_SIGNATURE {
        let signed = Signed::read(Api::Gemini, signature, Text::default(), Signature::opaque);
        blocks.extend(signed.into_iter().map(Block::Reasoning));
    }
    // A call with no id is answered under its name, in order.
    let id = |holder: Node<'a>| {
        holder.get("id").text().nonempty().map_or_else(|| holder.required_string("name"), Ok)
    };
    let ran_at_google = |member: &Node| {
        ["executableCode", "codeExecutionResult", "toolCall", "toolResponse"]
            .iter()
            .any(|it| is_named(member.key(), it))
    };
    if let (Some(call), Role::Assistant) = (field(part, "functionCall").present(), role) {
        let (name, arguments) =
            (call.required_string("name")?.into(), Arguments::read(call.get("args")));
        blocks.push(Block::Call(ToolCall {
            id: id(call)?,
            name,
            arguments,
            ..ToolCall::default()
        }));
    } else if let (Some(response), Role::User) = (field(part, "functionResponse").present(), role) {
        blocks.push(Block::Result(ToolResult {
            id: id(response)?,
            name: response.get("name").text(),
            ..read_response(response)?
        }));
    } else if let Some(member) = part.members().find(ran_at_google) {
        losses.drop_named(&format!("contents.{}", member.key()));
    } else if !part.get("thought").is_true() {
        match (blocks.last_mut(), read_content(part)?) {
            // Google's SDKs keep each event of a streamed answer as a part of its own.
            (
                Some(Block::Part(Part { content: Content::Text(text), .. })),
                Some(Part { content: Content::Text(more), .. }),
            ) if role == Role::Assistant => text.push(&more),
            (_, next) => blocks.extend(next.map(Block::Part)),
        }
    }
    Ok(())
}

fn read_response(response: Node) -> Parsed<ToolResult> {
    let fields = response.get("response");
    let text = match fields.members().collect::<Vec<_>>()[..] {
        [only]
            if only.is_string()
                && matches!(only.key(), "output" | "error" | "result" | "content") =>
        {
            only.text()
        }
        _ if fields.is_empty() => Text::default(),
        _ => fields.as_arguments(),
    };
    let mut parts = vec![Part::text(text)];
    for part in repeated(response.get("parts")) {
        parts.extend(read_content(part)?);
    }
    Ok(ToolResult { parts, is_error: !fields.get("error").is_empty(), ..ToolResult::default() })
}

/// Reads a part that is text or media. Returns None for one that is only a signature.
fn read_content(part: Node) -> Parsed<Option<Part>> {
    let (inline, file) = (field(part, "inlineData"), field(part, "fileData"));
    let mime = field(inline.or(file), "mimeType").string()?.unwrap_or_default();
    let content = if let Some(text) = part.object()?.get("text").string()? {
        Content::Text(text)
    } else if inline.is_present() {
        Content::media(
            &mime.unescape(),
            Source::Base64(standard_base64(inline.required_string("data")?)),
            None,
            part,
        )
    } else if file.is_present() {
        let url = field(file, "fileUri").text();
        // Only Google can read the files that it stores.
        if !url.as_str().starts_with("http")
            || url.as_str().contains("generativelanguage.googleapis.com")
        {
            return Err(file.unsupported());
        }
        match mime.is_empty() {
            true if url.as_str().ends_with(".pdf") => {
                Content::media(PDF, Source::Url(url), None, part)
            }
            true => Content::image_at(url, part),
            false => Content::media(&mime.unescape(), Source::Url(url), None, part),
        }
    } else {
        let other =
            part.members().find(|it| it.is_present() && !is_named(it.key(), "thoughtSignature"));
        return other.map_or(Ok(None), |member| Err(member.unsupported()));
    };
    Ok(Some(Part { content, cache: None }))
}

/// Google takes, and its SDK for Python sends, the alphabet for URLs, which other providers refuse.
fn standard_base64(data: Text) -> Text {
    let text = data.as_str();
    if memchr::memchr2(b'-', b'_', text.as_bytes()).is_none()
        && (text.len().is_multiple_of(4) || text.contains('\\'))
    {
        return data;
    }
    let mut standard = data.unescape().replace('-', "+").replace('_', "/");
    standard.extend(std::iter::repeat_n('=', standard.len().next_multiple_of(4) - standard.len()));
    Text::plain(&standard)
}
