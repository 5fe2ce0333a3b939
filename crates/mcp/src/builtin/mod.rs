//! Defines the gateway's own tools. A route lists them beside those of its servers, whose tools get
//! other names where they clash. `dispatch` runs them.

pub mod search;
mod transfer;
pub mod wrapper;

use bytestring::ByteString;
use greenroom_config::Rules;
use greenroom_protocol::Json;
use greenroom_protocol::spec::ServerSpec;
use serde_json::json;

/// One of the gateway's own tools.
#[derive(Clone)]
pub enum Builtin {
    Transfer,
    Search,
    Call { read_only: bool },
}

impl Builtin {
    /// Returns the tools on `/mcp` for a group that may use these servers.
    pub fn offered<'a>(
        rules: &Rules,
        mut servers: impl Iterator<Item = &'a ServerSpec>,
    ) -> Vec<Self> {
        let transfers = !rules.read_only
            && rules.file_transfer
            && servers.any(|server| server.slot().is_some());
        let search = [Self::Search, Self::Call { read_only: rules.read_only }];
        let search = search.into_iter().filter(|_| rules.tool_search);
        search.chain(transfers.then_some(Self::Transfer)).collect()
    }

    /// Returns true for the two tools that stand in for all others under `toolSearch`.
    pub fn is_for_search(&self) -> bool {
        matches!(self, Self::Search | Self::Call { .. })
    }

    /// Returns the name under which the tool is listed.
    pub fn name(&self) -> ByteString {
        match self {
            Self::Transfer => ByteString::from_static("greenroom_transfer"),
            Self::Search => ByteString::from_static("search_tools"),
            Self::Call { .. } => ByteString::from_static(wrapper::NAME),
        }
    }

    /// Returns the tool's entry in a list.
    pub fn definition(&self) -> Json {
        let mut definition = match self {
            Self::Transfer => transfer::definition(),
            Self::Search => search::definition(),
            Self::Call { read_only } => wrapper::definition(*read_only),
        };
        definition["name"] = json!(self.name());
        Json::of(&definition)
    }
}
