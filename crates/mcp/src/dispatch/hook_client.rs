//! Makes one HTTP exchange with a hook.

use actix_web::http::Method;
use bytestring::ByteString;
use greenroom_config::{Hook, Phase};
use greenroom_net::CallError;
use greenroom_net::http::{Target, successful_body};
use greenroom_protocol::jsonrpc::{self, Outcome};
use greenroom_protocol::{Json, Object};

/// What a hook has decided about a call or its result.
pub enum HookDecision {
    Allow,
    Deny(Option<String>),
    Arguments(Json),
    Outcome(Outcome),
}

/// Says why a hook gave no decision.
#[derive(Debug, thiserror::Error)]
pub enum HookError {
    #[error(transparent)]
    Exchange(#[from] CallError),
    #[error("its reply is not an allow, a deny or a replace that fits its phase")]
    Reply,
}

/// Sends a message to a hook, and returns its decision. `limit` is the size of the largest reply.
pub async fn ask(hook: &Hook, message: &Object, limit: usize) -> Result<HookDecision, HookError> {
    let exchange = async {
        let headers = hook.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let target = Target::new(&hook.url, headers, hook.extra_roots.as_deref())
            .map_err(CallError::Unreachable)?;
        let request = target.request(Method::POST).content_type("application/json");
        let response = request.send_body(message.to_json().into_bytes()).await?;
        successful_body(response, limit).await
    };
    let body = tokio::time::timeout(hook.timeout, exchange).await;
    let text: ByteString =
        body.map_err(|_| CallError::TimedOut)??.try_into().map_err(|_| HookError::Reply)?;
    Object::parse(&text).ok().and_then(|it| parse_decision(&it, hook.phase)).ok_or(HookError::Reply)
}

/// Reads a hook's reply. A reply that says two things is taken for neither: an allow beside a
/// result may be a redaction that was meant to happen.
fn parse_decision(reply: &Object, phase: Phase) -> Option<HookDecision> {
    let given = |key| reply.get(key).filter(|value| !value.is_null()).map(Json::compact);
    let parts = (given("arguments"), given("result"), given("error"));
    Some(match (&*reply.string("action")?, phase, parts) {
        ("allow", _, (None, None, None)) => HookDecision::Allow,
        ("deny", ..) => HookDecision::Deny(reply.string("reason").map(Into::into)),
        ("replace", Phase::Before, (Some(arguments), None, None)) if arguments.is_object() => {
            HookDecision::Arguments(arguments)
        }
        ("replace", Phase::After, (None, Some(result), None)) if result.is_object() => {
            HookDecision::Outcome(Ok(result))
        }
        ("replace", Phase::After, (None, None, Some(error))) => {
            jsonrpc::error_code(&error).and(error.at(&["message"])?.string())?;
            HookDecision::Outcome(Err(error))
        }
        _ => return None,
    })
}
