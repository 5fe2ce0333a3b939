//! How a command ends when it does not succeed. Scripts rely on these exit codes.

use std::error::Error;
use std::io;
use std::process::ExitCode;

use greenroom_api::ErrorCode;

use super::output;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Failed = 1,
    /// The code that clap gives, too.
    Usage = 2,
    Unreachable = 3,
    Denied = 4,
    NotFound = 5,
    TryLater = 6,
    Interrupted = 130,
    /// What a shell reports for a program that SIGPIPE ended.
    ClosedPipe = 141,
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Failure {
    pub exit: Exit,
    /// Nothing listens at the gateway's address, as opposed to a gateway that does not answer.
    pub absent: bool,
    /// This is the admin API's code for the error, if the gateway gave one.
    pub code: Option<ErrorCode>,
    pub cause: String,
}

impl Exit {
    pub fn because(self, cause: impl Into<String>) -> Failure {
        Failure { exit: self, absent: false, code: None, cause: cause.into() }
    }
}

/// Tells the user, unless they have only stopped reading.
pub fn report(error: &(dyn Error + 'static)) -> ExitCode {
    if error.downcast_ref().is_some_and(|io: &io::Error| io.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::from(Exit::ClosedPipe as u8);
    }
    output::note(&format!("error: {error}"));
    ExitCode::from(error.downcast_ref().map_or(Exit::Failed, |known: &Failure| known.exit) as u8)
}
