//! Tells a service manager what the gateway is doing, as sd_notify(3) describes. Without
//! `NOTIFY_SOCKET` nothing is sent.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// How long the servers get to exit and the last replies to leave, once the drain is over.
const AFTER_DRAIN: Duration = Duration::from_secs(30);

/// Says that the gateway takes requests.
pub fn ready() {
    notify("READY=1\nSTATUS=Serving");
}

/// Says that a reload has begun.
pub fn reloading() {
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    notify(&format!("RELOADING=1\nMONOTONIC_USEC={}", now.as_micros()));
}

/// Says that a reload has ended, and why the earlier config is still in force.
pub fn reload_refused(cause: impl Display) {
    let cause = cause.to_string().replace('\n', " ");
    notify(&format!("READY=1\nSTATUS=Serving the last good config: {cause:.500}"));
}

/// Says that a shutdown has begun, and asks for the time that the drain may take, so the unit need not repeat `timeouts.drain`.
pub fn stopping(drain: Duration) {
    let needed = (drain + AFTER_DRAIN).as_micros();
    notify(&format!("STOPPING=1\nSTATUS=Finishing calls in flight\nEXTEND_TIMEOUT_USEC={needed}"));
}

fn notify(message: &str) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let send = || {
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(Duration::from_secs(1)))?;
        socket.send_to_addr(message.as_bytes(), &address(&name)?)
    };
    if let Err(error) = send() {
        tracing::warn!("cannot notify the service manager at {}: {error}", name.display());
    }
}

fn address(name: &OsStr) -> io::Result<SocketAddr> {
    if let Some(name) = name.as_encoded_bytes().strip_prefix(b"@") {
        return SocketAddr::from_abstract_name(name);
    }
    SocketAddr::from_pathname(name)
}
