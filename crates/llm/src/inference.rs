//! A request that names a model, from its body to a provider's answer.

use actix_web::web::Payload;
use greenroom_access::web::read_body;

use crate::attempt::{self, Answer};
use crate::endpoint::Kind;
use crate::error::{LlmError, rejected};
use crate::objects::{Objects, Recorder};
use crate::owners::Retention;
use crate::plan::{Asked, Plan, Shape, Storage};
use crate::request::LlmRequest;
use crate::resolve::Target;
use crate::screen::screen;
use crate::usage::ModelCall;

pub const MAX_JSON_BYTES: usize = 32 << 20;
/// The largest file that OpenAI takes, and room for the form around it.
const MAX_FORM_BYTES: usize = (25 << 20) + (64 << 10);

pub async fn serve(
    visit: &LlmRequest,
    kind: &Kind,
    payload: Payload,
    bill: &mut ModelCall,
) -> Result<Answer, LlmError> {
    let limit = if *kind == Kind::Form { MAX_FORM_BYTES } else { MAX_JSON_BYTES };
    let body = read_body(visit.services.accounting.admission, visit.http.headers(), payload, limit)
        .await?;
    let asked = match Asked::read(visit, kind, body) {
        Ok(asked) => asked,
        Err(error) => return Err(bill.refuse(error).await),
    };
    bill.name(None, Some(&asked.model), false);
    let mut targets = match choose(visit, kind, &asked).await {
        Ok(targets) => targets,
        Err(error) => return Err(bill.refuse(error).await),
    };
    bill.charge(kind.is_metered()).await?;

    targets.sort_by_cached_key(|target| target.provider.is_skipped());
    let mut failure = None;
    for target in targets {
        bill.name(Some(&target.provider.spec.name), Some(target.model()), true);
        // What one provider cannot honour, the next may. But a real failure says more than that.
        let plan = match prepare(visit, kind, &asked, &target).await {
            Ok(plan) => plan,
            Err(error) => {
                failure.get_or_insert(error);
                continue;
            }
        };
        match attempt::with_retries(visit, plan, kind.is_metered().then_some(&target), bill).await {
            Err(error) if attempt::is_providers_fault(&error) => failure = Some(error),
            done => return done,
        }
    }
    Err(failure.unwrap_or(LlmError::NoModel(asked.model)))
}

async fn choose(visit: &LlmRequest, kind: &Kind, asked: &Asked) -> Result<Vec<Target>, LlmError> {
    let mut targets = visit.resolve(&asked.model).await?;
    targets.retain(|target| Plan::exists(visit.endpoint.format, kind, target.provider.spec.format));
    if targets.is_empty() {
        let message = format!(
            "the model {:?} is from a type of provider that does not serve {}",
            asked.model, visit.endpoint.name
        );
        return Err(rejected("model", message));
    }
    if kind.is_metered() { visit.affordable(targets).await } else { Ok(targets) }
}

/// Makes the request for one target, and checks everything else that it names.
async fn prepare(
    visit: &LlmRequest,
    kind: &Kind,
    asked: &Asked,
    target: &Target,
) -> Result<Plan, LlmError> {
    let mut plan = asked.plan(visit, kind, target)?;
    let objects =
        Objects::new(&visit.services.records, &visit.identity.principal, &target.provider);
    let screened = screen(visit, &mut plan, Some(target.model()), &objects).await?;
    for model in screened.models.into_iter().filter(|_| kind.is_metered()) {
        visit.affordable(vec![model]).await?;
    }
    let storage = asked.storage(visit.endpoint.format, kind);
    if storage != Storage::Nothing && matches!(plan.shape, Shape::Verbatim { .. }) {
        let mut recorder = Recorder::new(objects, screened.ids);
        recorder.answer = (storage == Storage::Answer).then_some(Retention::Expiring);
        plan.recorder = Some(Box::new(recorder));
    }
    Ok(plan)
}
