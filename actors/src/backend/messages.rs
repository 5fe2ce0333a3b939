//! Defines the messages to a backend actor. Calls are not among them, since they go straight to an
//! instance.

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
    InstanceReport => (),
    Operate => (),
    Reconfigure => (),
    Release => (),
    AttachmentChanged => (),
    TokenChanged => (),
    Refresh => Result<(), CallError>,
    Quiesce => (),
    Retire => (),
}

/// Asks for a lease, because the snapshot had no instance that would take the call.
pub struct Acquire {
    pub scope: Scope,
    /// The caller, or `None` for the gateway itself.
    pub caller: Option<Caller>,
    pub reply: oneshot::Sender<Result<Lease, CallError>>,
}

/// Tells the actor what has happened to the instance with this id.
pub struct InstanceReport {
    pub scope: Scope,
    pub id: u64,
    pub event: InstanceEvent,
}

/// Something that has happened to an instance.
pub enum InstanceEvent {
    Started(Arc<Instance>, Option<Listed>),
    StartFailed(StartError),
    /// The node that should run it is unknown. The start goes on, but nobody should wait for it.
    OwnerUnknown,
    Listed {
        listed: Listed,
        announced: Vec<Kind>,
    },
    Ended(Arc<Instance>),
    Panicked,
}

/// A command that the operator can give a server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Start,
    Stop,
    Restart,
}

/// A channel that is told whether a change succeeded, once it has taken effect.
pub type Done = oneshot::Sender<bool>;

/// Carries out an operator's command.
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

/// Tells the actor that the server's attachment has changed.
pub struct AttachmentChanged;

/// Tells the actor that this principal's token has changed, or with `None`, the one that all share.
pub struct TokenChanged(pub Option<Arc<str>>);

/// Lists again, on whichever instances are running: for one caller's catalog, or for all.
#[derive(Clone)]
pub struct Refresh(pub Option<Caller>);

/// Stops anything more from starting, because the gateway is shutting down.
pub struct Quiesce;

/// Ends every instance, and then the actor.
pub struct Retire {
    /// This is how long calls under way get to finish.
    pub grace: std::time::Duration,
}
