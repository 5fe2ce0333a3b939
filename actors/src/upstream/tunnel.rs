//! Opens the relay transport: holds an instance in another process, and follows it until it ends.

use std::sync::Arc;
use std::time::Duration;

use greenroom_net::CallError;
use greenroom_protocol::Json;
use greenroom_protocol::tunnel::{Control, Fault, RelayRequest, Report};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connection::TransportHandle;
use super::relay::{Relay, RelayReader};
use super::{Connection, Demux, EndReason, InstancePlan, Link, StartError};
use crate::tunnel_types::{client, slot_settings};
use crate::{Attachment, Caller, Logs, Notice, ServerInfo, Sink};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

/// Holds the instance in the other process, and returns once that has started it.
pub async fn open(
    plan: &InstancePlan,
    attachment: Attachment,
) -> Result<(Link, ServerInfo), StartError> {
    let (demux, _) = Demux::new(plan);
    let mut relay = Relay {
        isolation: plan.spec.isolation,
        attachment,
        client: caller_of(plan).map(|caller| client(&caller, &plan.spec)),
        demux: demux.clone(),
        stopped: CancellationToken::new(),
    };
    let (server, scope) = (plan.server.clone(), plan.scope.clone());
    let sink: Sink = Arc::new(move |event| server.notify(&scope, Notice::Event(event)));
    let hold =
        RelayRequest::Hold { client: relay.client.clone(), terms: slot_settings(&plan.spec) };
    let held = async {
        let mut reader = relay.open_stream(hold, sink, plan.spec.sizes.result).await?;
        Ok::<_, CallError>((
            next_instance_report(&mut reader, &relay.demux, relay.node()).await?,
            reader,
        ))
    };
    let (first, mut reader) = match held.await {
        Err(CallError::Lost(_) | CallError::NotRun) => return Err(StartError::Moved),
        held => held?,
    };
    let server_info = match first {
        Report::Failed(Fault::Leaving) => return Err(StartError::Moved),
        Report::Held { server_info, isolation } => {
            relay.isolation = isolation;
            Arc::unwrap_or_clone(server_info)
        }
        Report::Failed(Fault::Unrunnable(cause)) => {
            return Err(StartError::Unrunnable(reason(cause)));
        }
        Report::Failed(Fault::Other(cause)) => return Err(CallError::Down(reason(cause)).into()),
        other => return Err(relay.failure(other).into()),
    };
    let (stopped, node) = (relay.stopped.clone().drop_guard(), relay.node().cloned());
    let mux = relay.attachment.mux.clone();
    let connection = Connection::new(demux.clone(), TransportHandle::Relay(relay.into()));
    let link = Link::new(plan, connection, |stop| async move {
        let _stopped = stopped;
        match stop
            .run_until_cancelled(next_instance_report(&mut reader, &demux, node.as_ref()))
            .await
        {
            // A node's instance may have callers of its own, and is left to fall idle.
            None if node.is_some() => return,
            None => {
                return drop(
                    timeout(RELEASE_TIMEOUT, reader.stream.tx.send(&Control::Release)).await,
                );
            }
            Some(Ok(Report::Failed(fault))) => {
                let cause = CallError::from(fault).to_string();
                demux.mark_dead(EndReason::Died(demux.server.log_buffer.sanitize(&cause)));
            }
            // The server has not died. Its slot is being emptied, which retires this instance.
            Some(Err(_)) if mux.is_disconnected() && node.is_none() => {}
            Some(Ok(_) | Err(CallError::Lost(_))) => demux.mark_dead(EndReason::Moved),
            Some(Err(error)) => demux.mark_dead(EndReason::Died(error.to_string())),
        }
        // The calls under way have streams of their own, and may yet be answered.
        stop.cancelled().await;
    });
    Ok((link, server_info))
}

/// Removes the prefix from the cause of a failed start. The far side has said that the start
/// failed, and this side will say so again.
fn reason(cause: String) -> String {
    cause.strip_prefix("failed to start: ").map_or(cause.clone(), Into::into)
}

fn caller_of(plan: &InstancePlan) -> Option<Caller> {
    Some(Caller {
        principal: plan.scope.principal()?.clone(),
        session: plan.scope.session(),
        capabilities: plan.client_capabilities.clone().unwrap_or(Json::EMPTY),
        info: None,
        logs: Logs::None,
        headers: plan.credentials.clone(),
        reply: None,
    })
}

/// Passes on an instance's notices, and returns the next report on the instance itself.
async fn next_instance_report(
    reader: &mut RelayReader,
    demux: &Demux,
    node: Option<&Arc<str>>,
) -> Result<Report, CallError> {
    loop {
        match reader.next(None).await? {
            Report::Changed(kind) => demux.announce(kind),
            // A node has passed it on to its client already.
            Report::Owned { .. } if node.is_some() => {}
            Report::Owned { method, params } if Notice::may_be_owned(&method) => {
                demux.server.notify(&demux.scope, Notice::Owned { method, params });
            }
            other => return Ok(other),
        }
    }
}
