//! Reads what a call used, and how far its answer has come, from the provider's own replies.

use super::members::Lenient;
use super::usage::Usage;
use super::{Dialect, Tokens, errors};
use crate::{Json, Object};

const TEXT_BYTES_PER_TOKEN: usize = 4;
const MEDIA_BYTES_PER_TOKEN: usize = 512;
/// A block this long of nothing but base64 is taken for media.
const MEDIA_BLOCK: usize = 1024;

/// Roughly how many tokens so many bytes of text are.
pub fn text_tokens(bytes: usize) -> usize {
    bytes.div_ceil(TEXT_BYTES_PER_TOKEN)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sign {
    More,
    /// The answer is complete. Usage or `[DONE]` may follow.
    Finished,
    /// Nothing follows this event.
    Last,
    Error(String),
}

#[derive(Debug)]
pub struct Meter {
    dialect: Dialect,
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
    pub fn new(dialect: Dialect, request_body: &[u8]) -> Self {
        let mut asked = Volume::default();
        let is_upload = request_body.starts_with(b"--");
        if is_upload {
            asked.media = request_body.len();
        } else {
            asked.add(request_body);
        }
        let answered = Volume::default();
        Self { dialect, asked, answered, reported: None, settled: false, begun: 0, ended: 0 }
    }

    /// Takes a whole reply, or one event of a stream.
    pub fn see(&mut self, data: &Json) -> Sign {
        if data.is_object() {
            return self.see_object(data);
        }
        // Without `alt=sse`, Gemini streams an array of replies.
        data.items().iter().flatten().fold(Sign::More, |_, reply| self.see_object(reply))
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

    fn see_object(&mut self, data: &Json) -> Sign {
        let Some(reply) = data.object() else { return Sign::More };
        let sign = match self.dialect {
            Dialect::OpenAi => self.see_openai(&reply),
            Dialect::Anthropic => self.see_anthropic(&reply),
            Dialect::Gemini => self.see_gemini(&reply),
        };
        if reply.present("error").is_some() || reply.text("type") == "error" {
            let message = errors::message(data.text().as_bytes());
            return Sign::Error(message.unwrap_or_else(|| "the provider reported an error".into()));
        }
        sign
    }

    fn see_openai(&mut self, reply: &Object) -> Sign {
        let usage = Usage::openai(&reply.child("usage"));
        if usage.is_some() && reply.text("object") == "chat.completion" {
            self.report(usage, true);
            return Sign::Finished;
        }
        if reply.present("choices").is_some() {
            let choices = reply.children("choices");
            choices.iter().for_each(|choice| self.see_choice(choice));
            self.report(usage, choices.is_empty() || self.progress() == Sign::Finished);
            return self.progress();
        }
        self.report(usage, true);
        match &*reply.text("type") {
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.report(Usage::openai(&reply.child("response").child("usage")), true);
                Sign::Last
            }
            "transcript.text.done"
            | "speech.audio.done"
            | "image_generation.completed"
            | "image_edit.completed" => Sign::Finished,
            "" if self.begun != 0 => self.progress(),
            "" => {
                self.count(reply, &["text", "output"]);
                if !self.settled {
                    for image in reply.children("data") {
                        self.count(&image, &["b64_json"]);
                    }
                }
                Sign::Finished
            }
            _ => {
                self.count(reply, &["delta", "audio"]);
                Sign::More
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

    fn see_anthropic(&mut self, event: &Object) -> Sign {
        match &*event.text("type") {
            "message_start" => {
                self.report(Usage::anthropic(&event.child("message").child("usage"), None), false);
                Sign::More
            }
            "content_block_delta" => {
                self.count(&event.child("delta"), &["text", "thinking", "partial_json"]);
                Sign::More
            }
            "message_delta" | "message" | "" => {
                self.report(Usage::anthropic(&event.child("usage"), self.reported), true);
                if !self.settled {
                    self.count(event, &["content"]);
                }
                Sign::Finished
            }
            "message_stop" => Sign::Last,
            _ => Sign::More,
        }
    }

    fn see_gemini(&mut self, reply: &Object) -> Sign {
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
        let sign = if is_whole { Sign::Finished } else { self.progress() };
        self.report(Usage::gemini(reply), sign == Sign::Finished);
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

    fn progress(&self) -> Sign {
        if self.begun != 0 && self.begun == self.ended { Sign::Finished } else { Sign::More }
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
