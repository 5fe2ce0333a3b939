//! Implements `greenroom call`, which calls one tool by the same route as any MCP client.

use std::cell::RefCell;
use std::error::Error;
use std::io;

use clap::Args;
use greenroom_protocol::{Json, Object, era, jsonrpc};

use super::api::ApiArgs;
use super::connection::Routes;
use super::failure::{Exit, Failure, Outcome};
use super::output;

/// The arguments of `greenroom call`.
#[derive(Args)]
pub struct CallArgs {
    /// The tool, as `greenroom tools` lists it
    tool: String,
    /// Its arguments as a JSON object, or - to read them from stdin
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    /// Call on this server, by the tool's own name
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    #[command(flatten)]
    api: ApiArgs,
}

/// Calls the tool and prints its result. A result that reports an error fails the command.
pub async fn run(args: CallArgs) -> Outcome {
    // It may start this program afresh, so stdin must still be unread.
    let api = args.api.open(Routes::Mcp)?;
    let params = Object::default()
        .with("name", Json::of(&args.tool))
        .with("arguments", arguments(&args.arguments)?)
        .with(era::META, Object::default().with(era::PROGRESS_TOKEN, Json::of(&1)).to_json());
    let latest_progress = RefCell::new(String::new());
    let call = api.mcp(args.server.as_deref(), "tools/call", &params, |message| {
        if let Some(progress) = progress(message) {
            latest_progress.replace(progress);
        }
    });
    let outcome = output::with_progress(
        || format!("Calling {}{}", args.tool, latest_progress.borrow()),
        call,
    )
    .await?;
    match (&outcome, args.api.json) {
        (Ok(result), true) => output::json(result)?,
        (Ok(result), false) => print(result)?,
        (Err(error), true) => {
            output::json(&Object::default().with("error", error.clone()).to_json())?
        }
        (Err(_), false) => {}
    }
    if outcome.map_err(|error| to_failure(&error))?.at(&["isError"]) == Some(Json::TRUE) {
        return Err(Exit::Failed.because(format!("{} reported an error", args.tool)).into());
    }
    Ok(())
}

fn arguments(given: &str) -> Result<Json, Box<dyn Error>> {
    let text = if given == "-" { io::read_to_string(io::stdin())? } else { given.into() };
    let cause = match Json::parse(&text.trim_start_matches('\u{feff}').into()) {
        Ok(object) if object.is_object() => return Ok(object),
        Ok(_) => String::new(),
        Err(error) => format!(": {error}"),
    };
    let rule = r#"the arguments must be a JSON object, such as '{"text": "hi"}'"#;
    Err(Exit::Usage.because(format!("{rule}{cause}")).into())
}

fn progress(message: &Json) -> Option<String> {
    let params = message.at(&["params"])?.object()?;
    let total = params.get("total").map(|total| format!("/{}", total.text())).unwrap_or_default();
    let text = params.string("message").unwrap_or_default();
    Some(format!(": {}{total} {text}", params.get("progress")?.text()))
}

fn to_failure(error: &Json) -> Failure {
    let message = jsonrpc::error_message(error);
    // MCP gives an unknown tool the same code as bad arguments, and the error may be a server's own.
    // Only the wording that the specification uses tells the two apart.
    if message.starts_with("Unknown tool") {
        return Exit::NotFound.because(format!("{message}; `greenroom tools` lists them"));
    }
    Exit::Failed.because(message)
}

fn print(result: &Json) -> io::Result<()> {
    let blocks = result.at(&["content"]).and_then(|all| all.items()).unwrap_or_default();
    if let Some(structured) = result.at(&["structuredContent"]).filter(|_| blocks.is_empty()) {
        return output::json(&structured);
    }
    for block in blocks {
        let text = |path: &[&str]| block.at(path).and_then(|value| value.string());
        if let Some(text) = text(&["text"]).or_else(|| text(&["resource", "text"])) {
            output::print(text.strip_suffix('\n').unwrap_or(&text))?;
        } else {
            let attributes: [&[&str]; 4] =
                [&["type"], &["mimeType"], &["uri"], &["resource", "uri"]];
            let attributes: Vec<String> =
                attributes.into_iter().filter_map(text).map(Into::into).collect();
            output::print(&format!("[{}; --json shows it]", attributes.join(" ")))?;
        }
    }
    Ok(())
}
