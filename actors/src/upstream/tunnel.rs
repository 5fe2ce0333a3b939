//! Opens the relay transport: holds an instance in another process, and follows it until it ends.

use std::sync::Arc;
use std::time::Duration;

use greenroom_net::CallError;
use greenroom_protocol::Json;
use greenroom_protocol::tunnel::{Ask, Fault, Report, Word};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connection::Wire;
use super::relay::{Hearing, Relay};
use super::{Connection, Ending, Link, Plan, StartError, Switchboard};
use crate::tunnel_types::{client, terms};
use crate::{Attachment, Caller, Logs, Notice, ServerInfo, Sink};

const GOODBYE: Duration = Duration::from_secs(1);

/// Holds the instance in the other process, and returns once that has started it.
pub async fn open(plan: &Plan, attachment: Attachment) -> Result<(Link, ServerInfo), StartError> {
    let (board, _) = Switchboard::new(plan);
    let mut relay = Relay {
        isolation: plan.spec.isolation,
        attachment,
        client: caller_of(plan).map(|caller| client(&caller, &plan.spec)),
        board: board.clone(),
        stopped: CancellationToken::new(),
    };
    let (server, scope) = (plan.server.clone(), plan.scope.clone());
    let sink: Sink = Arc::new(move |event| server.notify(&scope, Notice::Event(event)));
    let hold = Ask::Hold { client: relay.client.clone(), terms: terms(&plan.spec) };
    let held = async {
        let mut hearing = relay.ask(hold, sink, plan.spec.sizes.result).await?;
        Ok::<_, CallError>((next_news(&mut hearing, &relay.board, relay.node()).await?, hearing))
    };
    let (first, mut hearing) = match held.await {
        Err(CallError::Lost(_) | CallError::NotRun) => return Err(StartError::Moved),
        held => held?,
    };
    let hello = match first {
        Report::Failed(Fault::Leaving) => return Err(StartError::Moved),
        Report::Held { hello, isolation } => {
            relay.isolation = isolation;
            Arc::unwrap_or_clone(hello)
        }
        Report::Failed(Fault::Unrunnable(cause)) => {
            return Err(StartError::Unrunnable(reason(cause)));
        }
        Report::Failed(Fault::Other(cause)) => return Err(CallError::Down(reason(cause)).into()),
        other => return Err(relay.failure(other).into()),
    };
    let (stopped, node) = (relay.stopped.clone().drop_guard(), relay.node().cloned());
    let mux = relay.attachment.mux.clone();
    let connection = Connection::new(board.clone(), Wire::Relay(relay.into()));
    let link = Link::new(plan, connection, |stop| async move {
        let _stopped = stopped;
        match stop.run_until_cancelled(next_news(&mut hearing, &board, node.as_ref())).await {
            // A node's instance may have callers of its own, and is left to fall idle.
            None if node.is_some() => return,
            None => return drop(timeout(GOODBYE, hearing.stream.tx.send(&Word::Release)).await),
            Some(Ok(Report::Failed(fault))) => {
                let cause = CallError::from(fault).to_string();
                board.condemn(Ending::Died(board.server.journal.clean(&cause)));
            }
            // The server has not died. Its slot is being emptied, which retires this instance.
            Some(Err(_)) if mux.is_severed() && node.is_none() => {}
            Some(Ok(_) | Err(CallError::Lost(_))) => board.condemn(Ending::Moved),
            Some(Err(error)) => board.condemn(Ending::Died(error.to_string())),
        }
        // The calls under way have streams of their own, and may yet be answered.
        stop.cancelled().await;
    });
    Ok((link, hello))
}

/// Removes the prefix from the cause of a failed start. The far side has said that the start
/// failed, and this side will say so again.
fn reason(cause: String) -> String {
    cause.strip_prefix("failed to start: ").map_or(cause.clone(), Into::into)
}

fn caller_of(plan: &Plan) -> Option<Caller> {
    Some(Caller {
        principal: plan.scope.principal()?.clone(),
        session: plan.scope.session(),
        capabilities: plan.client_capabilities.clone().unwrap_or(Json::EMPTY),
        info: None,
        logs: Logs::None,
        headers: plan.credentials.clone(),
    })
}

/// Passes on an instance's notices, and returns the next report on the instance itself.
async fn next_news(
    hearing: &mut Hearing,
    board: &Switchboard,
    node: Option<&Arc<str>>,
) -> Result<Report, CallError> {
    loop {
        match hearing.next(None).await? {
            Report::Changed(kind) => board.announce(kind),
            // A node has passed it on to its client already.
            Report::Owned { .. } if node.is_some() => {}
            Report::Owned { method, params } if Notice::may_be_owned(&method) => {
                board.server.notify(&board.scope, Notice::Owned { method, params });
            }
            other => return Ok(other),
        }
    }
}
