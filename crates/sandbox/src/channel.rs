//! Defines the messages between the gateway and a launcher.
//!
//! The socket is the launcher's standard input. It carries one byte with the server's three standard
//! descriptors, and then a line of JSON for each message. Nothing goes by argument or variable, where
//! other processes could read it or it could change how the launcher itself runs.

use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use greenroom_protocol::sandbox::Protected;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::file_rules::FileRules;
use crate::seccomp::Parents;
use crate::{Program, Sandbox, Support};

/// The first message, which says what the process is for.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answer with [`Event::Probed`], and exit.
    Probe,
    Launch(Box<Launch>),
    /// A launcher sends this to its child, which confines itself and becomes the server.
    Exec(Box<Exec>),
}

/// A command, and what confines it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Exec {
    pub(crate) program: Program,
    pub(crate) sandbox: Option<(Sandbox, FileRules)>,
    pub(crate) parents: Parents,
}

/// A server to start and watch.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub program: Program,
    /// The server's sandbox, or `None` for `sandbox: false`.
    pub sandbox: Option<Sandbox>,
    /// A command that removes the server's container. It runs in the same sandbox, once the server is gone.
    pub cleanup: Option<Program>,
}

/// A command from the gateway to a running launcher. Closing the socket tells it to kill the
/// server.
#[derive(Serialize, Deserialize)]
pub enum LauncherCommand {
    /// Send SIGTERM to the server's processes.
    Terminate,
    /// Protect these paths from now on, and answer with [`Event::Protected`].
    Protect(Vec<Protected>),
}

/// A message from a launcher to the gateway.
#[derive(Serialize, Deserialize)]
pub enum Event {
    Probed(Support),
    Started {
        pid: u32,
    },
    Failed(StartFailure),
    /// The server's first process has ended with this status, as `wait` gives it.
    Exited {
        status: i32,
    },
    /// The launcher is about to kill the server, for this reason.
    Killing(String),
    /// All of the server's processes are gone.
    Empty,
    /// `is_outdated` is true if the server must be restarted to be kept from the new paths.
    Protected {
        is_outdated: bool,
    },
    /// The container is gone, or was never created.
    CleanedUp,
}

/// The reason why a server could not be started.
#[derive(Debug, Serialize, Deserialize)]
pub struct StartFailure {
    /// True if the sandbox could not be set up, and false if the command could not be run.
    pub in_sandbox: bool,
    pub errno: Option<i32>,
    pub cause: String,
}

impl StartFailure {
    /// Makes the failure for a sandbox that could not be set up.
    pub(crate) fn of_sandbox(error: io::Error) -> Self {
        Self { in_sandbox: true, ..error.into() }
    }
}

impl From<io::Error> for StartFailure {
    fn from(error: io::Error) -> Self {
        Self { in_sandbox: false, errno: error.raw_os_error(), cause: error.to_string() }
    }
}

/// Sends the descriptors that precede a request, and returns the line that the caller must write
/// next.
pub fn send_request(
    socket: impl AsFd,
    stdio: [BorrowedFd; 3],
    request: &Request,
) -> io::Result<Vec<u8>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&stdio));
    sendmsg(socket, &[IoSlice::new(b"\n")], &mut control, SendFlags::NOSIGNAL)?;
    line(request)
}

fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// One end of the socket, with blocking reads and writes.
pub struct Channel(BufReader<UnixStream>);

impl Channel {
    /// Makes a channel on this socket.
    pub fn new(socket: UnixStream) -> Self {
        Self(BufReader::new(socket))
    }

    /// Takes the socket on standard input, and reads its request and descriptors.
    pub fn accept() -> io::Result<(Self, Request, [OwnedFd; 3])> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let stdio = match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(stdio)) => Vec::from_iter(stdio).try_into().ok(),
            _ => None,
        };
        let mut channel = Self::new(socket);
        let (request, stdio) = channel.receive().zip(stdio).ok_or(io::ErrorKind::InvalidData)?;
        Ok((channel, request, stdio))
    }

    /// Returns a second handle, for writing while another thread reads.
    pub fn writer(&self) -> io::Result<Self> {
        self.0.get_ref().try_clone().map(Self::new)
    }

    /// Returns the next message, or `None` once the other end has closed.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut line = String::new();
        self.0.read_line(&mut line).ok()?;
        serde_json::from_str(&line).ok()
    }

    /// Sends an event. If the other end has gone, the next read says so.
    pub fn send(&mut self, event: &Event) {
        let _ = line(event).and_then(|line| self.0.get_mut().write_all(&line));
    }
}
