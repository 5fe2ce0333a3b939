//! Tests that servers start on demand, heal themselves, and change live without a failed call.

mod cache;
mod containers;
mod failed_starts;
mod health;
mod isolation;
mod lazy;
mod leaks;
mod races;
mod reload;
mod restart;
mod revocation;
mod shutdown;
mod stable_lists;
mod stops;
mod under_load;
mod watched_files;

use crate::support::*;

const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

/// Returns a config with this entry as its one server, `fx`.
fn only(entry: Value) -> Value {
    json!({"mcpServers": {"fx": entry}})
}

/// Returns a config with this entry as `fx`, for these members of the group `all`.
fn for_users(entry: Value, names: &[&str]) -> Value {
    let users: Vec<Value> = names.iter().map(|name| user(name, "all")).collect();
    only(entry).with(json!({"groups": {"all": {}}, "users": users}))
}

fn lazy(fixture: &Fixture) -> Value {
    fixture.entry().with(json!({"start": "lazy"}))
}

fn offering(tools: &[&str]) -> Script {
    Script::default().listing(tools)
}

/// Returns a script for a process that reads nothing until the gate `go` opens.
fn gated(script: Script) -> Script {
    Script { start_gate: Some("go".into()), ..script }
}

/// Returns a script for a process that only SIGKILL ends.
fn stubborn() -> Script {
    Script::default().quirk(Quirk::IgnoresClosedStdin).quirk(Quirk::IgnoresSigterm)
}

/// Returns the operator's `start`, `stop` or `restart` of `fx`.
fn order(gateway: &Gateway, operation: &str) -> Request {
    gateway.admin().http("POST", &format!("/admin/api/servers/fx/{operation}"))
}

/// Returns once this config has taken effect.
#[track_caller]
fn reload(gateway: &Gateway, config: &Value) -> Value {
    gateway.write_config(config);
    gateway.admin().post("/admin/api/reload").ok()
}

#[track_caller]
fn whoami(client: &Client) -> Value {
    client.call("fx_whoami", json!({})).structured()
}

/// Starts a `whoami` that reaches the server, and is answered once the gate `done` opens.
#[track_caller]
fn held_call(client: &Client, fixture: &Fixture) -> Exchange {
    let before = fixture.received("tools/call").len();
    let call = client.call_request("fx_whoami", json!({"gate": "done"})).start();
    fixture.wait_for(before + 1, "tools/call");
    call
}

#[track_caller]
fn wait_for_in_flight(gateway: &Gateway, count: usize) {
    gateway.wait_for_server("fx", |server| server["inFlight"] == count);
}

#[track_caller]
fn wait_for_running(fixture: &Fixture, count: usize) {
    eventually(&format!("{count} processes run"), || fixture.running().len() == count);
}
