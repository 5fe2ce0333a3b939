//! Decides which node runs a singleton, or the instances of one session: the first that needs it, for
//! as long as that node lives. The others reach it there.

use std::time::Duration;

use futures_util::FutureExt;
use greenroom_actors::{Attachment, Backend, Caller, Placement, PlacementResolver, Scope};
use greenroom_config::OnOutage;
use greenroom_protocol::spec::ServerSpec;
use greenroom_protocol::tunnel::Offer;
use greenroom_storage::Outage;
use tokio::time::{sleep, sleep_until, timeout};

use super::{Cluster, NodeId};

const CLAIM_TTL: Duration = Duration::from_secs(3600);
const CLAIM_RENEWAL_INTERVAL: Duration = Duration::from_secs(600);
/// How long the owners get to come back after an outage, before anything is taken from them.
pub(super) const RECONNECT_GRACE: Duration = Duration::from_millis(1500);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Returns the key that a node must claim to run an instance, if only one node may run it. A slot needs
/// none, as it is where its socket is.
fn claim_key(spec: &ServerSpec, scope: &Scope) -> Option<String> {
    match scope.session() {
        _ if spec.slot().is_some() => None,
        _ if spec.singleton => Some(format!("server:{}", spec.name)),
        session => session.map(|nonce| format!("session:{nonce:x}")),
    }
}

impl Cluster {
    /// Returns the function by which the supervisor learns where an instance runs.
    pub fn placement(&'static self) -> PlacementResolver {
        Box::new(move |spec, scope| async move { self.locate(&spec, &scope).await }.boxed_local())
    }

    async fn locate(&'static self, spec: &ServerSpec, scope: &Scope) -> Placement {
        let Some(claim_key) = claim_key(spec, scope) else { return Placement::anywhere() };
        let now = self.first_connection_state().await;
        let owner = match now.connected {
            Some(since) => {
                if now.generation > 1 {
                    sleep_until(since + RECONNECT_GRACE).await;
                }
                self.redis.claim(&claim_key, &self.id, CLAIM_TTL).await.ok()
            }
            None => None,
        };
        match owner {
            Some(owner) if *owner != *self.id => {
                let (offer, owner) =
                    (Offer { slot: spec.name.clone(), ..Offer::default() }, owner.into());
                let mux = self.link_to(&owner);
                Placement::There(Attachment::of_node(owner, mux, offer))
            }
            None if !self.may_run_unclaimed(spec) => Placement::Unknown,
            Some(_) => {
                Placement::Here { lost: self.keep_claim(claim_key, now.generation).boxed_local() }
            }
            // No generation is 0 once Redis has been reached, so this is claimed as soon as it can be.
            None => Placement::Here { lost: self.keep_claim(claim_key, 0).boxed_local() },
        }
    }

    /// Returns the node that has a slot or a singleton, even a stopped one. If none has the singleton
    /// yet, this node claims it.
    pub async fn owner(&self, backend: &Backend) -> Option<NodeId> {
        match claim_key(&backend.spec(), &Scope::Shared) {
            Some(claim_key) => {
                self.redis.claim(&claim_key, &self.id, CLAIM_TTL).await.ok().map(Into::into)
            }
            None => Some(backend.attachment()?.node.unwrap_or_else(|| self.id.clone())),
        }
    }

    /// Returns true if an instance may run here during an outage. A second copy of a singleton is worse
    /// than none.
    fn may_run_unclaimed(&self, spec: &ServerSpec) -> bool {
        self.on_outage == OnOutage::Local && !spec.singleton && spec.slot().is_none()
    }

    /// Renews a claim, and returns once another node is found to own it.
    async fn keep_claim(&self, claim_key: String, mut generation: u64) {
        let mut connection_state = self.connection_state();
        loop {
            let _ = timeout(
                CLAIM_RENEWAL_INTERVAL,
                connection_state.wait_for(|now| now.generation != generation),
            )
            .await;
            let now = connection_state.borrow().generation;
            match self.redis.claim(&claim_key, &self.id, CLAIM_TTL).await {
                Ok(owner) if *owner != *self.id => return,
                Ok(_) => generation = now,
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// Refuses a call that would only wait for Redis to come back.
    pub fn check_reachable(&self, backend: &Backend, caller: &Caller) -> Result<(), Outage> {
        let Some(outage) = self.outage() else { return Ok(()) };
        let spec = backend.spec();
        let is_here = match spec.slot() {
            Some(_) => backend.attachment().is_some_and(|it| it.node.is_none()),
            None => {
                claim_key(&spec, &backend.scope_of(caller)).is_none() || backend.runs_here(caller)
            }
        };
        if is_here || self.may_run_unclaimed(&spec) { Ok(()) } else { Err(outage) }
    }
}
