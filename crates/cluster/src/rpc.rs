//! Makes requests of other nodes, and serves the streams that they open. They hold the `secretKey`, so
//! they are trusted.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use greenroom_actors::{Attachment, Backend, State, relay};
use greenroom_config::principal_id::OWN_ADMIN;
use greenroom_net::tunnel::{Stream, StreamError};
use greenroom_protocol::Json;
use greenroom_protocol::tunnel::files::Transfer;
use greenroom_protocol::tunnel::{Fault, MAX_FRAGMENT_BYTES, RelayRequest, Report, StreamHeader};
use greenroom_util::pool::Consumer;
use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Cluster, LocalNode, NodeId, tagged};

/// The limit on a stream's first message. It is high because the node that the client reached has held
/// the request to `sizes.request`.
const MAX_HEADER_BYTES: usize = 1 << 30;

/// A kind of request that one node makes of another, which is answered on a stream.
pub trait Rpc: Serialize + DeserializeOwned {
    /// The request's name on the wire. Nodes of different releases must agree on it.
    const NAME: &str;
}

type Handler = Box<dyn Fn(&Json, Stream) -> Option<LocalBoxFuture<'static, ()>> + Send + Sync>;

/// The handler of each kind of request, by its name.
#[derive(Default)]
pub struct RpcHandlers(RwLock<HashMap<&'static str, Handler>>);

impl Cluster {
    /// Registers the handler for the other nodes' requests of this kind.
    pub fn serve<T: Rpc, F: Future<Output = ()> + 'static>(
        &self,
        handler: impl Fn(T, Stream) -> F + Send + Sync + 'static,
    ) {
        let decode =
            move |request: &Json, stream| Some(handler(request.decode()?, stream).boxed_local());
        self.rpc_handlers.0.write().insert(T::NAME, Box::new(decode));
    }

    /// Sends a request to a node, and returns the stream of its answer. After an error, the node has not begun on it.
    pub async fn call<T: Rpc>(
        &'static self,
        node: &NodeId,
        request: &T,
    ) -> Result<Stream, StreamError> {
        self.link_to(node).open(&StreamHeader::NodeRpc(tagged::encode(T::NAME, request))).await
    }

    /// Serves a stream that another node has opened, as its first message asks.
    pub(super) async fn serve_stream(&self, local: &'static LocalNode, mut stream: Stream) {
        match stream.rx.recv(MAX_HEADER_BYTES).await {
            Ok(StreamHeader::Relay { server, request }) => {
                self.relay(local, &server, *request, stream).await
            }
            Ok(StreamHeader::NodeRpc(request)) => {
                let Some((name, request)) = tagged::decode(&request) else { return };
                let answer = self
                    .rpc_handlers
                    .0
                    .read()
                    .get(&*name)
                    .and_then(|handle| handle(&request, stream));
                if let Some(answer) = answer {
                    answer.await;
                }
            }
            Ok(StreamHeader::File(transfer)) => _ = forward_transfer(local, transfer, stream).await,
            Ok(StreamHeader::Fill(_) | StreamHeader::Http) | Err(_) => {}
        }
    }

    async fn relay(
        &self,
        local: &LocalNode,
        server: &str,
        request: RelayRequest,
        mut stream: Stream,
    ) {
        let backend = local.backend(server);
        let fault = match (backend, &request) {
            (None, _) => Fault::Other("its node has another config, which lacks it".into()),
            (Some(_), _) if self.leaving.is_cancelled() => Fault::Leaving,
            (Some(backend), _) if is_elsewhere(&backend) => Fault::Leaving,
            (Some(backend), RelayRequest::Hold { .. } | RelayRequest::Subscribe { .. }) => {
                self.leaving.run_until_cancelled(relay::serve(&backend, request, stream)).await;
                return;
            }
            (Some(backend), _) => {
                let consumer = Consumer::new(
                    request.client().map_or(OWN_ADMIN.into(), |it| it.principal.clone()),
                );
                let Ok(permit) = local.admission.admit(&consumer) else {
                    let _ = stream.tx.send(&Report::Failed(Fault::Overloaded)).await;
                    return;
                };
                let reply = Arc::new(local.admission.reply_bytes.reserve(&consumer));
                return tokio::select! {
                    () = relay::serve_holding(&backend, request, stream, Some(&reply), permit) => {}
                    _ = consumer.until_shed() => {}
                };
            }
        };
        let _ = stream.tx.send(&Report::Failed(fault)).await;
    }
}

/// Returns true if the slot is not attached to this node. A slot is announced a moment before its actor
/// has taken in the attachment, and may have moved since.
fn is_elsewhere(backend: &Backend) -> bool {
    backend
        .attachment()
        .is_some_and(|it| it.node.is_some() || backend.status().state == State::Detached)
}

/// Passes a file transfer to the `attach` on this node that has the transfer's slot.
async fn forward_transfer(local: &LocalNode, transfer: Transfer, stream: Stream) -> Option<()> {
    let [from, to] = transfer.ends();
    let attachment = local.backend(&to.or(from)?.slot)?.attachment();
    let Attachment { mux, over, .. } = attachment.filter(|it| it.node.is_none())?;
    // The node that the user reached has admitted the transfer, and this one only passes it on.
    let _unfinished = local.admission.delay_shutdown();
    let onward = mux.open(&StreamHeader::File(transfer)).await.ok()?;
    over.run_until_cancelled(stream.join(onward, MAX_FRAGMENT_BYTES * 2)).await
}
