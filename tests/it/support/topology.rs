//! Connects a gateway to its servers directly or through a tunnel, for the tests that must hold either way.

use serde_json::{Value, json};

use super::{Era, Fixture, Gateway, SERVER_KINDS, TcpRelay, Transport, With, slot, user};

/// The way in which a gateway reaches its servers.
#[derive(Clone, Copy)]
pub enum Topology {
    Direct,
    /// One `greenroom attach` has all the servers. Their other settings stay on their slots.
    Tunnel,
}

impl Topology {
    /// Returns the cases to run, of those that differ only at the client's edge and so look the same to a
    /// tunnel.
    pub fn client_cases<C>(self, all: impl IntoIterator<Item = C>) -> Vec<C> {
        match self {
            Self::Direct => all.into_iter().collect(),
            Self::Tunnel => all.into_iter().take(1).collect(),
        }
    }

    /// Returns the kinds of server to test. Nothing in a tunnel depends on the server's transport, so there
    /// one of each era is enough.
    pub fn server_kinds(self) -> Vec<(Transport, Era)> {
        match self {
            Self::Direct => SERVER_KINDS.into(),
            Self::Tunnel => vec![(Transport::Stdio, Era::Legacy), (Transport::Http, Era::Modern)],
        }
    }

    /// Returns once every server is ready, or idle if it is lazy.
    #[track_caller]
    pub fn ready(self, config: Value) -> Gateway {
        match self {
            Self::Direct => Gateway::ready(config),
            Self::Tunnel => tunnelled(config),
        }
    }

    /// Starts a ready gateway with one server, named `fx`.
    #[track_caller]
    pub fn serving(self, fixture: &Fixture) -> Gateway {
        self.ready(json!({"mcpServers": {"fx": fixture.entry()}}))
    }

    /// Starts a ready gateway with this entry as `fx`, which alice and bob may use.
    #[track_caller]
    pub fn for_two_users(self, entry: Value) -> Gateway {
        self.ready(json!({
            "mcpServers": {"fx": entry},
            "groups": {"all": {}},
            "users": [user("alice", "all"), user("bob", "all")],
        }))
    }
}

#[track_caller]
fn tunnelled(config: Value) -> Gateway {
    let mut config = json!({"groups": {"owners": {}}, "users": []}).with(config);
    config["users"].as_array_mut().unwrap().push(user("owner", "owners"));
    let mut attached = json!({});
    for (name, entry) in config["mcpServers"].as_object_mut().unwrap() {
        for key in ["command", "args", "url", "type"] {
            if let Some(value) = entry.as_object_mut().unwrap().remove(key) {
                attached[name][key] = value;
            }
        }
        *entry = slot("owner").with(entry.take());
    }
    // A slot is open to other users only if their group names it.
    let slots: Vec<_> = attached.as_object().unwrap().keys().collect();
    for group in config["groups"].as_object_mut().unwrap().values_mut() {
        group.as_object_mut().unwrap().entry("mcpServers").or_insert(json!(slots));
    }
    let mut gateway = Gateway::start(config);
    gateway.write("far.json", &json!({"mcpServers": attached}).to_string());
    let relay = TcpRelay::to(&gateway);
    let attach = gateway.attach("owner", &["--url", &relay.url(), "--config", "far.json"]);
    gateway.tunnel = Some((attach, relay));
    gateway.wait_until_ready();
    gateway
}
