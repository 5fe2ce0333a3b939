//! Defines how a command ends when it does not succeed.

use std::error::Error;
use std::io;
use std::process::ExitCode;

use greenroom_api::ErrorCode;

use super::output;

/// The result of a command. An error that is a [`Failure`] chooses the exit code, and any other gives 1.
pub type Outcome = Result<(), Box<dyn Error>>;

/// An exit code of a command that failed. Scripts rely on these values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Failed = 1,
    /// The command line is wrong. clap exits with the same code.
    Usage = 2,
    Unreachable = 3,
    Denied = 4,
    NotFound = 5,
    TryLater = 6,
    Interrupted = 130,
    /// The reader of the output has gone. A shell reports the same code for a program that SIGPIPE
    /// ended.
    ClosedPipe = 141,
}

/// An error that has an exit code of its own.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Failure {
    pub exit: Exit,
    /// True if nothing listens at the gateway's address, as opposed to a gateway that does not
    /// answer.
    pub not_running: bool,
    /// This is the admin API's code for the error, if the gateway gave one.
    pub code: Option<ErrorCode>,
    pub cause: String,
}

impl Exit {
    /// Makes a failure with this exit code and message.
    pub fn because(self, cause: impl Into<String>) -> Failure {
        Failure { exit: self, not_running: false, code: None, cause: cause.into() }
    }
}

/// Prints the error and returns its exit code. A closed pipe prints nothing, since the user has
/// only stopped reading.
pub fn report(error: &(dyn Error + 'static)) -> ExitCode {
    if error.downcast_ref().is_some_and(|io: &io::Error| io.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::from(Exit::ClosedPipe as u8);
    }
    output::print_stderr(&format!("error: {error}"));
    ExitCode::from(error.downcast_ref().map_or(Exit::Failed, |known: &Failure| known.exit) as u8)
}
