//! Describes one request to the model routes.

use std::sync::Arc;

use actix_web::HttpRequest;
use greenroom_access::Identity;

use crate::dependencies::Dependencies;
use crate::endpoint::Endpoint;
use crate::registry::ProviderRegistry;

/// One request, with its caller and the config under which it is served.
pub struct LlmRequest {
    pub services: &'static Dependencies,
    pub registry: Arc<ProviderRegistry>,
    pub http: HttpRequest,
    pub endpoint: Endpoint,
    pub identity: Identity,
}
