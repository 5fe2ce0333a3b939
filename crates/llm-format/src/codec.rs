//! Says what an API must supply, as a provider's format and as an entrance for clients.

use std::sync::Arc;

use crate::builder::ReplyBuilder;
use crate::json::{Edits, Node, Parsed, Writer};
use crate::losses::{Losses, Need, Parameter};
use crate::reply::{Event, Position, Reply, ReplyContext};
use crate::request::Request;
use crate::signature::Stamp;
use crate::{Failure, ResponseMeta, Target};

/// Writes requests for the providers of one API, and reads their replies.
pub struct ProviderCodec {
    pub capabilities: fn(&Target) -> Capabilities,
    /// Writes a request whose history and tools have been normalised.
    pub write_request: fn(&Outgoing, &mut Losses, &mut Writer),
    pub reader: fn() -> Box<dyn ReplyReader>,
    /// Says what an event or a whole reply is. A reader is never given a failure.
    pub inspect: fn(Node) -> EventKind,
}

/// What decides how a history is normalised for a model.
#[derive(Clone, Copy, Default)]
pub struct Capabilities {
    /// True if a system message may follow a user's turn.
    pub system_messages: bool,
    /// True if a signature is valid only with the tools and messages that it was made with.
    pub binds_reasoning: bool,
}

/// A request on its way to a provider.
pub struct Outgoing<'a> {
    pub request: &'a Request<'a>,
    pub to: &'a Target<'a>,
    /// True if the provider is only to count the request's tokens.
    pub counts_tokens: bool,
}

/// What an event of a provider's stream, or a whole reply, means for its call.
#[derive(Clone, Debug, PartialEq)]
pub enum EventKind {
    /// It holds nothing of the answer. Until another kind comes, the call can still go elsewhere.
    Preamble,
    Content,
    /// It ends the answer, and adds nothing to it.
    End,
    Failure(Failure),
}

/// Reads one reply of a provider, whole or event by event.
pub trait ReplyReader {
    fn whole(&mut self, reply: Node, builder: &mut ReplyBuilder);
    fn event(&mut self, event: Node, builder: &mut ReplyBuilder);
}

/// The problem with a whole reply that lacks the API's main member.
pub const NO_ANSWER: &str = "the reply holds no answer";

/// Reads the requests of one API's clients, and writes replies for them.
pub struct EntranceCodec {
    pub need: fn(Parameter) -> Need,
    pub read_request: for<'a> fn(Node<'a>, &mut Losses) -> Parsed<Request<'a>>,
    pub write_reply: fn(&Reply, &ReplyContext, &ResponseMeta, &mut Writer),
    pub stream_writer: fn(Arc<ReplyContext>, ResponseMeta) -> Box<dyn StreamWriter>,
    /// Finds what must change in a request that goes to a provider of the same API.
    pub repair: fn(Node, &Target, &mut Edits),
    /// Puts marks around the signatures of a reply or an event that passes through.
    pub mark: fn(Node, &Stamp, &mut Edits),
}

/// Writes one streamed reply for a client.
pub trait StreamWriter {
    fn event(&mut self, at: Position, event: Event, out: &mut Writer);
    /// Writes the events that close a complete reply, whose blocks have all stopped.
    fn end(&mut self, reply: &Reply, out: &mut Writer);
    /// Writes the events that end the stream as a failure.
    fn fail(&mut self, failure: &Failure, out: &mut Writer);
}
