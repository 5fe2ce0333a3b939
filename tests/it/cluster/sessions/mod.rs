//! Tests sessions whose requests land on any node, while what they concern may be on another.

mod calls;
mod streams;
mod tasks;

use crate::passthrough::test_env::*;
use crate::support::*;

fn serving(settings: Value) -> (Fixture, Nodes) {
    let fixture = Fixture::stdio(Script::default());
    let nodes = Nodes::ready(json!({"mcpServers": {"fx": fixture.entry().with(settings)}}));
    (fixture, nodes)
}

/// Returns one client of alice's, as each of the three nodes sees it.
#[track_caller]
fn on_each(nodes: &Nodes, kind: Kind) -> [Client; 3] {
    let client = nodes.user("alice").capabilities(all_capabilities()).connect(kind);
    [0, 1, 2].map(|node| client.on(&nodes[node]))
}

fn resume(client: &Client, last_event: &str) -> Exchange {
    client.http("GET").header("last-event-id", last_event).start()
}

/// Returns the id of the next event that has a message.
#[track_caller]
fn next_id(stream: &mut Exchange) -> String {
    let event = std::iter::from_fn(|| stream.next_event()).find(|event| event.message().is_some());
    event.expect("a message").id.expect("an event id")
}
