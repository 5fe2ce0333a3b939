//! Puts model providers behind the gateway's keys, rules and budgets.
//!
//! An inference request passes through these modules in order:
//!
//! 1. `routes` identifies the caller, and `endpoint` finds the operation.
//! 2. `client_request` reads the model's name, and `resolve` finds the targets that the caller may use.
//! 3. `call` counts the request against the caller's limits.
//! 4. `authorize` checks every other model and stored object that the request names.
//! 5. `upstream` sends it, with retries, and `inference` fails over to the next target.
//! 6. `relay` or `stream` meters the answer and writes it to the client.
//!
//! The translations between the providers' formats are in `greenroom_llm_format`.

mod authorize;
mod call;
mod client_request;
mod credential;
mod dependencies;
mod embed;
mod endpoint;
mod error;
mod inference;
mod masking;
mod model_list;
mod object_list;
mod objects;
mod owners;
mod pager;
mod passthrough;
mod platform;
mod provider;
mod registry;
mod relay;
mod request;
mod resolve;
mod routes;
mod service;
mod stream;
mod target;
#[cfg(test)]
mod tests;
mod upstream;
mod upstream_request;
mod wire;

pub use self::dependencies::Dependencies;
pub use self::embed::{EmbeddingModel, Vector};
pub use self::registry::ProviderRegistry;
pub use self::routes::{chat_route, routes};
pub use self::service::LlmService;
