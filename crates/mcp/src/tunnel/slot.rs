//! Lets a user fill their own slots, for as long as the config says that those are theirs.

use std::time::Duration;

use greenroom_actors::Backend;
use greenroom_net::tunnel::Stream;
use greenroom_protocol::tunnel::{Offer, Standing};
use greenroom_telemetry::excerpt;

use super::Dialer;
use crate::route_table::RouteTable;

const GOODBYE: Duration = Duration::from_secs(30);

impl Dialer {
    pub(super) async fn fill(&self, offer: Offer, mut stream: Stream) {
        let slot = offer.slot.clone();
        let last = self.hold_slot(offer, &mut stream).await;
        self.note(&slot, last.as_ref());
        if let Some(last) = last {
            let _ = tokio::time::timeout(GOODBYE, stream.tx.send(&last)).await;
        }
    }

    /// Returns why the far side has lost the slot, unless it left by itself.
    async fn hold_slot(&self, offer: Offer, stream: &mut Stream) -> Option<Standing> {
        let Some(backend) = self.own_slot(&self.gateway.table.load(), &offer.slot) else {
            return Some(Standing::Refused);
        };
        let Some(attached) = backend.attach(self.mux.clone(), offer) else {
            return Some(Standing::Replaced);
        };
        self.note(backend.name(), Some(&Standing::Filled));
        let is_still_theirs = |live: &RouteTable| {
            self.own_slot(live, backend.name()).is_some_and(|it| it.is(&backend))
        };
        let stay = async {
            let _ = stream.tx.send(&Standing::Filled).await;
            stream.tx.closed().await;
        };
        tokio::select! {
            () = stay => None,
            () = attached.replaced() => Some(Standing::Replaced),
            () = self.gateway.until_denied(is_still_theirs) => Some(Standing::Refused),
        }
    }

    fn own_slot(&self, live: &RouteTable, name: &str) -> Option<Backend> {
        let server = live.server(name)?;
        let owner = greenroom_config::principal_id::user_id(&server.spec.slot()?.user);
        (owner == *self.pass.principal.id()).then(|| server.backend.clone())
    }

    fn note(&self, slot: &str, standing: Option<&Standing>) {
        let event = match standing {
            Some(Standing::Filled) => "attached",
            Some(Standing::Replaced) => "replaced",
            Some(Standing::Refused) => "refused",
            None => "detached",
        };
        let user = greenroom_config::principal_id::subject(self.pass.principal.id());
        let entry = serde_json::json!({"user": user, "server": excerpt(slot), "event": event});
        self.gateway.telemetry.audit("tunnel", &entry);
        if let Some(cluster) = self.gateway.cluster {
            cluster.slots_changed();
        }
    }
}
