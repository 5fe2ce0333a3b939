//! Takes the operator's order to every node, one at a time.

use std::time::Duration;

use actix_web::HttpResponse;
use greenroom_actors::Operation;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::{Answer, Ask, OnNode, Order, members, outage};
use crate::access;
use crate::admin::{Admin, AdminError, Failure, servers};
use crate::cluster::NodeId;
use crate::gateway::{Gateway, ReloadError};

/// A server's own timeouts end an action long before this, and a node that dies ends it at once.
const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Start(String),
    Stop(String),
    Restart(String),
    Reload,
}

/// The fields are those of the first node on which it failed, or else of the first node.
#[derive(Serialize, ToSchema)]
pub struct Acted<Report> {
    #[serde(flatten)]
    report: Report,
    /// In a cluster: each node, in the order of the round.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    nodes: Vec<Turn>,
    /// In a cluster: why it has not taken effect on every node.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// Beside these, it has the fields of that node's own reply.
#[derive(Serialize, ToSchema)]
struct Turn {
    id: String,
    ok: bool,
    outcome: Outcome,
    #[serde(flatten)]
    #[schema(ignore)]
    reply: Map<String, Value>,
}

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
enum Outcome {
    Done,
    Failed,
    /// It may or may not have obeyed.
    Unreachable,
    /// A restart or a reload had failed on an earlier node.
    Skipped,
}

impl Action {
    fn name(&self) -> &'static str {
        match self {
            Self::Start(_) => "start",
            Self::Stop(_) => "stop",
            Self::Restart(_) => "restart",
            Self::Reload => "reload",
        }
    }

    fn on_server(&self) -> Option<(&str, Operation)> {
        match self {
            Self::Start(server) => Some((server, Operation::Start)),
            Self::Stop(server) => Some((server, Operation::Stop)),
            Self::Restart(server) => Some((server, Operation::Restart)),
            Self::Reload => None,
        }
    }

    /// What broke one node would break the next, which is still serving.
    fn ends_round(&self, answer: &Answer) -> bool {
        match self {
            Self::Restart(_) => !matches!(answer.status, 200 | 404),
            // A 503 is that node's own shortage, and it goes on trying by itself.
            Self::Reload => !matches!(answer.status, 200 | 404 | 503),
            Self::Start(_) | Self::Stop(_) => false,
        }
    }

    /// The others reach a singleton or a slot through its node, so that starts first and stops last.
    async fn route(&self, gateway: &Gateway) -> Vec<NodeId> {
        let mut nodes = members(gateway);
        if let Some((cluster, (server, operation))) = gateway.cluster.zip(self.on_server())
            && let Ok(backend) = servers::find(gateway, server)
            && let Some(owner) = cluster.owner(&backend).await
        {
            nodes.sort_by_key(|node| (*node == owner) == (operation == Operation::Stop));
        }
        nodes
    }
}

impl Order {
    pub(super) async fn obey(self, gateway: &'static Gateway) -> Result<Answer, AdminError> {
        let audit = |server| {
            let (settings, action) = (&gateway.live.load().config.telemetry, self.action.name());
            gateway.telemetry.admin_acted(settings, &self.request_id, &self.user, action, server);
        };
        let Some((server, operation)) = self.action.on_server() else {
            audit(None);
            let (report, settled) = match gateway.reload().await {
                Ok(reloaded) => reloaded,
                Err(error @ ReloadError::Transient(_)) => {
                    return Ok(Answer::new(503, Failure { error: error.to_string() }));
                }
                Err(error) => return Err(AdminError::Invalid(error.to_string())),
            };
            settled.await;
            return Ok(Answer::new(200, report));
        };
        let backend = servers::find(gateway, server)?;
        // Only Redis can say where it is to run, so a start would wait for the outage to end.
        let needs_place = backend.spec().singleton && operation != Operation::Stop;
        if let Some(outage) = outage(gateway).filter(|_| needs_place) {
            return Err(AdminError::CutOff(outage));
        }
        audit(Some(server));
        gateway.stops.record(server, operation == Operation::Stop, self.serial).await;
        let status = if backend.operate(operation).await { 200 } else { 502 };
        Ok(Answer::new(status, servers::report(gateway, &backend).await))
    }

    async fn go_round(self, gateway: &'static Gateway, chosen: Option<NodeId>) -> Answer {
        let nodes = match chosen {
            Some(node) => vec![node],
            None => self.action.route(gateway).await,
        };
        let outage = outage(gateway).filter(|_| self.everywhere && nodes.len() == 1);
        let (ask, mut turns, mut answers) = (Ask::Act(self.clone()), Vec::new(), Vec::new());
        for node in nodes {
            let (outcome, reply) = if answers.last().is_some_and(|it| self.action.ends_round(it)) {
                (Outcome::Skipped, Map::new())
            } else if let Ok(answer) = ask.put_to(gateway, &node, PATIENCE).await {
                answers.push(answer.clone());
                (if answer.status == 200 { Outcome::Done } else { Outcome::Failed }, answer.body)
            } else {
                (Outcome::Unreachable, Map::new())
            };
            turns.push(Turn { id: node.to_string(), ok: outcome == Outcome::Done, outcome, reply });
        }
        // A refusal says that nothing has changed, so it stands only if that holds for every node.
        answers.sort_by_key(|answer| (answer.status != 502, answer.status != 200));
        let shown = answers.into_iter().next();
        let mut shown = shown.unwrap_or_else(|| Answer::new(503, json!({})));
        if gateway.cluster.is_none() {
            return shown;
        }
        let outage = outage.map(|cause| {
            format!("only this node was reached, since Redis is unavailable: {cause}")
        });
        let faults: Vec<_> = turns.iter().filter_map(Turn::fault).chain(outage).collect();
        let error = Some(faults.join("; ")).filter(|it| !it.is_empty());
        let status = if shown.status == 200 && error.is_some() { 502 } else { shown.status };
        shown.body.remove("error");
        Answer::new(status, Acted { report: shown.body, nodes: turns, error })
    }
}

impl Turn {
    fn fault(&self) -> Option<String> {
        let cause = ["error", "lastError"].iter().find_map(|key| self.reply.get(*key)?.as_str());
        match self.outcome {
            Outcome::Done => None,
            Outcome::Failed => Some(format!("on {}: {}", self.id, cause.unwrap_or("it failed"))),
            Outcome::Unreachable => Some(format!("{} did not answer", self.id)),
            Outcome::Skipped => Some(format!("{} was left as it was", self.id)),
        }
    }
}

impl Admin {
    pub(in crate::admin) async fn act(
        &self,
        on: &OnNode,
        action: Action,
    ) -> Result<HttpResponse, AdminError> {
        let chosen = self.chosen(on)?;
        // An order that is given during an outage reaches this node alone, and binds no other.
        let binds_all = chosen.is_none() && outage(self.gateway).is_none();
        let server = action.on_server().filter(|_| binds_all);
        let order = Order {
            serial: server.map(|(server, _)| self.gateway.stops.next_serial(server)),
            action,
            user: access::subject(self.pass.principal.id()).into(),
            request_id: self.request_id.clone(),
            everywhere: chosen.is_none(),
        };
        // On a task of its own, so that a client who leaves cannot stop it halfway.
        let round = actix::spawn(order.go_round(self.gateway, chosen));
        Ok(round.await.map_err(AdminError::internal)?.into_response())
    }
}
