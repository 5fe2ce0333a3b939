//! Reads what a call used, and how far its answer has come, from the provider's own replies.

use greenroom_protocol::{Json, Object};

use super::members::Lenient;
use super::usage::Usage;
use super::{ApiFormat, Tokens, errors};

const TEXT_BYTES_PER_TOKEN: usize = 4;
const MEDIA_BYTES_PER_TOKEN: usize = 512;
/// A block this long of nothing but base64 is taken for media.
const MEDIA_BLOCK: usize = 1024;

/// Roughly how many tokens so many bytes of text are.
pub fn text_tokens(bytes: usize) -> usize {
    bytes.div_ceil(TEXT_BYTES_PER_TOKEN)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StreamStatus {
    More,
    /// The answer is complete. Usage or `[DONE]` may follow.
    Finished,
    /// Nothing follows this event.
    Last,
    Error(String),
}

#[derive(Debug)]
pub struct Meter {
    format: ApiFormat,
    asked: Volume,
    answered: Volume,
    reported: Option<Usage>,
    /// Whether `reported` covers the whole answer.
    settled: bool,
    /// A bit for each choice that has begun, and for each that has ended.
    begun: u128,
    ended: u128,
}

impl Meter {
    pub fn new(format: ApiFormat, request_body: &[u8]) -> Self {
        let mut asked = Volume::default();
        let is_upload = request_body.starts_with(b"--");
        if is_upload {
            asked.media = request_body.len();
        } else {
            asked.add(request_body);
        }
        let answered = Volume::default();
        Self { format, asked, answered, reported: None, settled: false, begun: 0, ended: 0 }
    }

    /// Takes a whole reply, or one event of a stream.
    pub fn see(&mut self, data: &Json) -> StreamStatus {
        if data.is_object() {
            return self.see_object(data);
        }
        // Without `alt=sse`, Gemini streams an array of replies.
        data.items().iter().flatten().fold(StreamStatus::More, |_, reply| self.see_object(reply))
    }

    /// The provider's figures or, with `true`, an estimate where they are missing or unfinished.
    pub fn tokens(&self) -> (Tokens, bool) {
        let mut tokens = match self.reported {
            Some(usage) if self.settled => return (usage.tokens, false),
            Some(usage) => usage.tokens,
            None => Tokens { input: self.asked.tokens(), ..Tokens::default() },
        };
        tokens.output = tokens.output.max(self.answered.tokens());
        (tokens, true)
    }

    fn see_object(&mut self, data: &Json) -> StreamStatus {
        let Some(reply) = data.object() else { return StreamStatus::More };
        let sign = match self.format {
            ApiFormat::OpenAi => self.see_openai(&reply),
            ApiFormat::Anthropic => self.see_anthropic(&reply),
            ApiFormat::Gemini => self.see_gemini(&reply),
        };
        if reply.present("error").is_some() || reply.text("type") == "error" {
            let message = errors::message(data.text().as_bytes());
            return StreamStatus::Error(
                message.unwrap_or_else(|| "the provider reported an error".into()),
            );
        }
        sign
    }

    fn see_openai(&mut self, reply: &Object) -> StreamStatus {
        let usage = Usage::openai(&reply.child("usage"));
        if usage.is_some() && reply.text("object") == "chat.completion" {
            self.report(usage, true);
            return StreamStatus::Finished;
        }
        if reply.present("choices").is_some() {
            let choices = reply.children("choices");
            choices.iter().for_each(|choice| self.see_choice(choice));
            self.report(usage, choices.is_empty() || self.progress() == StreamStatus::Finished);
            return self.progress();
        }
        self.report(usage, true);
        match &*reply.text("type") {
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.report(Usage::openai(&reply.child("response").child("usage")), true);
                StreamStatus::Last
            }
            "transcript.text.done"
            | "speech.audio.done"
            | "image_generation.completed"
            | "image_edit.completed" => StreamStatus::Finished,
            "" if self.begun != 0 => self.progress(),
            "" => {
                self.count(reply, &["text", "output"]);
                if !self.settled {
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

    fn see_choice(&mut self, choice: &Object) {
        let whole = choice.object("message");
        self.track(choice, whole.is_some() || !choice.text("finish_reason").is_empty());
        self.count(choice, &["text"]);
        let said = whole.unwrap_or_else(|| choice.child("delta"));
        self.count(&said, &["content", "reasoning_content", "reasoning", "refusal"]);
        for call in said.children("tool_calls") {
            self.count(&call.child("function"), &["name", "arguments"]);
        }
    }

    fn see_anthropic(&mut self, event: &Object) -> StreamStatus {
        match &*event.text("type") {
            "message_start" => {
                self.report(Usage::anthropic(&event.child("message").child("usage"), None), false);
                StreamStatus::More
            }
            "content_block_delta" => {
                self.count(&event.child("delta"), &["text", "thinking", "partial_json"]);
                StreamStatus::More
            }
            "message_delta" | "message" | "" => {
                self.report(Usage::anthropic(&event.child("usage"), self.reported), true);
                if !self.settled {
                    self.count(event, &["content"]);
                }
                StreamStatus::Finished
            }
            "message_stop" => StreamStatus::Last,
            _ => StreamStatus::More,
        }
    }

    fn see_gemini(&mut self, reply: &Object) -> StreamStatus {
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
        let sign = if is_whole { StreamStatus::Finished } else { self.progress() };
        self.report(Usage::gemini(reply), sign == StreamStatus::Finished);
        sign
    }

    fn report(&mut self, usage: Option<Usage>, settled: bool) {
        if usage.is_some() {
            (self.reported, self.settled) = (usage, settled);
        }
    }

    fn count(&mut self, object: &Object, keys: &[&str]) {
        for value in keys.iter().filter_map(|key| object.present(key)) {
            self.answered.add(value.string().as_deref().unwrap_or(value.text()).as_bytes());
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
#[derive(Debug, Default)]
struct Volume {
    text: usize,
    media: usize,
}

impl Volume {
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
