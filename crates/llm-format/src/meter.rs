//! Reads what a call used, and how far its answer has come, from the provider's own replies.

use greenroom_protocol::{Json, Object};

use super::members::Lenient;
use super::usage::ReportedUsage;
use super::{Api, ApiFormat, Tokens, errors};

const TEXT_BYTES_PER_TOKEN: usize = 4;
const MEDIA_BYTES_PER_TOKEN: usize = 512;
/// A block this long of nothing but base64 is taken for media.
const MEDIA_BLOCK: usize = 1024;

/// Estimates the number of tokens in a text of this many bytes.
pub fn text_tokens(bytes: usize) -> usize {
    bytes.div_ceil(TEXT_BYTES_PER_TOKEN)
}

/// Estimates the number of tokens in a body, in which base64 counts for less than text.
pub(crate) fn estimate_tokens(body: &[u8]) -> u64 {
    let mut counts = ByteCounts::default();
    counts.add(body);
    counts.tokens()
}

/// The progress of an answer after one of its events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StreamStatus {
    /// The answer is not complete yet.
    More,
    /// The answer is complete. Usage or `[DONE]` may follow.
    Finished,
    /// Nothing follows this event.
    Last,
    /// The provider has reported an error with this message.
    Error(String),
}

/// Counts the tokens of one call, from the provider's figures or else from the size of what was sent.
#[derive(Clone, Debug)]
pub struct UsageMeter {
    format: ApiFormat,
    /// True if the replies are those of Converse, which no format has.
    is_converse: bool,
    input: ByteCounts,
    output: ByteCounts,
    reported: Option<ReportedUsage>,
    /// True if `reported` covers the whole answer.
    is_final: bool,
    /// This has a bit for each choice that has begun.
    begun: u128,
    /// This has a bit for each choice that has ended.
    ended: u128,
}

impl UsageMeter {
    /// Makes a meter for a request with this body, sent to a provider of this format.
    pub fn new(format: ApiFormat, request_body: &[u8]) -> Self {
        let mut input = ByteCounts::default();
        let is_upload = request_body.starts_with(b"--");
        if is_upload {
            input.media = request_body.len();
        } else {
            input.add(request_body);
        }
        let output = ByteCounts::default();
        Self {
            format,
            is_converse: false,
            input,
            output,
            reported: None,
            is_final: false,
            begun: 0,
            ended: 0,
        }
    }

    /// Makes a meter for a conversation with a provider of this API.
    pub fn for_api(api: Api, request_body: &[u8]) -> Self {
        Self { is_converse: api == Api::Converse, ..Self::new(api.format(), request_body) }
    }

    /// Meters a whole reply or one event of a stream, and returns how far the answer has come.
    pub fn observe(&mut self, data: &Json) -> StreamStatus {
        if data.is_object() {
            return self.observe_object(data);
        }
        // Without `alt=sse`, Gemini streams an array of replies.
        data.items()
            .iter()
            .flatten()
            .fold(StreamStatus::More, |_, reply| self.observe_object(reply))
    }

    /// Returns the tokens used, and true if they are an estimate because the provider's figures are
    /// missing or unfinished.
    pub fn tokens(&self) -> (Tokens, bool) {
        let mut tokens = match self.reported {
            Some(usage) if self.is_final => return (usage.tokens, false),
            Some(usage) => usage.tokens,
            None => Tokens { input: self.input.tokens(), ..Tokens::default() },
        };
        tokens.output = tokens.output.max(self.output.tokens());
        (tokens, true)
    }

    fn observe_object(&mut self, data: &Json) -> StreamStatus {
        let Some(reply) = data.object() else { return StreamStatus::More };
        let status = match self.format {
            _ if self.is_converse => self.observe_converse(&reply),
            ApiFormat::OpenAi => self.observe_openai(&reply),
            ApiFormat::Anthropic => self.observe_anthropic(&reply),
            ApiFormat::Gemini => self.observe_gemini(&reply),
        };
        if reply.present("error").is_some() || reply.text("type") == "error" {
            let message = errors::message(data.text().as_bytes());
            return StreamStatus::Error(
                message.unwrap_or_else(|| "the provider reported an error".into()),
            );
        }
        status
    }

    fn observe_openai(&mut self, reply: &Object) -> StreamStatus {
        let usage = ReportedUsage::openai(&reply.child("usage"));
        if usage.is_some() && reply.text("object") == "chat.completion" {
            self.report(usage, true);
            return StreamStatus::Finished;
        }
        if reply.present("choices").is_some() {
            let choices = reply.children("choices");
            choices.iter().for_each(|choice| self.observe_choice(choice));
            self.report(usage, choices.is_empty() || self.progress() == StreamStatus::Finished);
            return self.progress();
        }
        self.report(usage, true);
        match &*reply.text("type") {
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.report(ReportedUsage::openai(&reply.child("response").child("usage")), true);
                StreamStatus::Last
            }
            "transcript.text.done"
            | "speech.audio.done"
            | "image_generation.completed"
            | "image_edit.completed" => StreamStatus::Finished,
            "" if self.begun != 0 => self.progress(),
            "" => {
                self.count(reply, &["text", "output"]);
                if !self.is_final {
                    for image in reply.children("data") {
                        self.count(&image, &["b64_json"]);
                    }
                }
                StreamStatus::Finished
            }
            _ => {
                self.count(reply, &["delta", "audio"]);
                StreamStatus::More
            }
        }
    }

    fn observe_choice(&mut self, choice: &Object) {
        let whole = choice.object("message");
        self.track(choice, whole.is_some() || !choice.text("finish_reason").is_empty());
        self.count(choice, &["text"]);
        let message = whole.unwrap_or_else(|| choice.child("delta"));
        self.count(&message, &["content", "reasoning_content", "reasoning", "refusal"]);
        for call in message.children("tool_calls") {
            self.count(&call.child("function"), &["name", "arguments"]);
        }
    }

    fn observe_anthropic(&mut self, event: &Object) -> StreamStatus {
        match &*event.text("type") {
            "message_start" => {
                self.report(
                    ReportedUsage::anthropic(&event.child("message").child("usage"), None),
                    false,
                );
                StreamStatus::More
            }
            "content_block_delta" => {
                self.count(&event.child("delta"), &["text", "thinking", "partial_json"]);
                StreamStatus::More
            }
            "message_delta" | "message" | "" => {
                self.report(ReportedUsage::anthropic(&event.child("usage"), self.reported), true);
                if !self.is_final {
                    self.count(event, &["content"]);
                }
                StreamStatus::Finished
            }
            "message_stop" => StreamStatus::Last,
            _ => StreamStatus::More,
        }
    }

    fn observe_gemini(&mut self, reply: &Object) -> StreamStatus {
        for candidate in reply.children("candidates") {
            self.track(&candidate, candidate.present("finishReason").is_some());
            for part in candidate.child("content").children("parts") {
                self.count(&part, &["text", "functionCall", "inlineData"]);
            }
        }
        for image in reply.children("predictions") {
            self.count(&image, &["bytesBase64Encoded"]);
        }
        let is_whole = reply.child("promptFeedback").present("blockReason").is_some()
            || ["embedding", "embeddings", "predictions"]
                .iter()
                .any(|key| reply.get(key).is_some());
        let status = if is_whole { StreamStatus::Finished } else { self.progress() };
        self.report(
            ReportedUsage::gemini(&reply.child("usageMetadata")),
            status == StreamStatus::Finished,
        );
        status
    }

    fn observe_converse(&mut self, reply: &Object) -> StreamStatus {
        if let Some(output) = reply.object("output") {
            self.report(ReportedUsage::converse(&reply.child("usage")), true);
            if !self.is_final {
                self.count(&output.child("message"), &["content"]);
            }
            return StreamStatus::Finished;
        }
        let Some((name, payload)) = reply.iter().next() else { return StreamStatus::More };
        let payload = payload.object().unwrap_or_default();
        match &**name {
            "contentBlockDelta" => {
                let delta = payload.child("delta");
                for holder in [&delta, &delta.child("toolUse"), &delta.child("reasoningContent")] {
                    self.count(holder, &["text", "input"]);
                }
                StreamStatus::More
            }
            "messageStop" => StreamStatus::Finished,
            "metadata" => {
                self.report(ReportedUsage::converse(&payload.child("usage")), true);
                StreamStatus::Last
            }
            _ if name.ends_with("Exception") => StreamStatus::Error(payload.text("message").into()),
            _ => StreamStatus::More,
        }
    }

    fn report(&mut self, usage: Option<ReportedUsage>, is_final: bool) {
        if usage.is_some() {
            (self.reported, self.is_final) = (usage, is_final);
        }
    }

    fn count(&mut self, object: &Object, keys: &[&str]) {
        for value in keys.iter().filter_map(|key| object.present(key)) {
            self.output.add(value.string().as_deref().unwrap_or(value.text()).as_bytes());
        }
    }

    fn track(&mut self, choice: &Object, has_ended: bool) {
        let bit = 1 << (choice.count("index") % u64::from(u128::BITS));
        self.begun |= bit;
        if has_ended {
            self.ended |= bit;
        }
    }

    fn progress(&self) -> StreamStatus {
        if self.begun != 0 && self.begun == self.ended {
            StreamStatus::Finished
        } else {
            StreamStatus::More
        }
    }
}

/// The bytes that an estimate is made from.
#[derive(Clone, Debug, Default)]
struct ByteCounts {
    text: usize,
    media: usize,
}

impl ByteCounts {
    fn add(&mut self, bytes: &[u8]) {
        let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte);
        let blocks = bytes.as_chunks::<MEDIA_BLOCK>().0.iter();
        let media = blocks.filter(|block| block.iter().all(is_base64)).count() * MEDIA_BLOCK;
        self.media += media;
        self.text += bytes.len() - media;
    }

    fn tokens(&self) -> u64 {
        (text_tokens(self.text) + self.media.div_ceil(MEDIA_BYTES_PER_TOKEN)) as u64
    }
}
