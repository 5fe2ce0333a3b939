//! Defines why a call brought no answer from its server. Clients read these texts, so none names an
//! address.

/// The reason why a call brought no answer from its server.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CallError {
    #[error("{0}")]
    Overloaded(&'static str),
    /// The call was ended to make room for another user, for this reason. It may have run.
    #[error("the gateway gave up on the call, which may have run, because {0}")]
    Shed(&'static str),
    /// The server is not running, for this reason. Nothing was sent.
    #[error("{0}")]
    Down(String),
    /// The instance had ended, or had lost its session, before the request could run. This is the
    /// one error after which a call may be sent again.
    #[error("the connection had ended")]
    NotRun,
    #[error("could not connect: {0}")]
    Unreachable(String),
    /// The process or connection ended with the call under way.
    #[error("{0}")]
    Lost(String),
    #[error("it needs a login")]
    Unauthorized,
    #[error("it needs a login that grants more")]
    NeedsScope,
    /// The node that runs the server is unknown, so nothing was sent.
    #[error("the node that runs it cannot be found while Redis is unavailable")]
    OwnerUnknown,
    #[error("timed out")]
    TimedOut,
    #[error("upstream returned HTTP {0}")]
    Status(u16),
    #[error("response too large (the limit is {0} bytes)")]
    TooLarge(usize),
    #[error("invalid response: {0}")]
    InvalidResponse(&'static str),
}
