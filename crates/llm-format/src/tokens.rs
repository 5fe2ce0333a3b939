//! Counts a request's tokens for a provider that has no route for it.

use greenroom_protocol::{Json, Object};

use crate::json::{Document, Node, Value};
use crate::losses::Losses;
use crate::meter::{estimate_tokens, text_tokens};
use crate::request::{Block, Content, Part, Request, Source, Tool};
use crate::schema::Schema;
use crate::{Api, InvalidParameter, apis};

/// Providers scale an image down to about this many tokens, whatever its size in bytes.
const IMAGE_TOKENS: usize = 1200;
/// A page of a document takes about 2,000 tokens and 64 KB of base64.
const DOCUMENT_BYTES_PER_TOKEN: usize = 32;
/// The tokens that a prompt's template puts around a block.
const BLOCK_TOKENS: usize = 3;

/// Estimates the tokens in a request of this API. One that has no translation is judged by its size.
pub fn estimate(api: Api, body: &Object) -> Result<u64, InvalidParameter> {
    let entrance = apis::entrance(api);
    let document = Document::of_members(body).ok_or_else(InvalidParameter::too_many_values)?;
    match (entrance.read_request)(document.root(), &mut Losses::new(entrance.need)) {
        Ok(request) => Ok(of_request(&request)),
        Err(error) if error.is_unsupported() => {
            Ok(estimate_tokens(body.to_json().text().as_bytes()))
        }
        Err(error) => Err(error),
    }
}

/// Returns the body with which this API answers a request to count tokens.
pub fn reply(api: Api, count: u64) -> Json {
    match api {
        Api::Gemini => obj! { "totalTokens": count }.into_json(),
        Api::Responses => {
            obj! { "object": "response.input_tokens", "input_tokens": count }.into_json()
        }
        Api::Messages | Api::Chat | Api::Converse => obj! { "input_tokens": count }.into_json(),
    }
}

/// Reads the count in any provider's answer.
pub(crate) fn read(reply: Node) -> Option<u64> {
    ["input_tokens", "totalTokens", "inputTokens"].iter().find_map(|key| reply.get(key).number())
}

pub(crate) fn of_request(request: &Request) -> u64 {
    let block = |block: &Block| match block {
        Block::Part(part) => of_part(part),
        Block::Reasoning(signed) => text_tokens(signed.text.as_str().len()),
        Block::Call(call) => {
            text_tokens(call.name.name.as_str().len() + call.arguments.as_object().len())
        }
        Block::Result(result) => result.parts.iter().map(of_part).sum(),
    };
    let blocks = request.messages.iter().flat_map(|message| &message.blocks).map(block);
    let all =
        request.system.iter().map(of_part).chain(request.tools.iter().map(of_tool)).chain(blocks);
    all.map(|tokens| (tokens + BLOCK_TOKENS) as u64).sum()
}

fn of_part(part: &Part) -> usize {
    match &part.content {
        Content::Text(text) => text_tokens(text.as_str().len()),
        Content::Media(media) => match &media.source {
            Source::Base64(data) if !media.is_image() => {
                data.as_str().len() / DOCUMENT_BYTES_PER_TOKEN
            }
            Source::Base64(_) | Source::Url(_) => 0,
        }
        .max(IMAGE_TOKENS),
    }
}

fn of_tool(tool: &Tool) -> usize {
    let schema = match tool.schema {
        Schema::Json(schema) | Schema::OpenApi(schema) => schema.raw().len(),
        Schema::None | Schema::FreeForm => 0,
    };
    let description = tool.description.as_ref().map_or(0, |text| text.as_str().len());
    text_tokens(tool.name.name.as_str().len() + description + schema)
}
