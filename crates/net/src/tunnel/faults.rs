//! Converts between the errors of a call and the faults that a tunnel carries.

use greenroom_protocol::tunnel::Fault;

use super::StreamError;
use crate::CallError;

impl From<CallError> for Fault {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Overloaded(_) => Self::Overloaded,
            CallError::TimedOut => Self::TimedOut,
            CallError::Unauthorized => Self::Unauthorized,
            CallError::NeedsScope => Self::NeedsScope,
            other => Self::Other(other.to_string()),
        }
    }
}

/// The result is never [`CallError::NotRun`], since the far side has done whatever resending was safe.
impl From<Fault> for CallError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Overloaded => Self::Overloaded("it is at one of its limits"),
            Fault::TimedOut => Self::TimedOut,
            Fault::Unauthorized => Self::Unauthorized,
            Fault::NeedsScope => Self::NeedsScope,
            Fault::Leaving => Self::Lost("its node is shutting down".into()),
            Fault::Unrunnable(cause) | Fault::Other(cause) => Self::Lost(cause),
        }
    }
}

impl From<StreamError> for CallError {
    fn from(error: StreamError) -> Self {
        match error {
            StreamError::Closed | StreamError::Disconnected => Self::Lost(error.to_string()),
            StreamError::TooManyStreams => Self::Overloaded("its tunnel has too many streams open"),
            StreamError::TooLarge(limit) => Self::TooLarge(limit),
            StreamError::Malformed => {
                Self::InvalidResponse("the far side of its tunnel is not understood")
            }
        }
    }
}
