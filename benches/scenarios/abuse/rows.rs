//! Lists the abuses, with the setting and the proof of each.

use super::abuser::Abuse::{self, *};
use super::caller::{HTTP, PROVIDER, STDIO};

/// The rows with [`Setting::FewConnections`] have this `capacity.connections`.
pub const CONNECTIONS: u32 = 256;
/// The rows with [`Setting::FewRequests`] have this `capacity.requests`.
pub const REQUESTS: u32 = 128;
/// The rows with [`Setting::FewInFlight`] have this `maxInFlight`.
pub const IN_FLIGHT: u32 = 64;
/// The stateful server has this `maxInstances`.
pub const INSTANCES: u32 = 16;

/// One abuse, which is run against a gateway of its own.
pub struct Row {
    pub name: &'static str,
    pub abuse: Abuse,
    pub clients: u32,
    pub setting: Setting,
    pub proof: Proof,
}

/// How a row's gateway differs from the usual one.
#[derive(Clone, Copy, PartialEq)]
pub enum Setting {
    Usual,
    DefaultBudgets,
    /// The abuser is taken out of the config while they are connected.
    Removal,
    /// Another server lists 5,000 tools.
    ManyTools,
    /// The abuser may make one request a minute.
    RateLimit,
    FewInFlight,
    FewRequests,
    FewConnections,
    AuditLog,
    /// Stderr is a pipe that is full during the abuse.
    BlockedStderr,
    /// The audit log becomes a full pipe when the abuse begins.
    BlockedAuditLog,
}

/// What shows that an abuse took place.
#[derive(Clone, Copy)]
pub enum Proof {
    /// The abuser reached a bound, and so was refused or shed.
    Stopped,
    /// The abuser made this many requests. The abuse goes on until they have.
    Tried(u64),
}

const fn row(
    name: &'static str,
    abuse: Abuse,
    clients: u32,
    setting: Setting,
    proof: Proof,
) -> Row {
    Row { name, abuse, clients, setting, proof }
}

/// Lists every row, in the order in which they run.
pub const ROWS: &[Row] = {
    use Proof::*;
    use Setting::*;
    &[
        row("unread-default", Unread(HTTP), 60, DefaultBudgets, Tried(60)),
        row("unread-http", Unread(HTTP), 60, Usual, Stopped),
        row("unread-stdio", Unread(STDIO), 60, Usual, Stopped),
        row("unread-model", Unread(PROVIDER), 60, Usual, Stopped),
        row("slow-read-http", SlowRead(HTTP), 60, Usual, Stopped),
        row("slow-read-stdio", SlowRead(STDIO), 60, Usual, Stopped),
        row("slow-read-model", SlowRead(PROVIDER), 60, Usual, Stopped),
        row("removed-user", Unread(HTTP), 60, Removal, Stopped),
        row("list-batches", ListBatch, 2, ManyTools, Tried(2)),
        row("uploads", UnfinishedUpload, 24, Usual, Stopped),
        row("limited-uploads", UnfinishedUpload, 16, RateLimit, Stopped),
        row("in-flight-http", HangingCall(HTTP), IN_FLIGHT * 3 / 2, FewInFlight, Stopped),
        row("in-flight-stdio", HangingCall(STDIO), IN_FLIGHT * 3 / 2, FewInFlight, Stopped),
        row("requests", HangingCall(HTTP), REQUESTS * 3 / 2, FewRequests, Stopped),
        row("streams", Stream, CONNECTIONS * 3 / 2, FewConnections, Stopped),
        // Each session takes two requests, and the gateway keeps 50,000 in memory.
        row("sessions", Sessions, 2, Usual, Tried(2 * 55_000)),
        row("idle-instances", IdleInstances, INSTANCES * 2, Usual, Tried(20 * INSTANCES as u64)),
        row("busy-instances", BusyInstance, INSTANCES * 2, Usual, Stopped),
        row("slow-server", SlowArrival(HTTP), 100, Usual, Tried(100)),
        row("slow-provider", SlowArrival(PROVIDER), 100, Usual, Tried(100)),
        row("blocked-stderr", WrongKeys, 128, BlockedStderr, Tried(531)),
        row("blocked-audit-log", WrongKeys, 128, BlockedAuditLog, Tried(531)),
        row("idle-sockets", IdleSocket, CONNECTIONS, FewConnections, Stopped),
        row("more-idle-sockets", IdleSocket, CONNECTIONS + 1030, FewConnections, Stopped),
        row("wrong-keys", WrongKeys, 32, AuditLog, Tried(64)),
        row("pipelining", Pipeline, 16, Usual, Tried(16)),
        row("made-up-models", MadeUpModels, 4, Usual, Tried(3_000)),
    ]
};
