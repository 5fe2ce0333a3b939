//! Serves a request that names a model, from its body to a provider's answer.

use actix_web::web::Payload;

use crate::authorize::authorize;
use crate::call::ModelCall;
use crate::client_request::{ClientRequest, Storage};
use crate::endpoint::InferenceKind;
use crate::error::{LlmError, rejected};
use crate::objects::{OwnerRecorder, StoredObjects};
use crate::owners::Retention;
use crate::request::LlmRequest;
use crate::target::ModelTarget;
use crate::upstream::{self, ProviderResponse};
use crate::upstream_request::{ResponseMode, UpstreamRequest};

/// The limit on a request's JSON body.
pub const MAX_JSON_BYTES: usize = 32 << 20;
/// The limit on a form, which fits the largest file that OpenAI takes.
const MAX_FORM_BYTES: usize = (25 << 20) + (64 << 10);

/// Reads and charges a request, and tries its targets in order until one answers.
pub async fn serve(
    request: &LlmRequest,
    kind: &InferenceKind,
    payload: Payload,
    call: &mut ModelCall,
) -> Result<ProviderResponse, LlmError> {
    let limit = if *kind == InferenceKind::Form { MAX_FORM_BYTES } else { MAX_JSON_BYTES };
    let body = call.read_body(request, payload, limit).await?;
    let client_request = match ClientRequest::read(request, kind, body) {
        Ok(client_request) => client_request,
        Err(error) => return Err(call.refuse(error).await),
    };
    call.set_names(None, Some(&client_request.model));
    let mut targets = match choose_targets(request, kind, &client_request).await {
        Ok(targets) => targets,
        Err(error) => return Err(call.refuse(error).await),
    };
    call.charge(kind.is_metered()).await?;

    targets.sort_by_cached_key(|target| target.provider.is_deprioritized());
    let mut failure = None;
    for target in targets {
        call.set_target(request, &target);
        // What one provider cannot honour, the next may. But a real failure says more than that.
        let outbound = match prepare(request, kind, &client_request, &target).await {
            Ok(outbound) => outbound,
            Err(error) => {
                failure.get_or_insert(error);
                continue;
            }
        };
        let metered = kind.is_metered().then_some(&target);
        match upstream::send_with_retries(request, outbound, metered, call).await {
            Err(error) if upstream::is_provider_failure(&error) => failure = Some(error),
            done => return done,
        }
    }
    Err(failure.unwrap_or(LlmError::NoModel(client_request.model)))
}

async fn choose_targets(
    request: &LlmRequest,
    kind: &InferenceKind,
    client_request: &ClientRequest,
) -> Result<Vec<ModelTarget>, LlmError> {
    let mut targets = request.resolve(&client_request.model).await?;
    targets.retain(|target| {
        UpstreamRequest::is_supported(request.endpoint.format, kind, target.provider.spec.format)
    });
    if targets.is_empty() {
        let message = format!(
            "the model {:?} is from a type of provider that does not serve {}",
            client_request.model, request.endpoint.name
        );
        return Err(rejected("model", message));
    }
    if kind.is_metered() { request.affordable(targets).await } else { Ok(targets) }
}

/// Makes the request for one target, and checks everything else that it names.
async fn prepare(
    request: &LlmRequest,
    kind: &InferenceKind,
    client_request: &ClientRequest,
    target: &ModelTarget,
) -> Result<UpstreamRequest, LlmError> {
    let mut outbound = client_request.to_upstream(request, kind, target)?;
    let objects = StoredObjects::new(
        &request.services.records,
        &request.identity.principal,
        &target.provider,
    );
    let authorized = authorize(request, &mut outbound, Some(target.model()), &objects).await?;
    for model in authorized.models.into_iter().filter(|_| kind.is_metered()) {
        request.affordable(vec![model]).await?;
    }
    let storage = client_request.storage(request.endpoint.format, kind);
    if storage != Storage::Nothing
        && matches!(outbound.response_mode, ResponseMode::Verbatim { .. })
    {
        let mut recorder = OwnerRecorder::new(objects, authorized.ids);
        recorder.answer = (storage == Storage::Answer).then_some(Retention::Expiring);
        outbound.recorder = Some(Box::new(recorder));
    }
    Ok(outbound)
}
