//! Judges a running server by its progress.
//!
//! A server that has said anything lately is well. A silent one is probed. If it does not answer, it
//! is either frozen or so busy with a call that it does nothing else, as single-threaded servers are.
//! So only a call from before the probe excuses it, and only until that call ends.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use greenroom_net::CallError;
use greenroom_protocol::Object;
use greenroom_protocol::era::Era;
use greenroom_protocol::listing::Kind;
use tokio::time::{sleep, timeout};

use super::McpClient;
use crate::process;

const MAX_TIMEOUT: Duration = Duration::from_secs(5);
const MIN_TIMEOUT: Duration = Duration::from_millis(500);
/// The least time between two probes that failing calls ask for.
const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// A call that leaves this soon after a probe may still be taken up before it.
const OVERTAKE_WINDOW: Duration = Duration::from_millis(250);

impl McpClient {
    /// Waits until the server is beyond use, and returns the cause. Unless `regular` is set, it is
    /// probed only when a call has failed. `busy_since` says whether it has a call from before a
    /// given moment.
    pub async fn until_unhealthy(
        &self,
        regular: bool,
        busy_since: impl Fn(Instant) -> bool,
    ) -> String {
        let demux = &self.connection.demux;
        loop {
            let interval = self.spec().health_check;
            demux.saw_activity.store(false, Ordering::Relaxed);
            let wait = if interval.is_zero() { MAX_TIMEOUT } else { interval };
            let suspected = timeout(wait, demux.probe_now.notified()).await.is_ok();
            let due = suspected || (regular && !demux.saw_activity.load(Ordering::Relaxed));
            if due && !interval.is_zero() {
                let time_limit = interval.clamp(MIN_TIMEOUT, MAX_TIMEOUT);
                let cutoff = Instant::now() + OVERTAKE_WINDOW;
                if let Err(cause) = self.probe(time_limit, || busy_since(cutoff)).await {
                    return cause;
                }
                sleep(MIN_PROBE_INTERVAL).await;
            }
        }
    }

    /// Returns once the server has dealt with everything sent before.
    pub async fn round_trip(&self) {
        let _ = self.request(self.probe_method(), Object::default()).await;
    }

    fn probe_method(&self) -> &'static str {
        if self.server_info.era == Era::Modern { "server/discover" } else { "ping" }
    }

    async fn probe(&self, time_limit: Duration, is_busy: impl Fn() -> bool) -> Result<(), String> {
        let demux = &self.connection.demux;
        demux.saw_activity.store(false, Ordering::Relaxed);
        let probe = self.probe_method();
        // The second request is for servers that ignore or choke on a ping.
        let second =
            if self.server_info.offers(Kind::Tools) { Kind::Tools.method() } else { probe };
        let mut cause = String::new();
        for method in [probe, second] {
            let mut reply = std::pin::pin!(async {
                match self.request(method, Object::default()).await {
                    // A server too far behind to be sent the probe is judged like a silent one.
                    Err(CallError::Overloaded(_)) => std::future::pending().await,
                    answer => answer,
                }
            });
            let error = loop {
                match timeout(time_limit, &mut reply).await {
                    Ok(Err(error)) if is_unhealthy(&error) => break error.to_string(),
                    Ok(_) => return Ok(()),
                    Err(_) if self.connection.pid().is_some_and(process::is_suspended) => {
                        return Err("the process is frozen".into());
                    }
                    Err(_) if demux.saw_activity.load(Ordering::Relaxed) => return Ok(()),
                    Err(_) if is_busy() => {}
                    Err(_) => break "it stopped answering".into(),
                }
            };
            cause = error;
        }
        Err(cause)
    }
}

fn is_unhealthy(error: &CallError) -> bool {
    match error {
        CallError::Unreachable(_) | CallError::Lost(_) => true,
        CallError::Status(status) => matches!(status, 401 | 404 | 500..),
        CallError::Down(_)
        | CallError::Overloaded(_)
        | CallError::Shed(_)
        | CallError::NotRun
        | CallError::OwnerUnknown
        | CallError::Unauthorized
        | CallError::NeedsScope
        | CallError::TimedOut
        | CallError::TooLarge(_)
        | CallError::InvalidResponse(_) => false,
    }
}
