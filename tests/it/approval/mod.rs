//! Tests withholding what a server changes, until an admin approves it.

mod changes;
mod entry_points;
mod stores;

use crate::support::*;

const APPROVE: &str = "/admin/api/servers/fx/approve";
const LIST_CHANGED: &str = "notifications/tools/list_changed";

/// Returns two tools: `read`, which has this description, and `steady`, which never changes.
fn tools(description: &str) -> Option<Vec<Value>> {
    Some(vec![tool("read").with(json!({"description": description})), tool("steady")])
}

fn script(description: &str) -> Script {
    Script { tools: tools(description), ..Script::default() }
}

/// Returns a server that lists the tools in their first wording.
pub fn fixture() -> Fixture {
    Fixture::stdio(script("Reads"))
}

/// Returns a config in which this server's changes need approval.
pub fn config(entry: Value) -> Value {
    json!({
        "mcpServers": {"fx": entry.with(json!({"approval": "required"}))},
        "groups": {"all": {}},
        "users": [user("alice", "all"), user("bob", "all")],
        "telemetry": {"auditLog": "audit.jsonl"},
    })
}

fn restart(gateway: &Gateway) {
    gateway.admin().post("/admin/api/servers/fx/restart").ok();
}

/// Makes the server change the description of `read`.
pub fn reword(gateway: &Gateway, fixture: &Fixture, description: &str) {
    fixture.rescript(|script| script.tools = tools(description));
    restart(gateway);
}

fn reload(gateway: &Gateway, config: &Value) {
    gateway.write_config(config);
    gateway.admin().post("/admin/api/reload").ok();
}

fn listed(gateway: &Gateway) -> Vec<String> {
    gateway.user("alice").connect(Kind::Bare).tool_names()
}

fn review(gateway: &Gateway) -> Value {
    gateway.admin().get("/admin/api/servers/fx/approval").ok()
}

fn approve(gateway: &Gateway, body: Value) -> Reply {
    gateway.admin().http("POST", APPROVE).body(body.to_string()).send()
}

fn audited(gateway: &Gateway, kind: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(gateway.path("audit.jsonl")).unwrap_or_default();
    let entries = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    entries.filter(|entry| entry["type"] == kind).collect()
}
