//! Writes a request for Converse. The model, and whether to stream, are in the path and not the body.

use super::family::Family;
use super::write_messages::MessageWriter;
use crate::codec::Outgoing;
use crate::json::{Lazy, Raw, Text, Value, Writer, array};
use crate::losses::{Losses, Parameter};
use crate::request::{Effort, OutputFormat, Request, ToolChoice};
use crate::schema::Rules;

const PLAIN: Rules = Rules { closed: false, no_draft: true, needs_items: false };
/// Bedrock enforces only closed schemas.
const ENFORCED: Rules = Rules { closed: true, ..PLAIN };

pub fn write(outgoing: &Outgoing, losses: &mut Losses, out: &mut Writer) {
    let &Outgoing { request, to, .. } = outgoing;
    let (family, sampling) = (Family::of(to.model), request.sampling);
    // Converse has no choice of no tool, so then it is given none.
    let has_tools = !request.tools.is_empty() && request.tool_choice != Some(ToolChoice::None);
    losses.lacks(Parameter::Choices, request.choices.is_some());
    losses.lacks(Parameter::FrequencyPenalty, sampling.frequency_penalty.is_some());
    losses.lacks(Parameter::PresencePenalty, sampling.presence_penalty.is_some());
    losses.lacks(Parameter::Seed, sampling.seed.is_some());
    losses.lacks(Parameter::TopK, sampling.top_k.is_some());
    losses.lacks(Parameter::Verbosity, request.verbosity.is_some());
    losses.lacks(Parameter::CacheKey, request.cache_key.is_some());
    losses.lacks(Parameter::User, request.user.is_some());
    losses.lacks_one_call(has_tools && request.one_call);
    losses.lacks(Parameter::Thinking, request.reasoning.thinking.is_some());
    let temperature = sampling.temperature.filter(|it| *it <= 1.0);
    if temperature != sampling.temperature {
        losses.conflict(Parameter::Temperature, "may be at most 1 for this model's provider");
    }
    let format = match &request.format {
        OutputFormat::Text => None,
        OutputFormat::Schema { name, schema, .. } => Some((name.as_ref(), *schema)),
        OutputFormat::AnyObject => {
            losses.conflict(Parameter::Format, "needs a schema for this model's provider");
            None
        }
    };
    let (effort, model_fields) = reasoning(request, to.model, family, losses);
    let stop: Vec<Text> = request.stop.iter().filter(|it| !it.is_empty()).cloned().collect();
    let has_settings = request.max_tokens.is_some()
        || temperature.or(sampling.top_p).is_some()
        || !stop.is_empty();
    let mut messages = MessageWriter::new(outgoing, family, has_tools, losses);
    let body = obj! {
        "system": (!request.system.is_empty()).then_some(array(|out| messages.system(out))),
        "messages": array(|out| messages.turns(out)),
        "toolConfig": has_tools.then(|| tool_config(request)),
        "inferenceConfig": has_settings.then_some(obj! {
            "maxTokens": request.max_tokens,
            "temperature": temperature,
            "topP": sampling.top_p,
            "stopSequences": &stop[..],
        }),
        "outputConfig": (effort.is_some() || format.is_some()).then_some(obj! {
            "effort": effort,
            "textFormat": format.map(|(name, schema)| Lazy(move |out| {
                // The schema goes as a string.
                let definition = obj! { "name": name, "schema": schema.for_answer(ENFORCED).into_text() };
                obj! { "type": "json_schema", "structure": obj! { "jsonSchema": definition } }.write(out);
            })),
        }),
        "additionalModelRequestFields": model_fields.as_deref().map(Raw),
    };
    body.write(out);
}

/// Returns the effort for Converse's own field, or else the JSON of the model's own fields for it.
fn reasoning(
    request: &Request,
    model: &str,
    family: Family,
    losses: &mut Losses,
) -> (Option<&'static str>, Option<String>) {
    let options = request.reasoning;
    let level = options.effort.map(|it| it.clamp(Effort::Low, Effort::High).name());
    match family {
        // It reasons unasked, and cannot be stopped.
        Family::OpenAi => (None, level.map(|level| obj! { "reasoning_effort": level }.into_text())),
        _ if !options.is_wanted => (None, None),
        Family::Nova if model.contains("nova-2") => {
            let config =
                obj! { "type": "enabled", "maxReasoningEffort": level.unwrap_or("medium") };
            (None, Some(obj! { "reasoningConfig": config }.into_text()))
        }
        Family::Nova | Family::Unmixed => {
            losses.lacks(Parameter::Reasoning, true);
            (None, None)
        }
        Family::Unknown | Family::Other => (level, None),
    }
}

fn tool_config(request: &Request) -> impl Value {
    Lazy(move |out| {
        let tools = array(|out| {
            for tool in &request.tools {
                out.item(obj! { "toolSpec": obj! {
                    "name": &tool.name.name,
                    "description": tool.description.as_ref().filter(|it| !it.is_blank()),
                    "inputSchema": obj! { "json": tool.schema.for_tool(if tool.strict { ENFORCED } else { PLAIN }) },
                    "strict": tool.strict.then_some(true),
                } });
            }
        });
        // `auto` is the default, and some models refuse the field.
        let choice = Lazy(|out| match &request.tool_choice {
            Some(ToolChoice::Named(tool)) => {
                obj! { "tool": obj! { "name": &tool.name } }.write(out)
            }
            _ => Raw(r#"{"any":{}}"#).write(out),
        });
        obj! { "tools": tools, "toolChoice": request.forces_a_call().then_some(choice) }.write(out);
    })
}
