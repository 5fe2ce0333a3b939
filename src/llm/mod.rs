//! Model providers behind the gateway's keys, rules and budgets.
//!
//! A request goes: endpoint → identify → read the model → resolve → charge → plan → screen → attempt → relay.
//!
//! The translations between the providers' formats are in `greenroom_protocol::llm`.

mod attempt;
mod bill;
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
mod relay;
mod resolve;
mod screen;
mod stream;

use std::sync::Arc;

use actix_web::http::Method;
use actix_web::http::header::{CONTENT_TYPE, HeaderMap};
use actix_web::{HttpRequest, HttpResponse, web};
use greenroom_protocol::llm::Dialect;

use self::bill::Bill;
pub use self::embed::{Embedder, Vector};
use self::endpoint::{Endpoint, Job};
use self::error::LlmError;
pub use self::provider::{Provider, ProviderReport, providers};
use crate::access::{self, Pass};
use crate::gateway::{Gateway, Live};

use crate::web::cors;

/// One request, and who makes it.
struct Visit {
    gateway: &'static Gateway,
    live: Arc<Live>,
    request: HttpRequest,
    endpoint: Endpoint,
    pass: Pass,
}

/// Takes every path that no other route has, since any first segment may be a provider's name.
pub fn routes(config: &mut web::ServiceConfig) {
    config.default_service(web::to(handle));
}

/// The same handler, for a path that should not have to wait until every other route has been tried.
pub fn chat_route(config: &mut web::ServiceConfig) {
    config.service(web::resource("/v1/chat/completions").to(handle));
}

async fn handle(request: HttpRequest, payload: web::Payload) -> HttpResponse {
    let gateway = Gateway::of(&request);
    let live = gateway.live.load_full();
    let origin = access::allowed_origin(request.headers(), &live.config).map(Option::<&_>::cloned);
    let dialect = endpoint::dialect(&request, &live);
    let mut response = if request.method() == Method::OPTIONS && matches!(origin, Ok(Some(_))) {
        cors::preflight(request.headers())
    } else {
        let pass = match origin {
            Ok(_) => access::identify_for_models(&request).await,
            Err(denial) => Err(denial),
        };
        match (pass, Endpoint::of(&request, &live)) {
            (Ok(pass), Ok(endpoint)) => {
                serve(Visit { gateway, live, request, endpoint, pass }, payload).await
            }
            (_, Err(error @ LlmError::NoRoute)) => error.respond(dialect),
            (Err(denial), _) => turn_away(&request, None, denial.into()).respond(dialect),
            (Ok(pass), Err(error)) => turn_away(&request, Some(pass), error).respond(dialect),
        }
    };
    if let Ok(Some(origin)) = &origin {
        cors::allow(origin, response.headers_mut());
    }
    response
}

fn turn_away(request: &HttpRequest, pass: Option<Pass>, error: LlmError) -> LlmError {
    let principal =
        pass.map(|pass| pass.principal.id().clone()).or_else(|| access::verified_id(request));
    let reason = error.refusal().unwrap_or("invalid");
    Gateway::of(request).note_refusal(request, principal, reason, error.to_string());
    error
}

async fn serve(visit: Visit, payload: web::Payload) -> HttpResponse {
    let mut bill = Bill::open(&visit);
    let answer = async {
        bill.check()?;
        match &visit.endpoint.job {
            Job::Infer(kind) => inference::serve(&visit, kind, payload, &mut bill).await,
            Job::Models(id) => Box::pin(listing::serve(&visit, id.as_deref(), &mut bill)).await,
            Job::Opened => Box::pin(opened::serve(&visit, payload, &mut bill)).await,
        }
    };
    let closing = &visit.gateway.drain.closing;
    match closing.run_until_cancelled(answer).await.unwrap_or(Err(LlmError::ShuttingDown)) {
        Ok(answer) => relay::respond(&visit, answer, bill).await,
        Err(error) => bill.fail(error).respond(visit.endpoint.dialect),
    }
}

/// The version segment of an API's paths, unless a client names another.
fn version(dialect: Dialect) -> &'static str {
    if dialect == Dialect::Gemini { "v1beta" } else { "v1" }
}

fn media_type(headers: &HeaderMap) -> &str {
    headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
