//! A legacy session's id. The session is sealed inside it, so it outlasts a restart of the gateway:
//! real clients never recover from a 404.

use greenroom_actors::Logs;
use greenroom_cluster::NodeId;
use greenroom_protocol::{Json, Object, era};
use greenroom_storage::EndedSessions;
use greenroom_util::clock;
use serde::{Deserialize, Serialize};

use crate::error::McpError;
use crate::nodes::carry::lost;
use crate::road::Profile;
use crate::service::McpService;

/// The id travels in a header, so what a client says of itself is cut down to fit.
const MAX_CAPABILITIES: usize = 1500;
const MAX_NAME: usize = 64;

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
    /// Makes the ticket of a user's new session, from the params of `initialize`.
    pub fn issue(ended: &EndedSessions, principal: &str, params: &Object) -> Self {
        Self::new(params, ended.expiry_for_new(principal, clock::now()))
    }

    pub(super) fn new(params: &Object, expires: u64) -> Self {
        let mut capabilities = params.object("capabilities").unwrap_or_default();
        era::drop_tasks_extension(&mut capabilities);
        if capabilities.to_json().text().len() > MAX_CAPABILITIES {
            let small = |(_, value): &(_, &Json)| value.text().len() <= MAX_CAPABILITIES / 8;
            let kept =
                capabilities.iter().filter(small).filter(|(name, _)| name.len() <= 16).take(7);
            capabilities = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        }
        let info = params.object("clientInfo").map(|info| {
            let text = |key| {
                info.string(key).map(|text| Json::of(&text[..text.floor_char_boundary(MAX_NAME)]))
            };
            Object::default()
                .with_some("name", text("name"))
                .with_some("version", text("version"))
                .to_json()
        });
        Self {
            nonce: u128::from_be_bytes(greenroom_util::random()),
            expires,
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

    pub fn seal(&self, gateway: &McpService, principal: &str) -> String {
        gateway.sealer.seal(&["session", principal], self)
    }

    /// An error if the id is forged, another user's, expired or ended.
    pub fn open(gateway: &McpService, principal: &str, id: &[u8]) -> Result<Self, McpError> {
        let Some(ticket) = gateway.sealer.open::<Self>(&["session", principal], id) else {
            // The secret of a migrated session may be in a Redis that this node has yet to reach.
            let cluster = gateway.cluster.filter(|_| gateway.sealer.lacks_key_of(id));
            return Err(cluster.map_or(McpError::NoSession, |it| lost(it, McpError::NoSession)));
        };
        let has_ended = gateway.ended_sessions.contains(principal, ticket.nonce, ticket.expires);
        (ticket.expires > clock::now() && !has_ended).then_some(ticket).ok_or(McpError::NoSession)
    }
}

#[cfg(test)]
mod tests {
    use greenroom_fuzz::{mutated, seeded};
    use proptest::prelude::*;

    use super::*;
    use greenroom_access::Sealer;

    /// Half of what nginx allows a header by default.
    const MAX_ID: usize = 4096;

    fn initialize() -> impl Strategy<Value = String> {
        let text = || {
            "a{0,300}|\x01{0,300}|[é\"]{0,40}".prop_map(|text| Json::of(&text).text().to_owned())
        };
        let member = (text(), text()).prop_map(|(key, value)| format!("{key}:{{\"a\":{value}}}"));
        (prop::collection::vec(member, 0..9), text(), text()).prop_map(|(more, name, version)| {
            let capabilities = [vec![r#""roots":{}"#.into()], more].concat().join(",");
            format!(
                r#"{{"protocolVersion":"2025-06-18","capabilities":{{{capabilities}}},
                    "clientInfo":{{"name":{name},"version":{version}}}}}"#
            )
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn whatever_a_client_says_its_id_fits_a_header_and_opens_whole(params in mutated(initialize())) {
            let ticket = Ticket::new(&Object::parse(&params.into()).unwrap_or_default(), clock::now());
            let sealer = Sealer::new(&["one".into()]);
            let id = sealer.seal(&[], &ticket);
            prop_assert!(id.len() <= MAX_ID, "{} bytes", id.len());
            let opened: Ticket = sealer.open(&[], id.as_bytes()).unwrap();
            prop_assert_eq!(Json::of(&opened), Json::of(&ticket));
        }
    }

    #[test]
    fn a_capability_is_measured_with_the_escapes_in_its_name() {
        let params =
            format!(r#"{{"capabilities":{{"roots":{{}},"{}":{{}}}}}}"#, r"\u0001".repeat(1000));
        let ticket = Ticket::new(&Object::parse(&params.into()).unwrap(), 0);
        assert_eq!(ticket.capabilities.text(), r#"{"roots":{}}"#);
    }
}
