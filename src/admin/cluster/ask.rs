//! What the admin API asks of one node, and how that node answers, be it this one or another.

use std::time::Duration;

use greenroom_actors::tunnel::Stream;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::time::timeout;

use super::{Action, survey};
use crate::admin::{AdminError, Failure, activity, node, servers};
use crate::cluster::{Errand, NodeId};
use crate::gateway::Gateway;
use crate::telemetry::RequestId;

const LARGEST_ANSWER: usize = 64 << 20;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ask {
    Summary,
    Status { url: String },
    Config,
    Servers,
    Server(String),
    Logs { server: String, after: u64 },
    Providers,
    Calls(activity::Filter),
    Series,
    Sessions,
    Act(Order),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub action: Action,
    pub user: String,
    pub request_id: RequestId,
    /// It is meant for every node, so also for those that join later.
    pub everywhere: bool,
    /// This ranks a stop or start that is for every node among the others for the same server.
    #[serde(default)]
    pub serial: Option<u64>,
}

/// As it would go over HTTP. The body is untyped, since nodes may be of different releases.
#[derive(Clone, Serialize, Deserialize)]
pub struct Answer {
    pub status: u16,
    pub body: Map<String, Value>,
}

impl Answer {
    pub fn new(status: u16, body: impl Serialize) -> Self {
        match serde_json::to_value(body) {
            Ok(Value::Object(body)) => Self { status, body },
            _ => AdminError::Internal("the reply could not be written".into()).into(),
        }
    }

    fn ok(body: impl Serialize) -> Self {
        Self::new(200, body)
    }
}

impl From<AdminError> for Answer {
    fn from(error: AdminError) -> Self {
        Self::new(error.status().as_u16(), Failure { error: error.to_string() })
    }
}

impl Ask {
    /// An error means that the node gave no answer.
    pub(super) async fn put_to(
        &self,
        gateway: &'static Gateway,
        node: &NodeId,
        patience: Duration,
    ) -> Result<Answer, AdminError> {
        let Some(cluster) = gateway.cluster.filter(|cluster| cluster.id != *node) else {
            return Ok(self.clone().answer(gateway).await.unwrap_or_else(Answer::from));
        };
        let answer = async {
            let mut stream = cluster.send_on(node, &Errand::Admin(self.clone())).await?;
            stream.rx.recv(LARGEST_ANSWER).await
        };
        let answer = timeout(patience, answer).await.ok().and_then(Result::ok);
        answer.ok_or_else(|| AdminError::Silent(node.clone()))
    }

    async fn answer(self, gateway: &'static Gateway) -> Result<Answer, AdminError> {
        Ok(match self {
            Self::Summary => Answer::ok(survey::summary(gateway).await),
            Self::Status { url } => Answer::ok(node::about(gateway, url)),
            Self::Config => Answer::ok(gateway.live.load().config.effective()),
            Self::Servers => Answer::ok(servers::all(gateway).await),
            Self::Server(name) => {
                Answer::ok(servers::report(gateway, &servers::find(gateway, &name)?).await)
            }
            Self::Logs { server, after } => {
                Answer::ok(servers::Log { lines: servers::find(gateway, &server)?.journal(after) })
            }
            Self::Providers => Answer::ok(activity::Providers::of(gateway)),
            Self::Calls(filter) => Answer::ok(activity::Calls::of(gateway, &filter)),
            Self::Series => Answer::ok(activity::Series::of(gateway)),
            Self::Sessions => Answer::ok(activity::Sessions::of(gateway)),
            Self::Act(order) => order.obey(gateway).await?,
        })
    }
}

/// Answers another node. An order is carried out to its end, even if that node goes away.
pub async fn serve(gateway: &'static Gateway, ask: Ask, mut stream: Stream) {
    let answer = ask.answer(gateway).await.unwrap_or_else(Answer::from);
    let _ = stream.tx.send(&answer).await;
}
