//! Implements `greenroom tools --cost`, which estimates how many tokens each server's tools add to
//! a prompt.

use awc::http::Method;
use greenroom_llm_format::meter::text_tokens;
use greenroom_protocol::{Json, Object, jsonrpc};
use serde::{Deserialize, Serialize};

use super::api::{Api, decode};
use super::failure::{Exit, Failure, Outcome};
use super::output::{self, Cell, TextTable};

/// The part of the reply to `GET /v1/mcp/servers` that this command needs.
#[derive(Deserialize)]
struct UsableServers {
    servers: Vec<UsableServer>,
}

#[derive(Deserialize)]
struct UsableServer {
    name: String,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Cost {
    tools: usize,
    tokens: usize,
}

#[derive(Serialize)]
struct ServerCost {
    name: String,
    #[serde(flatten)]
    cost: Option<Cost>,
    /// This says why the server gave no list.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Serialize)]
struct Report {
    servers: Vec<ServerCost>,
    total: Cost,
    /// This is the cost of what `/mcp` lists, which is far less with tool search.
    listed: Option<Cost>,
}

/// Lists the tools of one server or of all, and estimates their cost. The inner error is the
/// gateway's reason for giving no list.
async fn measure(api: &Api, server: Option<&str>) -> Result<Result<Cost, String>, Failure> {
    let listed = api.mcp(server, "tools/list", &Object::default(), |_| {}).await?;
    let cost = |listed: Json| {
        let tools = listed.at(&["tools"]).and_then(|all| all.items()).unwrap_or_default();
        let bytes = tools.iter().map(|tool| tool.text().len()).sum();
        Cost { tools: tools.len(), tokens: text_tokens(bytes) }
    };
    Ok(listed.map(cost).map_err(|error| jsonrpc::error_message(&error).to_string()))
}

async fn gather(api: &Api, only: Option<&str>) -> Result<Report, Failure> {
    let UsableServers { mut servers } =
        decode(&api.request(Method::GET, "v1/mcp/servers", None).await?)?;
    servers.retain(|server| only.is_none_or(|only| only == server.name));
    if let (Some(name), []) = (only, &servers[..]) {
        return Err(Exit::NotFound.because(format!("this key has no server {name:?}")));
    }
    let listed = if only.is_none() { measure(api, None).await?.ok() } else { None };
    let mut report = Report { servers: Vec::new(), total: Cost::default(), listed };
    for UsableServer { name } in servers {
        let measured = match measure(api, Some(&name)).await {
            Ok(measured) => measured,
            Err(failure) => Err(failure.to_string()),
        };
        let cost = measured.as_ref().ok().copied();
        report.total.tools += cost.map_or(0, |it| it.tools);
        report.total.tokens += cost.map_or(0, |it| it.tokens);
        report.servers.push(ServerCost { name, cost, error: measured.err() });
    }
    report.servers.sort_by_key(|it| std::cmp::Reverse(it.cost.map(|cost| cost.tokens)));
    Ok(report)
}

/// Prints the cost of each server, or of `only` that one.
pub async fn run(api: &Api, only: Option<&str>, json: bool) -> Outcome {
    let report =
        output::with_progress(|| "Waiting for servers to start".into(), gather(api, only)).await?;
    if json {
        return Ok(output::json(&report)?);
    }
    let row = |name: &str, cost: Option<Cost>| {
        let (tools, tokens) = cost.map(|it| (it.tools, it.tokens)).unzip();
        vec![Cell::text(name), Cell::number(tools), Cell::number(tokens)]
    };
    let rows = report.servers.iter().map(|server| row(&server.name, server.cost));
    TextTable::new(&["server", "tools", "tokens"], rows.chain([row("total", Some(report.total))]))
        .print()?;
    if let Some(Cost { tools, tokens }) = report.listed {
        let tools = output::count(tools, "tool");
        output::print(&format!("\n/mcp lists {tools} for this key, in about {tokens} tokens."))?;
    }
    for ServerCost { name, error, .. } in &report.servers {
        if let Some(error) = error {
            output::print_stderr(&format!("{name} is not counted: {error}"));
        }
    }
    Ok(())
}
