//! A request that names a model, from its body to a provider's answer.

use actix_web::web::Payload;

use super::Visit;
use super::attempt::{self, Answer};
use super::bill::Bill;
use super::endpoint::Kind;
use super::error::{LlmError, rejected};
use super::objects::{Objects, Recorder};
use super::owners::Retention;
use super::plan::{Asked, Plan, Shape, Storage};
use super::resolve::Target;
use super::screen::screen;
use crate::web::read_body;

pub const LARGEST_JSON: usize = 32 << 20;
/// The largest file that OpenAI takes, and room for the form around it.
const LARGEST_FORM: usize = (25 << 20) + (64 << 10);

pub async fn serve(
    visit: &Visit,
    kind: &Kind,
    payload: Payload,
    bill: &mut Bill,
) -> Result<Answer, LlmError> {
    let limit = if *kind == Kind::Form { LARGEST_FORM } else { LARGEST_JSON };
    let body = read_body(visit.gateway, visit.request.headers(), payload, limit).await?;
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

async fn choose(visit: &Visit, kind: &Kind, asked: &Asked) -> Result<Vec<Target>, LlmError> {
    let mut targets = visit.resolve(&asked.model).await?;
    targets
        .retain(|target| Plan::exists(visit.endpoint.dialect, kind, target.provider.spec.dialect));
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
    visit: &Visit,
    kind: &Kind,
    asked: &Asked,
    target: &Target,
) -> Result<Plan, LlmError> {
    let mut plan = asked.plan(visit, kind, target)?;
    let objects = Objects::new(&visit.gateway.records, &visit.pass.principal, &target.provider);
    let screened = screen(visit, &mut plan, Some(target.model()), &objects).await?;
    for model in screened.models.into_iter().filter(|_| kind.is_metered()) {
        visit.affordable(vec![model]).await?;
    }
    let storage = asked.storage(visit.endpoint.dialect, kind);
    if storage != Storage::Nothing && matches!(plan.shape, Shape::Verbatim { .. }) {
        let mut recorder = Recorder::new(objects, screened.ids);
        recorder.answer = (storage == Storage::Answer).then_some(Retention::Expiring);
        plan.recorder = Some(Box::new(recorder));
    }
    Ok(plan)
}
