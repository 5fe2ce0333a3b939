//! How a gateway reaches the servers of its config, for the tests that must hold either way.

use serde_json::{Value, json};

use super::{Cable, Fixture, Gateway, With, slot, user};

#[derive(Clone, Copy)]
pub enum Road {
    Direct,
    /// One `greenroom attach` has them all. Their other settings stay on their slots.
    Tunnel,
}

impl Road {
    /// Returns once every server is ready, or idle if it is lazy.
    #[track_caller]
    pub fn ready(self, config: Value) -> Gateway {
        match self {
            Self::Direct => Gateway::ready(config),
            Self::Tunnel => tunnelled(config),
        }
    }

    #[track_caller]
    pub fn serving(self, fixture: &Fixture) -> Gateway {
        self.ready(json!({"mcpServers": {"fx": fixture.entry()}}))
    }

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
    let mut far = json!({});
    for (name, entry) in config["mcpServers"].as_object_mut().unwrap() {
        for key in ["command", "args", "url", "type"] {
            if let Some(value) = entry.as_object_mut().unwrap().remove(key) {
                far[name][key] = value;
            }
        }
        *entry = slot("owner").with(entry.take());
    }
    let mut gateway = Gateway::start(config);
    gateway.write("far.json", &json!({"mcpServers": far}).to_string());
    let cable = Cable::to(&gateway);
    let attach = gateway.attach("owner", &["--url", &cable.url(), "--config", "far.json"]);
    gateway.far_side = Some((attach, cable));
    gateway.wait_until_ready();
    gateway
}
