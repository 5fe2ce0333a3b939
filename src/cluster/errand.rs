//! Serves the streams that other nodes open. They hold the `secretKey`, so they are believed.

use greenroom_actors::tunnel::{Stream, StreamError};
use greenroom_actors::{Attachment, Backend, State, relay};
use greenroom_protocol::Json;
use greenroom_protocol::tunnel::files::Transfer;
use greenroom_protocol::tunnel::{Ask, Fault, LARGEST_PIECE, Opening, Report};
use serde::{Deserialize, Serialize};

use super::{Cluster, NodeId};
use crate::gateway::Gateway;

/// The node that the client reached has held the request to `sizes.request`.
const LARGEST_OPENING: usize = 1 << 30;

/// What one node asks of another, beside calls to its servers.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Errand {
    SendCounts,
    Clients(crate::mcp::Chore),
    Admin(crate::admin::Ask),
}

async fn run(gateway: &'static Gateway, errand: Errand, stream: Stream) {
    match errand {
        Errand::SendCounts => super::upkeep::send_counts(gateway, stream).await,
        Errand::Clients(chore) => crate::mcp::run_chore(gateway, chore, stream).await,
        Errand::Admin(ask) => crate::admin::serve(gateway, ask, stream).await,
    }
}

impl Cluster {
    /// After an error, the node has not begun on it.
    pub async fn send_on(
        &'static self,
        node: &NodeId,
        errand: &Errand,
    ) -> Result<Stream, StreamError> {
        self.link_to(node).open(&Opening::Errand(Json::of(errand))).await
    }

    pub(super) async fn take(&self, gateway: &'static Gateway, mut stream: Stream) {
        match stream.rx.recv(LARGEST_OPENING).await {
            Ok(Opening::Relay { server, ask }) => self.relay(gateway, &server, *ask, stream).await,
            Ok(Opening::Errand(errand)) => {
                if let Some(errand) = errand.decode() {
                    run(gateway, errand, stream).await;
                }
            }
            Ok(Opening::File(transfer)) => _ = pass_on(gateway, transfer, stream).await,
            Ok(Opening::Fill(_) | Opening::Http) | Err(_) => {}
        }
    }

    async fn relay(&self, gateway: &Gateway, server: &str, ask: Ask, mut stream: Stream) {
        let backend = gateway.live.load().server(server).map(|server| server.backend.clone());
        let fault = match (backend, &ask) {
            (None, _) => Fault::Other("its node has another config, which lacks it".into()),
            (Some(_), _) if self.leaving.is_cancelled() => Fault::Leaving,
            (Some(backend), _) if is_elsewhere(&backend) => Fault::Leaving,
            (Some(backend), Ask::Hold { .. } | Ask::Subscribe { .. }) => {
                self.leaving.run_until_cancelled(relay::serve(&backend, ask, stream)).await;
                return;
            }
            (Some(backend), _) => match gateway.admit() {
                Ok(ticket) => return relay::serve_holding(&backend, ask, stream, ticket).await,
                Err(_) => Fault::Overloaded,
            },
        };
        let _ = stream.tx.send(&Report::Failed(fault)).await;
    }
}

/// A slot is announced a moment before its actor has taken in the attachment, and may have moved since.
fn is_elsewhere(backend: &Backend) -> bool {
    backend
        .attachment()
        .is_some_and(|it| it.node.is_some() || backend.status().state == State::Detached)
}

/// To the `attach` on this node that has the transfer's slot.
async fn pass_on(gateway: &Gateway, transfer: Transfer, stream: Stream) -> Option<()> {
    let [from, to] = transfer.ends();
    let attachment = gateway.live.load().server(&to.or(from)?.slot)?.backend.attachment();
    let Attachment { mux, over, .. } = attachment.filter(|it| it.node.is_none())?;
    let _ticket = gateway.admit().ok()?;
    let onward = mux.open(&Opening::File(transfer)).await.ok()?;
    over.run_until_cancelled(stream.join(onward, LARGEST_PIECE * 2)).await
}
