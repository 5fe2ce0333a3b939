//! Tracks the calls that a server has not answered, and decides whose a message is when it names no
//! call.
//!
//! Ids are assigned by the gateway, since two clients may choose the same one. Nothing here reads a clock.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use greenroom_net::CallError;
use greenroom_protocol::jsonrpc::Outcome;
use tokio::sync::oneshot;

use crate::{Caller, Sink};

const MAX_ABANDONED: usize = 4096;
const MAX_TASKS: usize = 1024;

/// The client on whose behalf a call is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallOwner {
    /// A list, a probe or a stream of changes, none of which makes a server log or ask for a client.
    Gateway,
    Session(u128),
    /// A request with no session. Nothing shows that its client sent any other.
    Sessionless(u64),
}

impl CallOwner {
    /// Returns the owner of this caller's call with this id.
    pub fn of(caller: &Caller, id: u64) -> Self {
        caller.session.map_or(Self::Sessionless(id), Self::Session)
    }
}

/// A call that awaits its reply.
pub struct Pending {
    pub owner: CallOwner,
    pub sink: Option<Sink>,
    pub reply: oneshot::Sender<Result<Outcome, CallError>>,
    pub limit: usize,
    /// True if a server that cannot read this request answers it with an error that has no id.
    pub may_be_unreadable: bool,
    pub started: Instant,
    /// The last time that the server reported progress, asked something or was answered.
    pub active: Instant,
    /// True if the server has sent something for this call.
    pub has_output: bool,
}

/// A call that was cancelled or timed out. The server may still be working on it.
struct Abandoned {
    id: u64,
    owner: CallOwner,
    started: Instant,
    until: Instant,
}

/// The unanswered calls of one instance.
#[derive(Default)]
pub struct Calls {
    pub pending: BTreeMap<u64, Pending>,
    /// Calls that began a task, whose progress goes on after their answer.
    pub tasks: BTreeMap<u64, Sink>,
    abandoned: VecDeque<Abandoned>,
    /// The time until which an abandoned call that there was no room to record may still be
    /// running.
    overflowed_until: Option<Instant>,
}

impl Calls {
    /// Removes a call that has been answered, and returns it if somebody still waits.
    pub fn answer(&mut self, id: u64) -> Option<Pending> {
        let pending = self.pending.remove(&id);
        if pending.is_none() {
            self.abandoned.retain(|call| call.id != id);
        }
        pending
    }

    /// Keeps a task's sink for later progress. The oldest is dropped when there are too many.
    pub fn follow_task(&mut self, id: u64, sink: Sink) {
        self.tasks.insert(id, sink);
        if self.tasks.len() > MAX_TASKS {
            self.tasks.pop_first();
        }
    }

    /// Records that nobody waits for a call any more. Returns false if it has been answered.
    pub fn abandon(&mut self, id: u64, now: Instant, linger: Duration) -> bool {
        let Some(Pending { owner, started, .. }) = self.pending.remove(&id) else { return false };
        self.expire(now);
        if owner != CallOwner::Gateway {
            if self.abandoned.len() == MAX_ABANDONED {
                self.overflowed_until = self.abandoned.pop_front().map(|call| call.until);
            }
            self.abandoned.push_back(Abandoned { id, owner, started, until: now + linger });
        }
        true
    }

    fn expire(&mut self, now: Instant) {
        while self.abandoned.pop_front_if(|call| call.until <= now).is_some() {}
        self.overflowed_until.take_if(|until| *until <= now);
    }

    /// Returns the call that made the server say something that names none: the latest, provided
    /// that all unanswered calls are one client's.
    pub fn cause(&mut self, now: Instant) -> Option<u64> {
        self.expire(now);
        let live = self.pending.iter().filter(|(_, call)| call.owner != CallOwner::Gateway);
        // A subscribe takes no events, and must not keep them from a call of the same client.
        let (id, latest) = live.clone().max_by_key(|(_, call)| call.sink.is_some())?;
        let mut others =
            live.map(|(_, call)| call.owner).chain(self.abandoned.iter().map(|call| call.owner));
        (self.overflowed_until.is_none() && others.all(|owner| owner == latest.owner))
            .then_some(*id)
    }

    /// Returns whether a client's call from before `moment` may be what keeps the server from
    /// answering.
    pub fn busy_since(&self, moment: Instant, now: Instant, call_timeout: Duration) -> bool {
        let live = self.pending.values().filter(|call| call.owner != CallOwner::Gateway);
        let given_up = self.abandoned.iter().filter(|call| now < call.started + call_timeout);
        let mut starts = live.map(|call| call.started).chain(given_up.map(|call| call.started));
        starts.any(|started| started <= moment)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINGER: Duration = Duration::from_secs(120);

    fn calls(owners: &[CallOwner], now: Instant) -> Calls {
        let pending = |owner: &CallOwner| Pending {
            owner: *owner,
            sink: None,
            reply: oneshot::channel().0,
            limit: 0,
            may_be_unreadable: false,
            started: now,
            active: now,
            has_output: false,
        };
        Calls { pending: (0..).zip(owners.iter().map(pending)).collect(), ..Calls::default() }
    }

    fn cause_owner(calls: &mut Calls, now: Instant) -> Option<CallOwner> {
        calls.cause(now).map(|id| calls.pending[&id].owner)
    }

    #[test]
    fn only_a_sole_client_is_the_cause() {
        let now = Instant::now();
        let (one, two) = (CallOwner::Session(1), CallOwner::Session(2));
        assert_eq!(cause_owner(&mut calls(&[one, CallOwner::Gateway, one], now), now), Some(one));
        assert_eq!(cause_owner(&mut calls(&[one, two], now), now), None);
        assert_eq!(
            cause_owner(
                &mut calls(&[CallOwner::Sessionless(1), CallOwner::Sessionless(2)], now),
                now
            ),
            None
        );
    }

    #[test]
    fn an_abandoned_call_counts_until_it_is_answered_or_old() {
        let now = Instant::now();
        let owners = [CallOwner::Session(1), CallOwner::Session(2)];
        let [mut answered, mut aged] = [calls(&owners, now), calls(&owners, now)];
        for calls in [&mut answered, &mut aged] {
            calls.abandon(0, now, LINGER);
            assert_eq!(cause_owner(calls, now + LINGER / 2), None);
        }
        answered.answer(0);
        assert_eq!(cause_owner(&mut answered, now), Some(owners[1]));
        assert_eq!(cause_owner(&mut aged, now + LINGER), Some(owners[1]));
    }

    #[test]
    fn a_client_cannot_push_out_the_abandoned_call_of_another() {
        let now = Instant::now();
        let mut owners = vec![CallOwner::Session(2); MAX_ABANDONED + 2];
        owners[0] = CallOwner::Session(1);
        let mut calls = calls(&owners, now);
        for id in 0..=MAX_ABANDONED as u64 {
            calls.abandon(id, now, LINGER);
        }
        assert_eq!(cause_owner(&mut calls, now), None);
    }
}
