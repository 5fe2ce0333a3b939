//! Knows the API formats of model providers. It translates to and from OpenAI's, meters usage, finds
//! what a request names, and edits a request without changing its other bytes. It does no I/O.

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

pub use meter::{StreamStatus, UsageMeter};

/// The format of a vendor's API, which other providers may speak too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ApiFormat {
    OpenAi,
    Anthropic,
    Gemini,
}

/// The tokens that a call used. Each is in one count: `input` leaves out cached tokens, and `output`
/// includes reasoning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

/// The error for a request that cannot be honoured. Its message names the parameter.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct InvalidParameter {
    pub param: String,
    pub message: String,
}

impl InvalidParameter {
    fn new(param: &str, problem: &str) -> Self {
        Self { param: param.to_owned(), message: format!("`{param}` {problem}") }
    }

    fn unsupported(param: &str) -> Self {
        Self::new(param, "cannot be honoured by this model's provider; leave it out")
    }
}

/// The error for a provider's reply that holds no usable answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidResponse(pub &'static str);

/// The model, time and id that a translated reply carries. `id` is unique, and seeds the ids that a
/// provider leaves out.
#[derive(Clone, Debug)]
pub struct ResponseMeta {
    pub model: String,
    pub created: u64,
    pub id: String,
}
