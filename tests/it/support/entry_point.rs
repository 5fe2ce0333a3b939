//! Lists every way to call a server's tool, for the rules that must hold on all of them.

use serde_json::{Value, json};

use super::{Gateway, Kind, Topology, With, eventually, user};

/// A way in which a call can enter the gateway.
#[derive(Clone, Copy, Debug)]
pub enum EntryPoint {
    Merged(Kind),
    Single(Kind),
    Narrowed,
    /// The call goes through `call_tool`.
    Wrapped,
    Batch,
    Sse,
    /// The call goes through `attach --listen`.
    AttachListener,
    /// The server is behind a tunnel.
    Tunnel,
    TryIt,
}

impl EntryPoint {
    /// Lists every entry point.
    pub const ALL: &[Self] = &[
        Self::Merged(Kind::Modern),
        Self::Merged(Kind::Legacy),
        Self::Single(Kind::Modern),
        Self::Single(Kind::Bare),
        Self::Narrowed,
        Self::Wrapped,
        Self::Batch,
        Self::Sse,
        Self::AttachListener,
        Self::Tunnel,
        Self::TryIt,
    ];

    /// Starts a gateway from `config`, which has the server `fx`. Alice is added, as an admin in the group
    /// `eng`.
    #[track_caller]
    pub fn gateway(self, config: Value) -> Gateway {
        let alice = user("alice", "eng").with(json!({"admin": true}));
        let group = json!({"toolSearch": matches!(self, Self::Wrapped)});
        let config = json!({"groups": {"eng": group}, "users": [alice]}).with(config);
        if matches!(self, Self::Tunnel) { Topology::Tunnel } else { Topology::Direct }.ready(config)
    }

    /// Returns the JSON-RPC response to alice's call of this tool of `fx`.
    #[track_caller]
    pub fn call(self, gateway: &Gateway, tool: &str, arguments: Value) -> Value {
        let (alice, name) = (gateway.user("alice"), format!("fx_{tool}"));
        let params = json!({"name": name, "arguments": arguments});
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        match self {
            Self::Merged(kind) => alice.connect(kind).call(&name, arguments).json(),
            Self::Single(kind) => alice.at("/mcp/fx").connect(kind).call(tool, arguments).json(),
            Self::Narrowed => {
                alice.at("/mcp?servers=fx").connect(Kind::Bare).post(message).send().json()
            }
            Self::Wrapped => alice.connect(Kind::Legacy).call("call_tool", params).json(),
            Self::Batch => alice.connect(Kind::Bare).post(json!([message])).send().json()[0].take(),
            Self::Sse => {
                let mut events = alice.http("GET", "/sse").start();
                let endpoint = events.next_event().unwrap().data;
                alice.http("POST", &endpoint).body(message.to_string()).send().assert_status(202);
                std::iter::from_fn(|| events.next_message()).find(|it| it["id"] == 1).unwrap()
            }
            Self::AttachListener => {
                let attach = gateway.attach("alice", &["--listen", "127.0.0.1:0"]);
                let is_up = || attach.local_caller().get("/v1/mcp/servers").status == 200;
                eventually("the tunnel is up", is_up);
                attach.local_caller().connect(Kind::Bare).call(&name, arguments).json()
            }
            Self::Tunnel => alice.connect(Kind::Modern).call(&name, arguments).json(),
            Self::TryIt => {
                let body = json!({"name": tool, "arguments": arguments}).to_string();
                let request = alice.http("POST", "/admin/api/servers/fx/call");
                request.header("content-type", "application/json").body(body).send().json()
            }
        }
    }
}
