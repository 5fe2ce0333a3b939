//! Fills a tunnel's slot with the server of another process, and empties it again.

use actix::{Context, Handler};
use greenroom_net::tunnel::Mux;
use greenroom_protocol::tunnel::{Offer, RelayRequest, Report, StreamHeader};
use greenroom_util::clock::unix_millis;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Backend;
use super::actor::{BackendActor, starts_eagerly};
use super::lifecycle::Input;
use super::messages::AttachmentChanged;
use crate::{Attachment, Scope};

/// A guard that keeps a slot filled. Dropping it empties the slot, unless that has been filled
/// anew.
pub struct Attached {
    backend: Backend,
    over: CancellationToken,
}

impl Attached {
    /// Waits until another attachment has taken the slot.
    pub async fn replaced(&self) {
        self.over.cancelled().await;
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        let mut current = self.backend.server().attachment.lock();
        if !self.over.is_cancelled() {
            self.over.cancel();
            *current = None;
            self.backend.actor().do_send(AttachmentChanged);
        }
    }
}

impl Backend {
    /// Fills the slot. Returns `None` if the offer is from a process that was replaced while it was
    /// away.
    pub fn attach(&self, mux: Mux, offer: Offer) -> Option<Attached> {
        let current = self.attachment();
        if offer.returning && current.as_ref().is_some_and(|it| it.offer.process != offer.process) {
            return None;
        }
        let rank = current.map_or(0, |it| it.rank + 1).max(unix_millis());
        Some(self.set_attachment(Attachment {
            mux,
            offer,
            over: CancellationToken::new(),
            node: None,
            rank,
        }))
    }

    /// Fills the slot with this attachment, in place of any other.
    pub fn set_attachment(&self, attachment: Attachment) -> Attached {
        let over = attachment.over.clone();
        let mut current = self.server().attachment.lock();
        if let Some(replaced) = current.replace(attachment) {
            replaced.over.cancel();
        }
        self.actor().do_send(AttachmentChanged);
        Attached { backend: self.clone(), over }
    }

    /// Returns the tunnel that fills the slot, if there is one.
    pub fn attachment(&self) -> Option<Attachment> {
        self.server().attachment()
    }

    /// Passes an operator's command to `greenroom attach`, if that has the server. Returns false if
    /// it fails there.
    pub(super) async fn forward_command(&self, request: RelayRequest) -> bool {
        let Some(Attachment { mux, offer, node: None, .. }) = self.attachment() else {
            return true;
        };
        let succeeded = async {
            let header = StreamHeader::Relay { server: offer.slot, request: request.into() };
            mux.open(&header).await?.rx.recv(4096).await
        };
        let timeouts = self.spec().timeouts;
        let succeeded = timeout(timeouts.start + timeouts.drain, succeeded).await;
        matches!(succeeded, Ok(Ok(Report::Outcome(_))))
    }
}

impl Handler<AttachmentChanged> for BackendActor {
    type Result = ();

    fn handle(&mut self, _: AttachmentChanged, ctx: &mut Context<Self>) {
        self.server().info(if self.server().is_detached() { "detached" } else { "attached" });
        for scope in self.scopes() {
            self.step(&scope, Input::Rerouted);
            // Callers' instances may have outlived the socket, and are released only if they are held.
            if scope != Scope::Shared || starts_eagerly(&self.spec()) {
                self.step(&scope, Input::Wanted);
            }
            if let Some(slot) = self.slot(&scope) {
                (slot.catalog, slot.failure) = (None, None);
            }
        }
        self.reconcile(ctx);
    }
}
