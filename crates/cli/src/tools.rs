//! Implements `greenroom tools`, which shows what a key may call, as an MCP client would see it.

use std::io;

use clap::Args;
use greenroom_protocol::{Json, Object, jsonrpc};
use serde_json::Value;

use super::api::{ApiArgs, decode};
use super::connection::Routes;
use super::failure::{Exit, Outcome};
use super::output::{self, Cell, TextTable};

const SUMMARY_COLUMNS: usize = 72;

/// The arguments of `greenroom tools`.
#[derive(Args)]
pub struct ToolsArgs {
    /// A tool's name, to see its arguments, or text to look for in names and descriptions
    text: Option<String>,
    /// Only this server, under its own names
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// Show roughly how many tokens each server's tools add to a prompt
    #[arg(long, conflicts_with = "text")]
    cost: bool,
    #[command(flatten)]
    api: ApiArgs,
}

/// Lists or searches the tools, or describes the one that is named.
pub async fn run(args: ToolsArgs) -> Outcome {
    let (api, no_params) = (args.api.open(Routes::Mcp)?, Object::default());
    if args.cost {
        return super::cost::run(&api, args.server.as_deref(), args.api.json).await;
    }
    let listing = api.mcp(args.server.as_deref(), "tools/list", &no_params, |_| {});
    let listed = output::with_progress(|| "Waiting for servers to start".into(), listing).await?;
    let listed = listed.map_err(|error| Exit::Failed.because(jsonrpc::error_message(&error)))?;
    let mut tools = listed.at(&["tools"]).and_then(|all| all.items()).unwrap_or_default();

    let named = tools.iter().find(|tool| Some(field(tool, "name")) == args.text).cloned();
    if let Some(text) = &args.text {
        let wanted = text.to_lowercase();
        let has_text = |tool: &Json, key| field(tool, key).to_lowercase().contains(&wanted);
        tools.retain(|tool| match &named {
            Some(named) => tool == named,
            None => has_text(tool, "name") || has_text(tool, "description"),
        });
        if tools.is_empty() {
            return Err(Exit::NotFound.because(format!("no tool matches {text:?}")).into());
        }
    }
    Ok(match named {
        _ if args.api.json => {
            output::json(&Object::default().with("tools", Json::array(&tools)).to_json())
        }
        Some(tool) => describe(&decode(&tool)?),
        None if tools.is_empty() => output::print("There are no tools for this key."),
        None => TextTable::new(&["tool", "description"], tools.iter().map(row)).print(),
    }?)
}

fn field(tool: &Json, key: &str) -> String {
    tool.at(&[key]).and_then(|value| value.string()).unwrap_or_default().into()
}

fn row(tool: &Json) -> Vec<Cell> {
    vec![Cell::text(&field(tool, "name")), summary(&field(tool, "description"))]
}

fn summary(description: &str) -> Cell {
    let words: Vec<_> = description.split_whitespace().collect();
    Cell::text(&output::truncate(&words.join(" "), SUMMARY_COLUMNS))
}

fn describe(tool: &Value) -> io::Result<()> {
    let text = |value: &Value| value.as_str().unwrap_or_default().trim().to_owned();
    output::print(&output::escape(&text(&tool["name"])))?;
    text(&tool["description"]).lines().try_for_each(|line| output::print(&format!("  {line}")))?;
    let schema = &tool["inputSchema"];
    let Some(properties) = schema["properties"].as_object().filter(|all| !all.is_empty()) else {
        return output::print("\nIts schema names no arguments.");
    };
    let rows = properties.iter().map(|(name, property)| {
        let required =
            schema["required"].as_array().is_some_and(|all| all.contains(&(**name).into()));
        vec![
            Cell::text(name),
            Cell::optional(kind(property).as_deref()),
            Cell::text(if required { "yes" } else { "no" }),
            summary(&text(&property["description"])),
        ]
    });
    output::print("")?;
    TextTable::new(&["argument", "type", "required", "description"], rows).print()
}

/// Returns the values or the types that an argument may have.
fn kind(property: &Value) -> Option<String> {
    let choices: Vec<_> = match (&property["enum"], &property["type"], &property["anyOf"]) {
        (Value::Array(values), ..) => values.iter().map(Value::to_string).collect(),
        (_, Value::String(one), _) => vec![one.clone()],
        (_, Value::Array(types), _) => {
            types.iter().filter_map(Value::as_str).map(Into::into).collect()
        }
        (.., Value::Array(schemas)) => schemas.iter().filter_map(kind).collect(),
        _ => return None,
    };
    Some(output::truncate(&choices.join(" | "), SUMMARY_COLUMNS / 2))
}
