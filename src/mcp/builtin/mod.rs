//! The gateway's own tools. A route lists its own beside those of its servers, whose tools get other
//! names where they clash. They are looked for only once a name has not been found among those.

mod transfer;

use bytestring::ByteString;
use greenroom_actors::Request;
use greenroom_protocol::Json;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::call::Inbox;
use super::road::{Answer, Trip};
use super::route::Server;
use crate::config::Rules;

#[derive(Clone)]
pub enum Builtin {
    Transfer,
}

impl Builtin {
    /// Those on `/mcp` for a group that may use these servers.
    pub fn offered<'a>(rules: &Rules, mut servers: impl Iterator<Item = &'a Server>) -> Vec<Self> {
        let transfers = !rules.read_only
            && rules.file_transfer
            && servers.any(|server| server.spec.slot().is_some());
        transfers.then_some(Self::Transfer).into_iter().collect()
    }

    pub fn name(&self) -> ByteString {
        match self {
            Self::Transfer => ByteString::from_static("greenroom_transfer"),
        }
    }

    pub fn definition(&self) -> Json {
        let mut definition = match self {
            Self::Transfer => transfer::definition(),
        };
        definition["name"] = json!(self.name());
        Json::of(&definition)
    }

    /// The request has been charged. Dropping the future cancels the call.
    pub async fn call(&self, trip: &Trip, request: Request, inbox: &Inbox) -> Answer {
        trip.journey.borrow_mut().subject = Some((self.name(), true));
        let outcome = match self {
            Self::Transfer => transfer::call(trip, &request, inbox).await,
        };
        // A failure is a result, so that the model reads it and can correct itself.
        let failed = |cause| json!({"content": [text(cause)], "isError": true});
        Ok(Ok(Json::of(&outcome.unwrap_or_else(failed))))
    }
}

fn arguments<T: DeserializeOwned>(request: &Request) -> Result<T, String> {
    let given = request.params.get("arguments").map_or("{}", Json::text);
    serde_json::from_str(given).map_err(|error| format!("the arguments are not valid: {error}"))
}

fn text(text: String) -> Value {
    json!({"type": "text", "text": text})
}
