//! Writes the system text and the turns of a request for Converse.

use super::family::Family;
use crate::codec::Outgoing;
use crate::json::{Raw, Text, Writer, array, joined};
use crate::losses::{Losses, Parameter};
use crate::request::{
    Block, CacheMarker, Content, Media, Message, PDF, Part, Request, Role, Source, ToolResult,
};

const MAX_CACHE_POINTS: usize = 4;
const OFFICE: &str = "application/vnd.openxmlformats-officedocument.";

/// Writes the blocks of one request, in their order.
pub struct MessageWriter<'a> {
    request: &'a Request<'a>,
    family: Family,
    /// False if the request defines no tools. Converse then refuses their blocks, so they become text.
    has_tools: bool,
    /// The marker to add after the system text and the last turn.
    added_marker: Option<CacheMarker>,
    cache_points_left: usize,
    /// The number of documents so far, each of which needs a name of its own.
    documents: usize,
    losses: &'a mut Losses,
}

/// Returns the kind of block and the format for a media type.
fn media_format(mime: &str) -> Option<(&'static str, &'static str)> {
    Some(match mime.strip_prefix(OFFICE).unwrap_or(mime) {
        "image/jpeg" => ("image", "jpeg"),
        "image/png" => ("image", "png"),
        "image/gif" => ("image", "gif"),
        "image/webp" => ("image", "webp"),
        PDF => ("document", "pdf"),
        "wordprocessingml.document" => ("document", "docx"),
        "spreadsheetml.sheet" => ("document", "xlsx"),
        "video/mp4" => ("video", "mp4"),
        "video/webm" => ("video", "webm"),
        "audio/mpeg" | "audio/mp3" => ("audio", "mp3"),
        "audio/wav" => ("audio", "wav"),
        _ => return None,
    })
}

fn write_turn(role: Role, out: &mut Writer, content: impl FnOnce(&mut Writer)) {
    let role = if role == Role::Assistant { "assistant" } else { "user" };
    out.item(obj! { "role": role, "content": array(content) });
}

impl<'a> MessageWriter<'a> {
    pub fn new(
        outgoing: &Outgoing<'a>,
        family: Family,
        has_tools: bool,
        losses: &'a mut Losses,
    ) -> Self {
        let request = outgoing.request;
        let caches = family.may_cache() && !outgoing.to.adjustments.no_hints;
        // Bedrock caches nothing unasked, and an agent's every turn repeats the last.
        let is_agent = request.expects_agent_defaults && !request.has_cache_markers();
        let added_marker =
            request.cache.or(is_agent.then_some(CacheMarker::Short)).filter(|_| caches);
        // Only Claude takes a cache point among the tools.
        let marks_tools = request.tools.iter().any(|tool| tool.cache.is_some());
        losses.lacks(Parameter::CacheMarkers, marks_tools || (!caches && request.cache.is_some()));
        let cache_points_left = if caches { MAX_CACHE_POINTS } else { 0 };
        Self { request, family, has_tools, added_marker, cache_points_left, documents: 0, losses }
    }

    /// Writes the items of `system`.
    pub fn system(&mut self, out: &mut Writer) {
        let parts = &self.request.system;
        for (index, part) in parts.iter().enumerate() {
            if let Some(media) = part.as_media() {
                self.losses
                    .refuse(|| media.origin.reject("must be text for this model's provider"));
            }
            self.part(part, out);
            self.cache_point(part.cache, index + 1 == parts.len(), true, out);
        }
    }

    /// Writes the items of `messages`.
    pub fn turns(&mut self, out: &mut Writer) {
        let messages = &self.request.messages;
        for (index, message) in messages.iter().enumerate() {
            let must_split = self.family == Family::Unmixed
                && self.has_tools
                && message.results().next().is_some();
            if !must_split {
                write_turn(message.role, out, |out| {
                    self.content(message, true, index + 1 == messages.len(), out)
                });
                continue;
            }
            write_turn(Role::User, out, |out| {
                message.results().for_each(|result| self.result(result, out))
            });
            if message.parts().next().is_some()
                || message.results().any(|it| it.media().next().is_some())
            {
                write_turn(Role::Assistant, out, |out| {
                    out.item(obj! { "text": "I have the results." })
                });
                write_turn(Role::User, out, |out| self.content(message, false, false, out));
            }
        }
    }

    /// Writes the blocks of a turn. Without `with_results`, those have been written already.
    fn content(&mut self, message: &Message, with_results: bool, is_last: bool, out: &mut Writer) {
        let (blocks, results) = (message.without_trailing_reasoning(), message.results().count());
        let is_only_calls =
            self.family == Family::Unmixed && self.has_tools && message.calls().next().is_some();
        let moves_media = !(self.has_tools && self.family.has_rich_results());
        for (index, block) in blocks.iter().enumerate() {
            let marker = match block {
                Block::Part(_) if is_only_calls => continue,
                Block::Part(part) => {
                    self.part(part, out);
                    part.cache
                }
                Block::Reasoning(signed) => {
                    let signature = &signed.signature;
                    out.item(obj! { "reasoningContent": obj! {
                        "reasoningText": signature.covers_text.then_some(obj! { "text": &signed.text, "signature": &signature.data }),
                        "redactedContent": (!signature.covers_text).then_some(&signature.data),
                    } });
                    continue;
                }
                Block::Call(call) if self.has_tools => {
                    let input = Raw(call.arguments.as_object());
                    out.item(obj! { "toolUse": obj! { "toolUseId": &call.id, "name": &call.name.name, "input": input } });
                    call.cache
                }
                Block::Call(call) => {
                    let lead = Text::escaped(format!(
                        "(Tool call {}: {})",
                        call.id.as_str(),
                        call.name.name.as_str()
                    ));
                    out.item(obj! { "text": lead.followed_by(" ", &call.arguments.as_string()) });
                    call.cache
                }
                Block::Result(result) => {
                    if with_results {
                        self.result(result, out);
                    }
                    // Results open a turn, and nothing may stand between them.
                    if index + 1 < results {
                        continue;
                    } else if moves_media {
                        self.moved_media(message, out);
                    }
                    message.results().find_map(|result| result.cache)
                }
            };
            let is_text = matches!(block, Block::Part(Part { content: Content::Text(_), .. }));
            self.cache_point(marker, is_last && index + 1 == blocks.len(), is_text, out);
        }
        // A document needs a text in the same turn.
        let has_document = message.parts().filter_map(Part::as_media).any(|it| !it.is_image());
        if has_document && message.parts().all(|part| part.as_text().is_none()) {
            out.item(obj! { "text": "See the attached file." });
        }
    }

    fn result(&mut self, result: &ToolResult, out: &mut Writer) {
        let is_rich = self.has_tools && self.family.has_rich_results();
        let lead = match (result.is_error, result.parts.is_empty(), result.texts().next().is_none())
        {
            (true, _, has_no_text) if has_no_text || !is_rich => {
                Some("The call ended in an error.")
            }
            (_, true, _) => Some("The call gave no output."),
            (_, _, true) if !is_rich => Some("The call's output follows."),
            _ => None,
        };
        let lead = lead.map(Text::escaped);
        if !self.has_tools {
            let head = Text::escaped(format!("(Result of tool call {})", result.id.as_str()));
            let texts = [&head].into_iter().chain(&lead).chain(result.texts());
            return out.item(obj! { "text": joined(texts, "\\n") });
        }
        let content = array(|out| match is_rich {
            true => {
                out.item(lead.is_some().then_some(obj! { "text": lead.as_ref() }));
                result.parts.iter().for_each(|part| self.part(part, out));
            }
            false => out.item(obj! { "text": joined(lead.iter().chain(result.texts()), "\\n") }),
        });
        let status = (is_rich && result.is_error).then_some("error");
        out.item(obj! { "toolResult": obj! { "toolUseId": &result.id, "content": content, "status": status } });
    }

    /// Writes the media of a turn's results, for a model that takes none inside a result.
    fn moved_media(&mut self, message: &Message, out: &mut Writer) {
        for result in message.results().filter(|result| result.media().next().is_some()) {
            out.item(
                obj! { "text": Text::escaped(format!("From tool call {}:", result.id.as_str())) },
            );
            result.media().for_each(|media| self.media(media, out));
        }
    }

    fn part(&mut self, part: &Part, out: &mut Writer) {
        match &part.content {
            Content::Text(text) => out.item(obj! { "text": text }),
            Content::Media(media) => self.media(media, out),
        }
    }

    fn media(&mut self, media: &Media, out: &mut Writer) {
        let Source::Base64(data) = &media.source else {
            return self.losses.refuse(|| {
                media.origin.reject("must be data, and not a URL, for this model's provider")
            });
        };
        let Some((kind, format)) = media_format(&media.mime) else {
            return self.losses.refuse(|| {
                media.origin.reject("has a type that this model's provider does not take")
            });
        };
        let name = (kind == "document").then(|| {
            self.documents += 1;
            format!("document-{}", self.documents)
        });
        let block = obj! { "format": format, "name": name, "source": obj! { "bytes": data } };
        out.item(obj! { ; |out| out.member(kind, block) });
    }

    /// Writes a cache point if the block before has a `marker`, or if it `is_end` of what agents repeat.
    fn cache_point(
        &mut self,
        marker: Option<CacheMarker>,
        is_end: bool,
        follows_text: bool,
        out: &mut Writer,
    ) {
        let Some(wanted) = marker.or(self.added_marker.filter(|_| is_end)) else { return };
        // Nova takes one only after text.
        if self.cache_points_left == 0 || (self.family == Family::Nova && !follows_text) {
            return self.losses.lacks(Parameter::CacheMarkers, marker.is_some());
        } else if wanted == CacheMarker::Long {
            self.losses.drop_named("cache_control.ttl");
        }
        self.cache_points_left -= 1;
        out.item(Raw(r#"{"cachePoint":{"type":"default"}}"#));
    }
}
