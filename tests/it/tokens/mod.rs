//! The OAuth tokens that the gateway holds for its servers.

mod machines;

use crate::support::*;

fn config(entry: Value) -> Value {
    json!({
        "mcpServers": {"fx": entry},
        "groups": {"all": {}},
        "users": [user("alice", "all"), user("bob", "all")],
    })
}

#[track_caller]
fn whoami(caller: &Caller) -> String {
    caller.connect(Kind::Bare).call("fx_whoami", json!({})).text()
}

/// Many calls meet an expired token, and the provider answers only once the server has refused them all.
#[track_caller]
fn crowd(protected: &Protected, caller: &Caller, account: &str) {
    let calls = || {
        let hits = protected.server.hits();
        hits.iter().filter(|hit| String::from_utf8_lossy(&hit.body).contains("tools/call")).count()
    };
    let (client, before) = (caller.connect(Kind::Bare), calls());
    protected.books().stalled = true;
    protected.expire_tokens();
    let started = (0..12).map(|_| client.call_request("fx_whoami", json!({})).start());
    let started: Vec<_> = started.collect();
    eventually("all are refused", || calls() == before + 12);
    protected.books().stalled = false;
    started.into_iter().for_each(|mut call| assert_eq!(call.finish().text(), account));
}
