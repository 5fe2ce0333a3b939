//! Defines why an instance of a server did not start.

use greenroom_net::CallError;

/// The reason why an instance did not start.
#[derive(Clone, Debug, PartialEq)]
pub enum StartError {
    /// The server cannot be run, and trying again cannot help.
    Unrunnable(String),
    /// The server's sandbox cannot be set up on this machine.
    NoSandbox(String),
    TimedOut,
    /// The server no longer runs on the node where it was looked for.
    Moved,
    Failed {
        cause: CallError,
        stderr: Vec<String>,
    },
}

impl From<CallError> for StartError {
    fn from(error: CallError) -> Self {
        Self::Failed { cause: error, stderr: Vec::new() }
    }
}
