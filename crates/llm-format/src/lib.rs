//! The dialects of LLM providers: translating to and from OpenAI's, metering, and byte-exact edits.

#[macro_use]
mod members;

pub mod chat;
pub mod edit;
pub mod errors;
pub mod media;
pub mod meter;
pub mod models;
mod params;
mod places;
pub mod references;
pub mod stored;
#[cfg(test)]
mod tests;
mod usage;

pub use meter::{Meter, StreamStatus};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ApiFormat {
    OpenAi,
    Anthropic,
    Gemini,
}

/// Each token is in one count: `input` leaves out cached tokens, and `output` includes reasoning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

/// A request that cannot be honoured. The message names the parameter.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Rejected {
    pub param: String,
    pub message: String,
}

impl Rejected {
    fn new(param: &str, problem: &str) -> Self {
        Self { param: param.to_owned(), message: format!("`{param}` {problem}") }
    }

    fn unsupported(param: &str) -> Self {
        Self::new(param, "cannot be honoured by this model's provider; leave it out")
    }
}

/// A provider's reply that holds no usable answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub &'static str);

/// What translated replies carry. `id` is unique, and seeds the ids that a provider leaves out.
#[derive(Clone, Debug)]
pub struct ResponseMeta {
    pub model: String,
    pub created: u64,
    pub id: String,
}
