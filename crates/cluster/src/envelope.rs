//! One message between nodes. It is sealed, so Redis can neither read nor forge a call.
//!
//! Inside are a JSON head and any frames of a link, each after its length in four bytes.

use bytes::{Buf, BufMut, Bytes};
use greenroom_protocol::Json;
use greenroom_storage::Outage;
use greenroom_telemetry as telemetry;
use serde::{Deserialize, Serialize};

use super::{Cluster, LocalNode, NodeId};

/// The channel that every node hears. No node has this name.
pub const EVERYONE: &str = "all";
const BINDING: &[&str] = &["letter 1"];

#[derive(Serialize, Deserialize)]
struct Head {
    from: NodeId,
    generation: u64,
    #[serde(rename = "post")]
    payload: Payload,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Payload {
    /// The sender's heartbeat has changed.
    Changed,
    /// It is kept as text, so that news of a kind from a later release is still acknowledged.
    News {
        news: Json,
        receipt: Option<u64>,
    },
    Receipt(u64),
    /// A link's letters are numbered from 0, so that a lost one is noticed.
    Frames {
        link: u64,
        number: u64,
        from_dialer: bool,
    },
    Reset {
        link: u64,
    },
}

fn join<'a>(parts: impl Iterator<Item = &'a Bytes>) -> Vec<u8> {
    let mut letter = Vec::new();
    for part in parts {
        letter.put_u32(part.len() as u32);
        letter.put_slice(part);
    }
    letter
}

fn parts(mut rest: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || {
        let length = rest.try_get_u32().ok()? as usize;
        (length <= rest.len()).then(|| rest.split_to(length))
    })
}

impl Cluster {
    /// Returns how many nodes got it.
    pub(super) async fn send(
        &self,
        to: &str,
        payload: Payload,
        frames: &[Bytes],
    ) -> Result<usize, Outage> {
        let generation = self.connection_state.borrow().generation;
        let head = Json::of(&Head { from: self.id.clone(), generation, payload }).into_bytes();
        let letter = join(std::iter::once(&head).chain(frames));
        self.redis.publish(to, &self.sealer.seal_bytes(BINDING, letter)).await
    }

    /// Runs on the keeper's thread, in the order in which each node sent.
    pub(super) fn receive(&'static self, local: &'static LocalNode, sealed: Vec<u8>) {
        let Some(letter) = self.sealer.open_bytes(BINDING, sealed) else {
            if telemetry::may_log_failure() {
                tracing::error!(
                    "a node on this Redis has another `secretKey`, and cannot be heard"
                );
            }
            return;
        };
        let mut parts = parts(letter);
        let head = parts.next().and_then(|head| serde_json::from_slice::<Head>(&head).ok());
        let Some(Head { from, generation, payload }) = head.filter(|head| head.from != self.id)
        else {
            return;
        };
        match payload {
            Payload::Changed => self.nudge.notify_one(),
            Payload::News { news, receipt } => self.receive_event(from, &news, receipt),
            Payload::Receipt(receipt) => self.events.note_receipt(receipt),
            Payload::Frames { link, number, from_dialer } => {
                if number == 0 && from_dialer {
                    self.accept_link(from.clone(), generation, link);
                }
                self.feed_link(local, from, link, number, parts);
            }
            Payload::Reset { link } => self.links.sever(link),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(greenroom_fuzz::seeded())]

        #[test]
        fn the_parts_that_were_joined_come_apart(sent in vec(vec(0..3u8, 0..9).prop_map(Bytes::from), 0..5)) {
            prop_assert_eq!(parts(join(sent.iter()).into()).collect::<Vec<_>>(), sent);
        }

        #[test]
        fn any_letter_gives_only_whole_parts_from_its_start(
            letter in vec(prop_oneof![6 => Just(0), 2 => 1..4u8, 1 => Just(255)], 0..24),
        ) {
            let found: Vec<_> = parts(letter.clone().into()).collect();
            prop_assert!(letter.starts_with(&join(found.iter())));
        }
    }
}
