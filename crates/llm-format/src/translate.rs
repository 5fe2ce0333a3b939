//! Translates a call between any two APIs, through the form in the middle.

use std::sync::Arc;

use greenroom_protocol::{Json, Object};

use crate::builder::ReplyBuilder;
use crate::codec::{EntranceCodec, EventKind, NO_ANSWER, Outgoing, ProviderCodec, ReplyReader};
use crate::json::{Document, Node, Writer, without_lone_surrogates};
use crate::losses::{Losses, Parameter};
use crate::reply::ReplyContext;
use crate::signature::Stamp;
use crate::tools::ToolTable;
use crate::{
    Api, Failure, InvalidParameter, ResponseMeta, Target, apis, compaction, history, tokens,
};

/// What a client wants done with its request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Generate {
        stream: bool,
    },
    /// The provider's route for counting tokens is to count them.
    CountTokens,
    /// The model is to write a summary that stands in for the conversation.
    Compact,
}

/// A request in the provider's API.
pub struct Translated {
    pub body: Json,
    /// The names of the parameters that the provider lacks, and that do not change the answer's
    /// meaning. They are few, and safe in a header.
    pub dropped: Vec<String>,
    pub reply: ReplyTranslator,
}

/// Translates the body of a request in the API `from`, or refuses a parameter that the target cannot
/// honour.
pub fn request(
    from: Api,
    body: &Object,
    purpose: Purpose,
    to: &Target,
) -> Result<Translated, InvalidParameter> {
    let (entrance, provider) = (apis::entrance(from), apis::provider(to.api));
    let document = Document::of_members(body).ok_or_else(InvalidParameter::too_many_values)?;
    let mut losses = Losses::new(entrance.need);
    let mut request = (entrance.read_request)(document.root(), &mut losses)?;
    request.stream = purpose == Purpose::Generate { stream: true };
    if request.compacts || purpose == Purpose::Compact {
        compaction::ask_for_summary(&mut request);
    }
    to.adjustments.apply(&mut request, &mut losses);
    let capabilities = (provider.capabilities)(to);
    let tools = ToolTable::normalise(&mut request, capabilities, &losses)?;
    let mut stamp = Stamp::new(to);
    stamp.instruction = tools.instruction();
    let call_ids = history::normalise(&mut request, to.api, &stamp, capabilities, &losses)?;

    let mut out = Writer::with_capacity(body.size() + body.size() / 8 + 512);
    let outgoing =
        Outgoing { request: &request, to, counts_tokens: purpose == Purpose::CountTokens };
    (provider.write_request)(&outgoing, &mut losses, &mut out);
    let one_call = request.one_call && !losses.is_hint(Parameter::OneCall);
    let dropped = losses.finish()?;
    let text = out.into_string();
    let context = Arc::new(ReplyContext {
        request: body.clone(),
        stamp,
        tools,
        call_ids,
        one_call,
        input_tokens: tokens::of_request(&request),
        compacts: request.compacts,
    });
    Ok(Translated {
        body: Json::assembled(without_lone_surrogates(&text).unwrap_or(text)),
        dropped,
        reply: ReplyTranslator { from, entrance, provider, purpose, context },
    })
}

/// Translates the provider's reply to one request.
#[derive(Clone)]
pub struct ReplyTranslator {
    from: Api,
    entrance: &'static EntranceCodec,
    provider: &'static ProviderCodec,
    purpose: Purpose,
    context: Arc<ReplyContext>,
}

impl ReplyTranslator {
    /// Translates a reply that was not streamed.
    pub fn whole(&self, reply: &Json, meta: &ResponseMeta) -> Result<Json, Failure> {
        let document = index(reply, self.provider)?;
        if self.purpose == Purpose::CountTokens {
            let count =
                tokens::read(document.root()).ok_or_else(|| Failure::new(502, NO_ANSWER))?;
            return Ok(tokens::reply(self.from, count));
        }
        let mut builder = ReplyBuilder::new(self.context.clone(), &meta.id, None);
        (self.provider.reader)().whole(document.root(), &mut builder);
        let mut out = Writer::with_capacity(reply.text().len() + 512);
        let write = match self.purpose {
            Purpose::Compact => apis::responses::write_compacted,
            Purpose::Generate { .. } | Purpose::CountTokens => self.entrance.write_reply,
        };
        write(&builder.end()?, &self.context, meta, &mut out);
        Ok(Json::assembled(out.into_string()))
    }

    /// Returns the translator for a streamed reply.
    pub fn stream(&self, meta: ResponseMeta) -> StreamTranslator {
        let seed = meta.id.clone();
        let writer = (self.entrance.stream_writer)(self.context.clone(), meta);
        StreamTranslator {
            provider: self.provider,
            reader: (self.provider.reader)(),
            builder: Box::new(ReplyBuilder::new(self.context.clone(), &seed, Some(writer))),
        }
    }
}

/// Indexes a reply or an event, unless it reports a failure.
fn index<'a>(data: &'a Json, provider: &ProviderCodec) -> Result<Document<'a>, Failure> {
    let document = Document::of(data.text());
    let document =
        document.ok_or_else(|| Failure::new(502, "the answer is too large to translate"))?;
    match (provider.inspect)(document.root()) {
        EventKind::Failure(failure) => Err(failure),
        EventKind::Preamble | EventKind::Content | EventKind::End => Ok(document),
    }
}

/// Translates a stream, one event at a time. Each method appends server-sent events to `out`.
pub struct StreamTranslator {
    provider: &'static ProviderCodec,
    reader: Box<dyn ReplyReader>,
    builder: Box<ReplyBuilder>,
}

impl StreamTranslator {
    /// Translates the data of one event, which may give the client nothing yet. If the provider reports
    /// an error, or its model gives up, the caller ends the stream with [`Self::fail`].
    pub fn push(&mut self, event: &Json, out: &mut Vec<u8>) -> Result<(), Failure> {
        self.reader.event(index(event, self.provider)?.root(), &mut self.builder);
        self.builder.out.drain_into(out);
        self.builder.check()
    }

    /// Ends a stream that the provider has completed.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        if let Err(failure) = self.builder.end() {
            self.builder.abort(&failure);
        }
        self.builder.out.drain_into(out);
    }

    /// Ends the stream as a failure, at any point.
    pub fn fail(&mut self, failure: &Failure, out: &mut Vec<u8>) {
        self.builder.abort(failure);
        self.builder.out.drain_into(out);
    }
}

/// Says what an event of a provider's stream, or its whole reply, means for the call.
pub fn inspect(api: Api, event: &Json) -> EventKind {
    let inspect = |event: Node| match event.is_object() {
        true => (apis::provider(api).inspect)(event),
        false => EventKind::Content,
    };
    Document::of(event.text()).map_or(EventKind::Content, |document| inspect(document.root()))
}
