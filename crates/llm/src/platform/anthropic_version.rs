//! Chooses the `anthropic_version` of a request for Claude on a cloud, which has it in the body.

use actix_web::http::header::HeaderMap;
use greenroom_protocol::Json;

pub const HEADER: &str = "anthropic-version";
/// Each cloud has a name of its own for this version. Later ones are called the same everywhere.
const FIRST: &str = "2023-06-01";
const ON_BEDROCK: &str = "bedrock-2023-05-31";
const ON_VERTEX: &str = "vertex-2023-10-16";
/// Bedrock has the later versions only from this Claude on. They add nothing to the first.
const OLDEST_WITH_LATER: [u8; 2] = [4, 7];

fn later(headers: &HeaderMap) -> Option<&str> {
    headers.get(HEADER)?.to_str().ok().filter(|version| *version > FIRST)
}

/// Returns the version for Vertex.
pub fn on_vertex(headers: &HeaderMap) -> Json {
    Json::of(later(headers).unwrap_or(ON_VERTEX))
}

/// Returns the version for a model on Bedrock.
pub fn on_bedrock(headers: &HeaderMap, model: &str) -> Json {
    let words = model.split_once("claude-").unwrap_or_default().1.split(['-', ':']);
    let numbers = words.map(|word| word.parse::<u8>().ok()).skip_while(Option::is_none);
    let is_recent = numbers.map_while(|number| number).ge(OLDEST_WITH_LATER);
    Json::of(later(headers).filter(|_| is_recent).unwrap_or(ON_BEDROCK))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bedrock_gets_a_later_version_only_for_a_model_that_has_it() {
        let asking = |version: &'static str| {
            HeaderMap::from_iter([(HEADER.parse().unwrap(), version.parse().unwrap())])
        };
        for (model, expected) in [
            ("global.anthropic.claude-opus-4-7", "2026-10-21"),
            ("us.anthropic.claude-opus-5", "2026-10-21"),
            ("us.anthropic.claude-opus-4-6-v1", ON_BEDROCK),
            ("anthropic.claude-sonnet-4-20250514-v1:0", ON_BEDROCK),
            ("anthropic.claude-3-7-sonnet-20250219-v1:0", ON_BEDROCK),
            ("arn:aws:bedrock:us-east-1:1:application-inference-profile/7", ON_BEDROCK),
        ] {
            assert_eq!(on_bedrock(&asking("2026-10-21"), model), Json::of(expected), "{model}");
            assert_eq!(on_bedrock(&asking(FIRST), model), Json::of(ON_BEDROCK));
        }
    }
}
