//! Knows the API formats of model providers. It translates between them, judges their errors, meters
//! usage, finds what a request names, and edits a request without changing its other bytes. It does no
//! I/O.

#[macro_use]
mod json;

mod adjustments;
mod apis;
mod builder;
mod codec;
mod compaction;
pub mod edit;
pub mod errors;
mod failure;
mod history;
mod losses;
pub mod media;
mod members;
pub mod meter;
pub mod models;
mod names;
pub mod passthrough;
mod places;
pub mod references;
mod reply;
mod request;
mod schema;
mod signature;
pub mod stored;
mod target;
#[cfg(test)]
mod tests;
pub mod tokens;
mod tools;
pub mod translate;
mod usage;

pub use adjustments::Adjustments;
pub use codec::EventKind;
pub use failure::{Failure, Fault};
pub use meter::{StreamStatus, UsageMeter};
pub use target::{Api, Target};
pub use translate::inspect;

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
    const UNSUPPORTED: &str = "cannot be honoured by this model's provider; leave it out";

    fn new(param: &str, problem: &str) -> Self {
        Self { param: param.to_owned(), message: format!("`{param}` {problem}") }
    }

    fn unsupported(param: &str) -> Self {
        Self::new(param, Self::UNSUPPORTED)
    }

    fn is_unsupported(&self) -> bool {
        self.message.ends_with(Self::UNSUPPORTED)
    }

    fn too_many_values() -> Self {
        Self::new("body", "has too many values to be translated")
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
