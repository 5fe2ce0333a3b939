//! The gateway's own tools. A route lists its own beside those of its servers, whose tools get other
//! names where they clash. They are looked for only once a name has not been found among those.

mod search;
mod transfer;
mod wrapper;

use bytestring::ByteString;
use greenroom_actors::Request;
use greenroom_config::Rules;
use greenroom_protocol::Json;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::wrapper::wrapped_name;
use super::call::Inbox;
use super::road::{Answer, Trip, failure};
use super::route::Server;

#[derive(Clone)]
pub enum Builtin {
    Transfer,
    Search,
    Call { read_only: bool },
}

impl Builtin {
    /// Those on `/mcp` for a group that may use these servers.
    pub fn offered<'a>(rules: &Rules, mut servers: impl Iterator<Item = &'a Server>) -> Vec<Self> {
        let transfers = !rules.read_only
            && rules.file_transfer
            && servers.any(|server| server.spec.slot().is_some());
        let search = [Self::Search, Self::Call { read_only: rules.read_only }];
        let search = search.into_iter().filter(|_| rules.tool_search);
        search.chain(transfers.then_some(Self::Transfer)).collect()
    }

    /// Whether it is one of the two that stand in for all other tools.
    pub fn is_for_search(&self) -> bool {
        matches!(self, Self::Search | Self::Call { .. })
    }

    pub fn name(&self) -> ByteString {
        match self {
            Self::Transfer => ByteString::from_static("greenroom_transfer"),
            Self::Search => ByteString::from_static("search_tools"),
            Self::Call { .. } => ByteString::from_static(wrapper::NAME),
        }
    }

    pub fn definition(&self) -> Json {
        let mut definition = match self {
            Self::Transfer => transfer::definition(),
            Self::Search => search::definition(),
            Self::Call { read_only } => wrapper::definition(*read_only),
        };
        definition["name"] = json!(self.name());
        Json::of(&definition)
    }

    /// The request has been charged. Dropping the future cancels the call.
    pub async fn call(&self, trip: &Trip, request: Request, inbox: &Inbox) -> Answer {
        trip.journey.borrow_mut().subject = Some((self.name(), true));
        let outcome = match self {
            Self::Transfer => transfer::call(trip, &request, inbox).await.map(|it| Json::of(&it)),
            Self::Search => search::call(trip, &request).await,
            Self::Call { .. } => return wrapper::call(trip, request, inbox).await,
        };
        Ok(Ok(outcome.unwrap_or_else(|cause| failure(&cause))))
    }
}

fn arguments<T: DeserializeOwned>(request: &Request) -> Result<T, String> {
    let given = request.params.get("arguments").map_or("{}", Json::text);
    serde_json::from_str(given).map_err(|error| format!("the arguments are not valid: {error}"))
}

fn text(text: String) -> Value {
    json!({"type": "text", "text": text})
}
