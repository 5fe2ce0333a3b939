//! A legacy session's id. The session is sealed inside it, so it outlasts a restart of the gateway:
//! real clients never recover from a 404.

use greenroom_actors::Logs;
use greenroom_protocol::{Json, Object, era};
use serde::{Deserialize, Serialize};

use crate::clock;
use crate::cluster::NodeId;
use crate::gateway::Gateway;
use crate::mcp::error::McpError;
use crate::mcp::nodes::carry::lost;
use crate::mcp::road::Profile;

const LIFETIME_SECONDS: u64 = 90 * 24 * 3600;
/// The id travels in a header, so what a client says of itself is cut down to fit.
const LONGEST_CAPABILITIES: usize = 1500;
const LONGEST_NAME: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
pub struct Ticket {
    #[serde(rename = "n")]
    pub nonce: u128,
    #[serde(rename = "x")]
    pub expires: u64,
    #[serde(rename = "v")]
    pub version: String,
    #[serde(rename = "c")]
    pub capabilities: Json,
    #[serde(rename = "i")]
    pub info: Option<Json>,
    /// In a cluster, the node that has the one stream of an HTTP+SSE session.
    #[serde(rename = "h", default, skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeId>,
}

impl Ticket {
    /// From the params of `initialize`.
    pub fn new(params: &Object) -> Self {
        let mut capabilities = params.object("capabilities").unwrap_or_default();
        era::drop_tasks_extension(&mut capabilities);
        if capabilities.size() > LONGEST_CAPABILITIES {
            let small = |(_, value): &(_, &Json)| value.text().len() <= LONGEST_CAPABILITIES / 8;
            let kept =
                capabilities.iter().filter(small).filter(|(name, _)| name.len() <= 16).take(7);
            capabilities = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        }
        let info = params.object("clientInfo").map(|info| {
            let text = |key| {
                info.string(key)
                    .map(|text| Json::of(&text[..text.floor_char_boundary(LONGEST_NAME)]))
            };
            Object::default()
                .with_some("name", text("name"))
                .with_some("version", text("version"))
                .to_json()
        });
        Self {
            nonce: u128::from_be_bytes(clock::random()),
            expires: clock::now() + LIFETIME_SECONDS,
            version: era::negotiate(params.string("protocolVersion").as_deref()).into(),
            capabilities: capabilities.to_json(),
            info,
            node: None,
        }
    }

    pub fn profile(&self, logs: Logs) -> Profile {
        let version = Some(era::negotiate(Some(&self.version)));
        Profile { version, capabilities: self.capabilities.clone(), info: self.info.clone(), logs }
    }

    pub fn seal(&self, gateway: &Gateway, principal: &str) -> String {
        gateway.sealer.seal(&["session", principal], self)
    }

    /// An error if the id is forged, another user's, expired or ended.
    pub fn open(gateway: &Gateway, principal: &str, id: &[u8]) -> Result<Self, McpError> {
        let Some(ticket) = gateway.sealer.open::<Self>(&["session", principal], id) else {
            // The secret of a migrated session may be in a Redis that this node has yet to reach.
            let cluster = gateway.cluster.filter(|_| gateway.sealer.lacks_key_of(id));
            return Err(cluster.map_or(McpError::NoSession, |it| lost(it, McpError::NoSession)));
        };
        (ticket.expires > clock::now() && !gateway.ended_sessions.contains(ticket.nonce))
            .then_some(ticket)
            .ok_or(McpError::NoSession)
    }
}
