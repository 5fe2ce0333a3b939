//! Receives HTTP requests, identifies their callers, and hands each to the handler of its operation.

use actix_web::http::Method;
use actix_web::{HttpRequest, HttpResponse, Route, web};
use greenroom_access::web::cors;
use greenroom_access::{AuthError, ClientConnection, Directory, Identity};

use crate::call::ModelCall;
use crate::dependencies::Dependencies;
use crate::endpoint::{self, Endpoint, Operation};
use crate::error::LlmError;
use crate::request::LlmRequest;
use crate::service::LlmService;
use crate::{inference, model_list, passthrough, relay};

/// Adds the model routes. They take every path that no other route has, since any first segment may
/// be a provider's name.
pub fn routes(config: &mut web::ServiceConfig, service: &'static LlmService) {
    config.default_service(route(service));
}

/// Adds the chat route alone, so that the busiest path need not wait until all others have been tried.
pub fn chat_route(config: &mut web::ServiceConfig, service: &'static LlmService) {
    config.service(web::resource("/v1/chat/completions").route(route(service)));
}

fn route(service: &'static LlmService) -> Route {
    web::to(move |http, payload| handle(service, http, payload))
}

async fn handle(
    service: &'static LlmService,
    http: HttpRequest,
    payload: web::Payload,
) -> HttpResponse {
    let services = &service.dependencies;
    let origin = services.authenticator.directory().public_url.allowed_origin(&http);
    let (origin, identity) = match origin {
        Ok(Some(origin)) if http.method() == Method::OPTIONS => {
            let mut response = cors::preflight(http.headers());
            cors::allow(origin, response.headers_mut());
            return response;
        }
        Ok(origin) => (origin.cloned(), services.authenticator.identify_for_models(&http).await),
        Err(error) => (None, Err(error)),
    };
    // A registry that is loaded after the identity is never the older of the two.
    let registry = service.registry.load_full();
    let identity = identity.and_then(|identity| identity_under(identity, &registry.directory));
    let format = endpoint::format(&http, &registry);
    let mut response = match (identity, Endpoint::of(&http, &registry)) {
        (Ok(identity), Ok(endpoint)) => {
            match ClientConnection::enter(&http, services.authenticator, &identity) {
                Ok(consumer) => {
                    let reply = services.accounting.admission.reply_bytes.reserve(&consumer).into();
                    let request =
                        LlmRequest { services, registry, http, endpoint, identity, reply };
                    serve(request, payload).await
                }
                Err(full) => {
                    let error = LlmError::Overloaded(full);
                    record_refusal(services, &http, Some(identity), error).await.respond(format)
                }
            }
        }
        (_, Err(error @ LlmError::NoRoute)) => error.respond(format),
        (Err(error), _) => {
            record_refusal(services, &http, None, error.into()).await.respond(format)
        }
        (Ok(identity), Err(error)) => {
            record_refusal(services, &http, Some(identity), error).await.respond(format)
        }
    };
    if let Some(origin) = &origin {
        cors::allow(origin, response.headers_mut());
    }
    response
}

/// Identifies the caller again if a reload has come since they were identified.
fn identity_under(identity: Identity, directory: &Directory) -> Result<Identity, AuthError> {
    if identity.principal.policy.generation == directory.generation {
        return Ok(identity);
    }
    identity.under(directory).ok_or(AuthError::UnknownKey)
}

/// Records a request that was refused before it became a call, and returns its error.
async fn record_refusal(
    services: &Dependencies,
    http: &HttpRequest,
    identity: Option<Identity>,
    error: LlmError,
) -> LlmError {
    let principal = identity.map(|it| it.principal.id().clone());
    let principal = principal.or_else(|| services.authenticator.caller(http));
    let reason = error.refusal().unwrap_or("invalid");
    services
        .accounting
        .telemetry
        .note_refusal(http, principal, reason, error.to_string())
        .wait()
        .await;
    error
}

async fn serve(request: LlmRequest, payload: web::Payload) -> HttpResponse {
    let mut call = ModelCall::begin(&request);
    let answer = async {
        call.admit(&request)?;
        match &request.endpoint.operation {
            Operation::Inference(kind) => {
                inference::serve(&request, kind, payload, &mut call).await
            }
            Operation::Models(id) => {
                Box::pin(model_list::serve(&request, id.as_deref(), &mut call)).await
            }
            Operation::Passthrough => {
                Box::pin(passthrough::serve(&request, payload, &mut call)).await
            }
        }
    };
    let closing = &request.services.accounting.admission.closing;
    let answer = tokio::select! {
        biased;
        answer = answer => answer,
        () = closing.cancelled() => Err(LlmError::ShuttingDown),
        cause = request.reply.consumer().until_shed() => Err(LlmError::Overloaded(cause)),
    };
    match answer {
        Ok(answer) => relay::respond(&request, answer, call).await,
        Err(error) => call.fail(error).respond(request.endpoint.format),
    }
}
