//! Checks that the messages that a client received are the right ones for its calls. All clients use the
//! same few ids and progress tokens, so only the nonce shows whose a message is.

use crate::support::*;

/// A tool call that a client has sent.
#[derive(Clone, Debug)]
pub struct Call {
    /// The id is also the call's progress token.
    pub id: Value,
    pub server: String,
    pub nonce: String,
    pub allowed_error: AllowedError,
}

/// The reason for which a call is allowed to end with an error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AllowedError {
    None,
    /// The clients share one pipe, so a server's question cannot be traced to one of them.
    SharedPipe,
    FaultyServer,
    /// The gateway drains, and has refused the call for that reason.
    Shutdown,
}

/// The way in which a call ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Answered,
    Failed,
    /// The client cancelled it or left, once its server had it.
    Abandoned,
    /// The client left at once, so the gateway may never have read it.
    Unknown,
}

/// Returns whether a message says that a call needed an instance, which a gateway that drains does not start.
pub fn is_refused_by_shutdown(message: &Value) -> bool {
    message["error"]["message"].as_str().is_some_and(|error| error.contains("it has been stopped"))
}

/// Returns whether a message is a response.
pub fn is_reply(message: &Value) -> bool {
    message["method"].is_null()
}

/// Returns whether a message is a log or an announcement, which carry no nonce.
pub fn is_broadcast(message: &Value) -> bool {
    let method = message["method"].as_str().unwrap_or_default();
    method == "notifications/message" || method.ends_with("/list_changed")
}

/// Checks the messages, and returns the outcome of each call. Only a client that `gave_up` may go without a
/// reply.
pub fn verify(
    calls: &[Call],
    received: &[Value],
    gave_up: bool,
) -> Result<Vec<Outcome>, &'static str> {
    let (mut outcomes, mut steps) = (vec![None; calls.len()], vec![0; calls.len()]);
    for message in received.iter().filter(|message| !is_broadcast(message)) {
        let params = &message["params"];
        let is_about = |call: &Call| match message["method"].as_str() {
            None => message["id"] == call.id,
            Some("notifications/progress") => {
                params["progressToken"] == call.id && params["message"] == call.nonce
            }
            Some(_) => params["message"] == call.nonce,
        };
        let index = calls.iter().position(is_about).ok_or("a message is another's")?;
        if outcomes[index].is_some() {
            return Err("a message follows the reply");
        }
        if is_reply(message) {
            outcomes[index] = Some(verify_reply(&calls[index], message)?);
        } else if let Some(step) = params["progress"].as_u64() {
            steps[index] += 1;
            if step != steps[index] {
                return Err("progress is lost or repeated");
            }
        }
    }
    let outcome = |outcome: Option<Outcome>| {
        outcome.or(gave_up.then_some(Outcome::Abandoned)).ok_or("no reply")
    };
    outcomes.into_iter().map(outcome).collect()
}

fn verify_reply(call: &Call, reply: &Value) -> Result<Outcome, &'static str> {
    if let Some(error) = reply["error"]["message"].as_str() {
        return match call.allowed_error {
            AllowedError::SharedPipe if error.contains("isolation") => Ok(Outcome::Failed),
            AllowedError::Shutdown => Ok(Outcome::Failed),
            AllowedError::FaultyServer if error.contains(&call.server) => Ok(Outcome::Failed),
            AllowedError::FaultyServer => Err("an error does not name the call's server"),
            AllowedError::SharedPipe | AllowedError::None => Err("a healthy server's call failed"),
        };
    }
    let result = &reply["result"];
    let question = result["inputRequests"].as_object().and_then(|all| all.values().next());
    let echoes = [
        &result["content"][0]["text"],
        &result["structuredContent"]["answers"][0]["content"]["answer"],
        &question.unwrap_or_default()["params"]["message"],
    ];
    let is_own = echoes.into_iter().any(|echo| *echo == call.nonce);
    is_own.then_some(Outcome::Answered).ok_or("a result is another's")
}

#[test]
fn the_verifier_finds_each_violation() {
    let call = [Call {
        id: json!(1),
        server: "fx".into(),
        nonce: "own".into(),
        allowed_error: AllowedError::None,
    }];
    let result = |id, text| json!({"id": id, "result": {"content": [{"text": text}]}});
    let step = |text| {
        let params = json!({"progressToken": 1, "progress": 1, "message": text});
        json!({"method": "notifications/progress", "params": params})
    };
    let question = json!({"id": 1, "method": "elicitation/create", "params": {"message": "other"}});
    assert_eq!(verify(&call, &[step("own"), result(1, "own")], false), Ok(vec![Outcome::Answered]));
    for (received, wrong) in [
        (vec![step("own")], "no reply"),
        (vec![result(1, "own"), result(1, "own")], "a message follows the reply"),
        (vec![result(1, "other")], "a result is another's"),
        (vec![result(2, "own")], "a message is another's"),
        (vec![step("other")], "a message is another's"),
        (vec![question], "a message is another's"),
        (vec![step("own"), step("own")], "progress is lost or repeated"),
        (vec![json!({"id": 1, "error": {"message": "fx"}})], "a healthy server's call failed"),
    ] {
        assert_eq!(verify(&call, &received, false), Err(wrong));
    }
}
