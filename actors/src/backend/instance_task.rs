//! Runs the task that sees one instance through, from its start to its end.

use std::cell::Cell;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use greenroom_net::CallError;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::spec::Transport;
use greenroom_util::{Backoff, next_id};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Shared;
use super::instance::Instance;
use super::messages::{InstanceEvent, InstanceReport};
use crate::upstream::lists::Listed;
use crate::upstream::{self, EndReason, InstancePlan, Link, McpClient, StartError};
use crate::{OwnershipLost, Placement, Scope};

/// This is how long the first list waits for the stream of announcements, so that none falls in
/// between.
const LISTEN_TIMEOUT: Duration = Duration::from_millis(250);
/// This is how long a session's instance waits for the client to tell the server its roots.
const ROOTS_TIMEOUT: Duration = Duration::from_secs(2);
/// The least time between two lists that announcements cause.
const COALESCE: Duration = Duration::from_millis(100);
/// This is how often a server is looked for while it moves to another node.
const RELOCATE_INTERVAL: Duration = Duration::from_millis(50);
/// The pauses before a list that failed is read again.
const RELIST: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));

/// The actor's handle to an instance's task. Dropping it ends the instance at once.
pub struct InstanceTask {
    pub id: u64,
    pub scope: Scope,
    pub tasks: TaskTracker,
    /// True if its successor has started beside it, so that it only finishes its calls.
    pub handed_over: bool,
    /// True if it only leads to another process's instance, and so cannot conflict with a
    /// successor.
    pub is_relay: bool,
    retire: CancellationToken,
    kill: CancellationToken,
}

impl InstanceTask {
    /// Starts an instance once `predecessors` are gone. If it `lists`, it reads the catalog as it starts.
    pub fn begin(
        plan: InstancePlan,
        lists: bool,
        predecessors: Vec<TaskTracker>,
        shared: Arc<Shared>,
    ) -> Self {
        let kill = CancellationToken::new();
        let task = Self {
            id: next_id(),
            scope: plan.scope.clone(),
            tasks: plan.tasks.clone(),
            handed_over: false,
            is_relay: false,
            retire: kill.child_token(),
            kill,
        };
        let runner = Runner {
            id: task.id,
            plan,
            lists,
            shared,
            retire: task.retire.clone(),
            kill: task.kill.clone(),
        };
        task.tasks.spawn_local(async move {
            if AssertUnwindSafe(runner.run(predecessors)).catch_unwind().await.is_err() {
                runner.report(InstanceEvent::Panicked);
            }
        });
        task.tasks.close();
        task
    }

    /// Has the instance take no more calls, and end after the last one.
    pub fn retire(&self) {
        self.retire.cancel();
    }

    /// Retires the instance in favour of a successor that is already running.
    pub fn hand_over(&mut self) {
        self.handed_over = true;
        self.retire();
    }

    /// Retires the instance, and cuts off the calls that outlast `grace`. The returned tracker ends
    /// once it is gone.
    pub fn end_within(&self, grace: Duration) -> TaskTracker {
        self.retire();
        let (kill, tasks) = (self.kill.clone(), self.tasks.clone());
        actix_rt::spawn(async move {
            let _ = timeout(grace, tasks.wait()).await;
            kill.cancel();
        });
        self.tasks.clone()
    }
}

impl Drop for InstanceTask {
    fn drop(&mut self) {
        self.kill.cancel();
    }
}

struct Runner {
    id: u64,
    plan: InstancePlan,
    lists: bool,
    shared: Arc<Shared>,
    retire: CancellationToken,
    kill: CancellationToken,
}

impl Runner {
    fn message(&self, event: InstanceEvent) -> InstanceReport {
        InstanceReport { scope: self.plan.scope.clone(), id: self.id, event }
    }

    fn report(&self, event: InstanceEvent) {
        self.shared.actor.do_send(self.message(event));
    }

    async fn run(&self, predecessors: Vec<TaskTracker>) {
        let start = async {
            join_all(predecessors.iter().map(TaskTracker::wait)).await;
            let time_limit = self.plan.spec.timeouts.start;
            let mut deadline = Instant::now() + time_limit;
            loop {
                match self.connect().await {
                    // That is no fault of the server's, so no backoff is to delay its return.
                    Err(StartError::Failed { cause: CallError::OwnerUnknown, .. }) => {
                        self.report(InstanceEvent::OwnerUnknown);
                        sleep(RELOCATE_INTERVAL).await;
                        deadline = Instant::now() + time_limit;
                    }
                    Err(StartError::Moved) if Instant::now() < deadline => {
                        sleep(RELOCATE_INTERVAL).await
                    }
                    Err(StartError::Moved) => return Err(StartError::TimedOut),
                    connected => return connected,
                }
            }
        };
        match self.retire.run_until_cancelled(start).await {
            Some(Ok((link, client, lost))) => self.serve(link, client, lost).await,
            Some(Err(error)) => self.report(InstanceEvent::StartFailed(error)),
            None => {}
        }
    }

    async fn connect(&self) -> Result<(Link, McpClient, OwnershipLost), StartError> {
        let InstancePlan { server, spec, scope, .. } = &self.plan;
        let placement = timeout(spec.timeouts.start, server.locate(spec, scope)).await;
        let (via, lost) = match placement.map_err(|_| StartError::TimedOut)? {
            Placement::Here { lost } => (None, lost),
            Placement::Unknown => return Err(CallError::OwnerUnknown.into()),
            Placement::There(attachment) => {
                (Some(attachment), std::future::pending().boxed_local())
            }
        };
        if let (Transport::Stdio(command), None) = (&spec.transport, &via) {
            server.services.host.wait_for_cleanup(command).await;
        }
        let connected = timeout(spec.timeouts.start, upstream::connect(&self.plan, via)).await;
        connected.unwrap_or(Err(StartError::TimedOut)).map(|(link, client)| (link, client, lost))
    }

    async fn serve(&self, link: Link, client: McpClient, lost: OwnershipLost) {
        let instance = Arc::new(Instance::new(self.id, client));
        let demux = &link.connection.demux;
        let opened = Arc::new(Notify::new());
        let started = Cell::new(false);
        let monitor = async {
            let failed = self.finish_start(&instance, &opened).await;
            started.set(true);
            tokio::select! {
                cause = self.until_unhealthy(&instance.client) => cause,
                never = self.keep_listed(&instance, failed) => never,
            }
        };
        let serving = async {
            let _even_by_a_panic = instance.retired.clone().drop_guard();
            tokio::select! {
                () = self.retire.cancelled() => {
                    // A process that is still starting has nothing to save, and gets no time for it.
                    if !started.get() && instance.client.connection.pid().is_some() {
                        demux.close("its start was called off");
                    }
                }
                () = demux.ended() => self.report(InstanceEvent::Ended(instance.clone())),
                () = lost => {
                    self.plan.server.warn("another node has taken it over");
                    demux.mark_dead(EndReason::Moved);
                    self.report(InstanceEvent::Ended(instance.clone()));
                }
                cause = monitor => {
                    // A connection of its own may yet bring the reply to an HTTP call.
                    if instance.client.connection.pid().is_some() {
                        demux.close(&cause);
                    }
                    demux.mark_dead(EndReason::Died(cause));
                    self.report(InstanceEvent::Ended(instance.clone()));
                }
            }
            instance.retire();
            self.kill.run_until_cancelled(instance.leases.wait()).await;
        };
        // Calls that outlast retirement may still be sent input requests on the server's own stream.
        let listening =
            instance.client.listen(opened.clone()).then(|()| std::future::pending::<()>());
        tokio::select! {
            () = serving => {}
            () = listening => {}
        }
    }

    /// Reads the first list and reports the start. Returns true if the list failed, and never
    /// returns if the instance has ended.
    async fn finish_start(&self, instance: &Arc<Instance>, opened: &Notify) -> bool {
        let _ = timeout(LISTEN_TIMEOUT, opened.notified()).await;
        let listed = self.first_list(&instance.client).await;
        if instance.end_reason().is_some() {
            return std::future::pending().await;
        }
        let failed = listed.as_ref().is_some_and(|listed| listed.error.is_some());
        instance.touch();
        self.report(InstanceEvent::Started(instance.clone(), listed));
        failed
    }

    /// Waits until the server is beyond use, and returns why.
    async fn until_unhealthy(&self, client: &McpClient) -> String {
        let remote = self.plan.spec.is_remote();
        // The gateway's own session stands in for the others on the same remote server.
        let regular = self.plan.scope == Scope::Shared || !remote;
        // For the same reason, a call in any of them may be what keeps that server from answering.
        let busy_since = |moment| {
            let busy = |client: &McpClient| client.connection.demux.busy_since(moment);
            busy(client)
                || (remote && self.shared.snapshot.load().instances().any(|it| busy(&it.client)))
        };
        client.until_unhealthy(regular, busy_since).await
    }

    /// Reads the lists of a starting instance. What the server announces while it starts is read
    /// before anybody sees the catalog.
    async fn first_list(&self, client: &McpClient) -> Option<Listed> {
        let demux = &client.connection.demux;
        let declared = self.plan.client_capabilities.as_ref();
        if declared.is_some_and(|it| it.at(&["roots"]).is_some()) {
            // A server asks for roots as soon as it is initialised, and should have them before a call.
            let mut open_input_requests = demux.open_input_requests.subscribe();
            let _ = timeout(ROOTS_TIMEOUT, async {
                client.round_trip().await;
                drop(open_input_requests.wait_for(|open| *open == 0).await);
                client.round_trip().await;
            })
            .await;
        }
        demux.take_announced();
        if !self.lists {
            return None;
        }
        let mut listed = client.list(&Kind::ANNOUNCED).await;
        for _ in 0..3 {
            if listed.error.is_none() && !demux.take_announced().is_empty() {
                listed = client.list(&Kind::ANNOUNCED).await;
            }
        }
        Some(listed)
    }

    async fn keep_listed(&self, instance: &Instance, mut failed: bool) -> String {
        let demux = &instance.client.connection.demux;
        let mut failures = 0_u32;
        loop {
            let everything = tokio::select! {
                () = instance.list_wanted.notified() => true,
                () = sleep(RELIST.after(failures)), if failed => true,
                () = demux.announcement() => false,
            };
            let announced = demux.take_announced();
            let number =
                everything.then(|| instance.lists_begun.fetch_add(1, Ordering::AcqRel) + 1);
            let kinds = if everything || !self.lists { &Kind::ANNOUNCED[..] } else { &announced };
            if !everything && announced.is_empty() {
                continue;
            }
            let listed = instance.client.list(kinds).await;
            if instance.end_reason().is_some() {
                return std::future::pending().await;
            }
            failed = listed.error.is_some() || (failed && !everything);
            failures = if failed { failures.saturating_add(1) } else { 0 };
            let _ = self
                .shared
                .actor
                .send(self.message(InstanceEvent::Listed { listed, announced }))
                .await;
            match number {
                Some(number) => drop(instance.lists_ended.send_replace(number)),
                None => sleep(COALESCE).await,
            }
        }
    }
}
