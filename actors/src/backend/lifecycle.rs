//! Decides when one instance of a server should be running. Inputs and the time go in, and the
//! actor then makes the instances match [`Lifecycle::launch`] and [`Lifecycle::keeps_current`].

use std::time::{Duration, Instant};

/// The pauses before a server that failed is started again, before jitter.
const RESTART: greenroom_util::Backoff =
    greenroom_util::Backoff::new(Duration::from_millis(100), Duration::from_secs(15));

/// The state of one slot's lifecycle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Idle,
    Starting,
    Ready,
    /// The old instance serves while the new one starts. Unless `may_stay`, it runs a config that is gone.
    Replacing {
        may_stay: bool,
    },
    /// The instance waits before its next start. Unless `retry` is set, that start also waits for a
    /// call.
    Backoff {
        until: Instant,
        retry: bool,
    },
    Failed,
    Stopped,
    /// Nothing is attached to its tunnel.
    Detached,
    /// It waits for somebody to log in.
    Unauthorized,
}

/// An event that can change a slot's phase.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Input {
    /// A call needs the server.
    Wanted,
    /// The operator starts the server.
    Start,
    /// The operator restarts the server.
    Restart,
    /// The command or the endpoint of the server has changed.
    Reconfigured,
    /// The route to the server has changed: it is now another tunnel or node, or none.
    Rerouted,
    Stop,
    /// The gateway is shutting down, so a start under way is given up.
    CancelStart,
    Started,
    StartFailed(StartFault),
    /// The instance ended by itself. One that is `proven` had done useful work, which resets the
    /// backoff.
    Died {
        proven: bool,
    },
    /// The server forgot the session.
    Expired {
        proven: bool,
    },
    Unused,
    Tick,
}

/// The kind of failure that ended a start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StartFault {
    Unrunnable,
    Unauthorized,
    TimedOut,
    Other,
}

/// The facts about a server that the lifecycle's decisions depend on.
#[derive(Clone, Copy, Debug, Default)]
pub struct RestartPolicy {
    /// The instance runs only while somebody needs it.
    pub on_demand: bool,
    /// Two instances can never run at once.
    pub stop_first: bool,
    /// The server is a process, so the old one may hold a lock or a port that the new one needs.
    pub may_conflict: bool,
    /// The server cannot run until something is attached.
    pub detached: bool,
    /// The instance never runs, since it is the gateway's own instance of a server that needs a
    /// user.
    pub dormant: bool,
}

/// A start that should be under way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Launch {
    pub generation: u64,
    /// The start must wait until all of its predecessors are gone, even those that only finish
    /// their calls.
    pub alone: bool,
}

/// The state machine that says whether a slot's instance should start, keep running or wait.
#[derive(Debug)]
pub struct Lifecycle {
    pub phase: Phase,
    pub restarts: u64,
    launch: Launch,
    failures: u32,
    /// True if the last start that was asked for did not succeed.
    start_failed: bool,
}

impl Default for Lifecycle {
    fn default() -> Self {
        Self {
            phase: Phase::Idle,
            restarts: 0,
            launch: Launch { generation: 0, alone: false },
            failures: 0,
            start_failed: false,
        }
    }
}

impl Lifecycle {
    /// Returns the start that should be under way, if any.
    pub fn launch(&self) -> Option<Launch> {
        matches!(self.phase, Phase::Starting | Phase::Replacing { .. }).then_some(self.launch)
    }

    /// Returns true if the running instance should keep taking calls.
    pub fn keeps_current(&self) -> bool {
        matches!(self.phase, Phase::Ready | Phase::Replacing { .. })
    }

    /// Returns true if the operator's last command has had its effect.
    pub fn command_succeeded(&self) -> bool {
        matches!(self.phase, Phase::Ready | Phase::Idle) && !self.start_failed
    }

    /// Returns when the backoff ends, if the slot is in one.
    pub fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Backoff { until, .. } => Some(until),
            _ => None,
        }
    }

    /// Applies one input. `jitter` is between 0 and 1.
    pub fn step(&mut self, input: Input, policy: RestartPolicy, now: Instant, jitter: f64) {
        use Input::*;
        use Phase::*;

        if matches!(
            input,
            Start
                | Restart
                | Reconfigured
                | Rerouted
                | Died { proven: true }
                | Expired { proven: true }
        ) {
            self.failures = 0;
        }
        self.start_failed = match input {
            Start | Restart | Reconfigured | Started => false,
            StartFailed(_) | CancelStart => true,
            _ => self.start_failed,
        };
        let first_failure = self.failures == 0;
        let mut back_off = |retry| {
            let longest = RESTART.after(self.failures);
            self.failures += 1;
            Backoff { until: now + longest.mul_f64(0.75 + jitter / 4.0), retry }
        };
        self.phase = match (self.phase, input) {
            (_, Stop) | (Starting, CancelStart) => Stopped,
            (Stopped, _) if !matches!(input, Start | Restart) => Stopped,
            _ if policy.detached => Detached,
            _ if policy.dormant => Idle,
            (_, Rerouted) | (Detached, Reconfigured) => Idle,
            (Replacing { .. }, CancelStart) => Ready,
            (Idle, Wanted) | (Idle | Backoff { .. } | Failed | Unauthorized | Stopped, Start) => {
                self.begin(Starting, policy.stop_first)
            }
            (Idle | Stopped, Restart) => self.begin(Starting, policy.stop_first),
            (Idle, Reconfigured) => Idle,
            (Backoff { .. } | Failed | Unauthorized, Reconfigured) if policy.on_demand => Idle,
            (Ready | Replacing { .. }, Restart | Reconfigured) if !policy.stop_first => {
                let may_stay = input == Restart && self.phase != Replacing { may_stay: false };
                self.restart(Replacing { may_stay }, false)
            }
            (_, Restart | Reconfigured) => self.restart(Starting, true),

            (Starting | Replacing { .. }, Started) => Ready,
            (Starting | Replacing { .. }, StartFailed(StartFault::Unauthorized)) => Unauthorized,
            (Replacing { .. }, StartFailed(StartFault::TimedOut | StartFault::Other))
                if policy.may_conflict =>
            {
                self.begin(Starting, true)
            }
            (Replacing { may_stay: true }, StartFailed(_)) => Ready,
            (Starting | Replacing { .. }, StartFailed(StartFault::Unrunnable)) => Failed,
            (Starting | Replacing { .. }, StartFailed(StartFault::TimedOut))
                if policy.on_demand =>
            {
                Idle
            }
            (Starting | Replacing { .. }, StartFailed(_)) => back_off(!policy.on_demand),

            (Replacing { .. }, Died { .. } | Expired { .. }) => Starting,
            (Ready, Expired { .. }) if first_failure => {
                self.failures = 1;
                self.begin(Starting, false)
            }
            (Ready, Died { .. } | Expired { .. }) => back_off(true),
            (Ready, Unused) if policy.on_demand => Idle,

            (Backoff { until, retry }, Tick) if until <= now && (retry || !policy.on_demand) => {
                self.restart(Starting, policy.stop_first)
            }
            (Backoff { until, .. }, Tick) if until <= now => Idle,
            (unchanged, _) => unchanged,
        };
    }

    fn begin(&mut self, phase: Phase, alone: bool) -> Phase {
        self.launch = Launch { generation: self.launch.generation + 1, alone };
        phase
    }

    fn restart(&mut self, phase: Phase, alone: bool) -> Phase {
        self.restarts += 1;
        self.begin(phase, alone)
    }
}

#[cfg(test)]
mod tests {
    use super::Input::*;
    use super::*;

    const PROCESS: RestartPolicy = RestartPolicy {
        on_demand: false,
        stop_first: false,
        may_conflict: true,
        detached: false,
        dormant: false,
    };
    const REMOTE: RestartPolicy = RestartPolicy { may_conflict: false, ..PROCESS };
    const LAZY: RestartPolicy = RestartPolicy { on_demand: true, ..PROCESS };

    fn after(policy: RestartPolicy, inputs: &[Input]) -> Lifecycle {
        let mut lifecycle = Lifecycle::default();
        inputs.iter().for_each(|input| lifecycle.step(*input, policy, Instant::now(), 1.0));
        lifecycle
    }

    #[test]
    fn backoff_doubles_to_its_cap_and_useful_work_resets_it() {
        let mut lifecycle = after(PROCESS, &[Wanted]);
        let mut now = Instant::now();
        let mut crash = |proven| {
            lifecycle.step(Started, PROCESS, now, 1.0);
            lifecycle.step(Died { proven }, PROCESS, now, 1.0);
            let wait = lifecycle.deadline().unwrap() - now;
            lifecycle.step(Tick, PROCESS, now + wait / 2, 1.0);
            assert_eq!(lifecycle.launch(), None);
            now += wait;
            lifecycle.step(Tick, PROCESS, now, 1.0);
            wait.as_millis()
        };
        let waits: Vec<_> = (0..10).map(|_| crash(false)).collect();
        assert_eq!(waits, [100, 200, 400, 800, 1600, 3200, 6400, 12_800, 15_000, 15_000]);
        assert_eq!(crash(true), 100);
        assert_eq!(lifecycle.restarts, 11);
    }

    #[test]
    fn a_command_that_cannot_run_waits_for_the_operator() {
        let failed = [Wanted, StartFailed(StartFault::Unrunnable), Wanted, Tick];
        assert_eq!(after(PROCESS, &failed).phase, Phase::Failed);
        for cure in [Restart, Start, Reconfigured] {
            assert_eq!(after(PROCESS, &[&failed[..], &[cure]].concat()).phase, Phase::Starting);
        }
    }

    #[test]
    fn a_lazy_server_that_timed_out_is_tried_by_the_next_call() {
        assert_eq!(
            after(LAZY, &[Wanted, StartFailed(StartFault::TimedOut), Tick]).phase,
            Phase::Idle
        );
        assert_eq!(
            after(LAZY, &[Wanted, StartFailed(StartFault::TimedOut), Wanted]).phase,
            Phase::Starting
        );
        assert_eq!(after(LAZY, &[Reconfigured]).phase, Phase::Idle);
    }

    #[test]
    fn a_replacement_that_fails_beside_the_old_process_is_tried_alone() {
        let replacing = after(PROCESS, &[Wanted, Started, Restart]);
        assert!(replacing.keeps_current() && !replacing.launch().unwrap().alone);
        let retried = after(PROCESS, &[Wanted, Started, Restart, StartFailed(StartFault::Other)]);
        assert!(!retried.keeps_current() && retried.launch().unwrap().alone);
        assert_eq!(retried.restarts, 1);
    }

    #[test]
    fn the_old_instance_stays_only_if_its_config_is_still_current() {
        let fail = StartFailed(StartFault::Other);
        assert_eq!(after(REMOTE, &[Wanted, Started, Restart, fail]).phase, Phase::Ready);
        assert!(!after(REMOTE, &[Wanted, Started, Reconfigured, Restart, fail]).keeps_current());
    }

    #[test]
    fn a_forgotten_session_is_renewed_at_once_unless_that_keeps_happening() {
        let forgotten = [Wanted, Started, Expired { proven: false }];
        assert_eq!(after(REMOTE, &forgotten).phase, Phase::Starting);
        assert!(after(REMOTE, &forgotten.repeat(2)).deadline().is_some());
    }

    #[test]
    fn a_replacement_that_is_called_off_leaves_the_old_instance_serving() {
        let cancelled = after(PROCESS, &[Wanted, Started, Restart, CancelStart]);
        assert_eq!((cancelled.phase, cancelled.command_succeeded()), (Phase::Ready, false));
    }

    #[test]
    fn a_server_that_stops_being_lazy_during_backoff_starts_by_itself() {
        let mut lifecycle = after(LAZY, &[Wanted, StartFailed(StartFault::Other)]);
        lifecycle.step(Tick, PROCESS, lifecycle.deadline().unwrap(), 1.0);
        assert_eq!(lifecycle.phase, Phase::Starting);
    }

    #[test]
    fn a_slot_runs_only_while_attached_and_a_stop_outlasts_the_attachment() {
        let vacant = RestartPolicy { detached: true, ..REMOTE };
        let mut slot = after(vacant, &[Wanted, Start, Restart, Tick]);
        assert_eq!(slot.phase, Phase::Detached);
        for (input, policy, phase) in [
            (Rerouted, REMOTE, Phase::Idle),
            (Wanted, REMOTE, Phase::Starting),
            (Stop, REMOTE, Phase::Stopped),
            (Rerouted, vacant, Phase::Stopped),
            (Start, vacant, Phase::Detached),
        ] {
            slot.step(input, policy, Instant::now(), 1.0);
            assert_eq!(slot.phase, phase);
        }
    }

    #[test]
    fn only_the_operator_starts_a_stopped_server() {
        assert_eq!(
            after(PROCESS, &[Wanted, Stop, Started, Wanted, Reconfigured, Tick]).phase,
            Phase::Stopped
        );
    }
}
