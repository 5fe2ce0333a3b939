//! Sends and receives the envelopes that carry messages between nodes. An envelope is sealed, so Redis
//! can neither read nor forge a call.
//!
//! Inside are a JSON head and any frames of a link, each after its length in four bytes.

use bytes::{Buf, BufMut, Bytes};
use greenroom_protocol::Json;
use greenroom_storage::Outage;
use greenroom_telemetry as telemetry;
use serde::{Deserialize, Serialize};

use super::{Cluster, LocalNode, NodeId};

/// The channel that every node subscribes to. No node has this name.
pub const EVERYONE: &str = "all";
/// What every envelope is sealed under. Nodes of different releases must agree on it.
const BINDING: &[&str] = &["letter 1"];

#[derive(Serialize, Deserialize)]
struct Head {
    from: NodeId,
    generation: u64,
    #[serde(rename = "post")]
    payload: Payload,
}

/// What an envelope carries, besides any frames.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Payload {
    /// The sender's heartbeat has changed.
    Changed,
    /// An event, with an id if it must be acknowledged. It is kept as text, so that one of a kind from
    /// a later release is still acknowledged.
    #[serde(rename = "news")]
    Event {
        #[serde(rename = "news")]
        event: Json,
        #[serde(rename = "receipt")]
        ack_id: Option<u64>,
    },
    /// The sender has handled the event with this id.
    #[serde(rename = "receipt")]
    Ack(u64),
    /// Frames of a link follow. A link's envelopes are numbered from 0, so that a lost one is noticed.
    Frames { link: u64, number: u64, from_dialer: bool },
    /// The sender has disconnected this link.
    Reset { link: u64 },
}

fn join<'a>(parts: impl Iterator<Item = &'a Bytes>) -> Vec<u8> {
    let mut envelope = Vec::new();
    for part in parts {
        envelope.put_u32(part.len() as u32);
        envelope.put_slice(part);
    }
    envelope
}

fn parts(mut rest: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let length = rest.try_get_u32().ok()? as usize;
        (length <= rest.len()).then(|| rest.split_to(length))
    })
}

impl Cluster {
    /// Sends an envelope to a node or to [`EVERYONE`]. Returns how many nodes received it.
    pub(super) async fn send(
        &self,
        to: &str,
        payload: Payload,
        frames: &[Bytes],
    ) -> Result<usize, Outage> {
        let generation = self.connection_state.borrow().generation;
        let head = Json::of(&Head { from: self.id.clone(), generation, payload }).into_bytes();
        let envelope = join(std::iter::once(&head).chain(frames));
        self.redis.publish(to, &self.sealer.seal_bytes(BINDING, envelope)).await
    }

    /// Opens an envelope and acts on it. It runs on the membership task's thread, in the order in which
    /// each node sent.
    pub(super) fn receive(&'static self, local: &'static LocalNode, sealed: Vec<u8>) {
        let Some(envelope) = self.sealer.open_bytes(BINDING, sealed) else {
            if telemetry::may_log_failure("(cluster)") {
                tracing::error!(
                    "a node on this Redis has another `secretKey`, and cannot be heard"
                );
            }
            return;
        };
        let mut parts = parts(envelope);
        let head = parts.next().and_then(|head| serde_json::from_slice::<Head>(&head).ok());
        let Some(Head { from, generation, payload }) = head.filter(|head| head.from != self.id)
        else {
            return;
        };
        match payload {
            Payload::Changed => self.heartbeat_due.notify_one(),
            Payload::Event { event, ack_id } => self.receive_event(from, &event, ack_id),
            Payload::Ack(ack_id) => self.events.note_ack(ack_id),
            Payload::Frames { link, number, from_dialer } => {
                if number == 0 && from_dialer {
                    self.accept_link(from.clone(), generation, link);
                }
                self.feed_link(local, from, link, number, parts);
            }
            Payload::Reset { link } => self.links.disconnect(link),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_head_has_the_names_that_nodes_of_earlier_releases_read() {
        let event = Payload::Event { event: Json::of("stored"), ack_id: Some(7) };
        for (payload, expected) in [
            (event, r#"{"news":{"news":"stored","receipt":7}}"#),
            (Payload::Ack(7), r#"{"receipt":7}"#),
        ] {
            let head = Json::of(&Head { from: "a".into(), generation: 1, payload });
            assert_eq!(head.text(), format!(r#"{{"from":"a","generation":1,"post":{expected}}}"#));
        }
    }

    proptest! {
        #![proptest_config(greenroom_fuzz::seeded())]

        #[test]
        fn the_parts_that_were_joined_come_apart(sent in vec(vec(0..3u8, 0..9).prop_map(Bytes::from), 0..5)) {
            prop_assert_eq!(parts(join(sent.iter()).into()).collect::<Vec<_>>(), sent);
        }

        #[test]
        fn any_envelope_gives_only_whole_parts_from_its_start(
            envelope in vec(prop_oneof![6 => Just(0), 2 => 1..4u8, 1 => Just(255)], 0..24),
        ) {
            let found: Vec<_> = parts(envelope.clone().into()).collect();
            prop_assert!(envelope.starts_with(&join(found.iter())));
        }
    }
}
