//! Model providers behind the gateway's keys, rules and budgets.
//!
//! A request goes: endpoint → identify → read the model → resolve → charge → plan → screen → attempt → relay.
//!
//! The translations between the providers' formats are in `greenroom_llm_format`.

mod attempt;
mod embed;
mod endpoint;
mod error;
mod inference;
mod listing;
mod masking;
mod object_list;
mod objects;
mod opened;
mod owners;
mod pager;
mod plan;
mod provider;
mod registry;
mod relay;
mod request;
mod resolve;
mod routes;
mod screen;
mod service;
mod stream;
mod usage;

use actix_web::http::header::{CONTENT_TYPE, HeaderMap};
use greenroom_llm_format::ApiFormat;

pub use self::embed::{EmbeddingModel, Vector};
pub use self::provider::ProviderReport;
pub use self::registry::ProviderRegistry;
pub use self::routes::{chat_route, routes};
pub use self::service::{Dependencies, LlmService};

/// The version segment of an API's paths, unless a client names another.
fn version(format: ApiFormat) -> &'static str {
    if format == ApiFormat::Gemini { "v1beta" } else { "v1" }
}

fn media_type(headers: &HeaderMap) -> &str {
    headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
