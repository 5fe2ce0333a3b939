//! What a backend actor is told. Calls are not among it: they go straight to an instance.

use std::sync::Arc;

use actix::Message;
use greenroom_net::CallError;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::spec::ServerSpec;
use tokio::sync::oneshot;

use super::Lease;
use super::instance::Instance;
use crate::upstream::StartError;
use crate::upstream::lists::Listed;
use crate::{Caller, Scope};

macro_rules! message {
    ($($name:ty => $result:ty),* $(,)?) => {
        $(impl Message for $name {
            type Result = $result;
        })*
    };
}

message! {
    Acquire => (),
    Report => (),
    Operate => (),
    Reconfigure => (),
    Release => (),
    Rewire => (),
    Renew => (),
    Refresh => Result<(), CallError>,
    Quiesce => (),
    Retire => (),
}

/// A caller found no instance in the snapshot that would take its call.
pub struct Acquire {
    pub scope: Scope,
    /// None for the gateway itself.
    pub caller: Option<Caller>,
    pub reply: oneshot::Sender<Result<Lease, CallError>>,
}

/// From the task of the instance with this id.
pub struct Report {
    pub scope: Scope,
    pub id: u64,
    pub news: News,
}

pub enum News {
    Started(Arc<Instance>, Option<Listed>),
    StartFailed(StartError),
    /// The start goes on, but nobody should wait for it.
    Unplaced,
    Listed {
        listed: Listed,
        announced: Vec<Kind>,
    },
    Ended(Arc<Instance>),
    Panicked,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Start,
    Stop,
    Restart,
}

/// Is told, once a change has taken effect, whether it succeeded.
pub type Done = oneshot::Sender<bool>;

pub struct Operate(pub Operation, pub Done);

/// Gives the server a new spec, and restarts it if what it runs has changed.
pub struct Reconfigure {
    pub spec: Arc<ServerSpec>,
    /// True if its processes must be replaced in any case, to get a new sandbox.
    pub is_outdated: bool,
    pub done: Done,
}

/// Stops the instances of sessions that have ended, or of users who may no longer use the server.
pub struct Release(pub Box<dyn Fn(&Scope) -> bool + Send>);

/// The server's attachment has changed.
pub struct Rewire;

/// The token of this principal has changed, or the one that all share.
pub struct Renew(pub Option<Arc<str>>);

/// Lists again, on whichever instances are running: for one caller's catalog, or for all.
#[derive(Clone)]
pub struct Refresh(pub Option<Caller>);

/// The gateway is shutting down: nothing more is started.
pub struct Quiesce;

/// Ends every instance, and then the actor.
pub struct Retire {
    /// How long calls under way get to finish.
    pub grace: std::time::Duration,
}
