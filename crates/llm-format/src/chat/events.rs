//! Defines the events that a provider's reply is read into, whether it is whole or streamed.

use bytestring::ByteString;
use greenroom_protocol::Json;

use crate::InvalidResponse;
use crate::usage::ReportedUsage;

/// One addition that a reply makes to one choice.
pub enum StreamEvent {
    Start,
    Text(ByteString),
    Reasoning(ByteString),
    Call { index: usize, id: String, name: ByteString, arguments: ByteString },
    Arguments { index: usize, text: ByteString },
    Finish(&'static str),
    Failed(InvalidResponse),
}

/// The events that were read, each with the index of its choice, and the usage so far.
pub type ParsedEvents = (Vec<(u64, StreamEvent)>, Option<ReportedUsage>);

/// The error for a reply with no content.
pub const NO_ANSWER: InvalidResponse = InvalidResponse("the reply holds no answer");

/// Returns the text of a call's arguments, from the object that a provider gives.
pub fn arguments(given: Option<&Json>) -> ByteString {
    given.filter(|given| given.is_object()).map_or(Json::EMPTY, Json::compact).text().into()
}
