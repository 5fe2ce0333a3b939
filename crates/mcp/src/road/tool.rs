//! Calls a tool whose server is known. Every call of a server's tool comes through here, by whichever
//! entrance and under whichever name.

use bytestring::ByteString;
use greenroom_actors::{Entry, Request};
use greenroom_protocol::era::Era;
use greenroom_protocol::jsonrpc::Outcome;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object, schema};

use super::named::unknown;
use super::{Answer, Trip};
use crate::call::Inbox;
use crate::error::McpError;

impl Trip {
    /// `own` is the server's name for the tool.
    pub(super) async fn call_tool(
        &self,
        position: usize,
        own: &ByteString,
        mut request: Request,
        inbox: &Inbox,
    ) -> Answer {
        let (route, server) = (self.route(), &self.route().servers[position]);
        if route.judges_definitions(server) && !Box::pin(self.still_shows(position, own)).await? {
            return Err(unknown(Kind::Tools, &request.params.string("name").unwrap_or_default()));
        }
        if self.era == Era::Modern {
            self.check_mirrors(position, own, &request.params)?;
        }
        if !self.visit.principal().policy.rules.tool_limits.is_empty() {
            Box::pin(self.settle_limits(position, own)).await?;
        }
        request.params.set("name", Json::of(own));
        if self.hooks(position, own).next().is_some() {
            return Box::pin(self.call_hooked(position, own, request, inbox)).await;
        }
        server.spec.curation.fix_arguments(own, &mut request.params);
        let outcome = self.forward(position, &request, inbox).await?;
        Ok(self.fit_to_era(position, own, outcome))
    }

    /// A session may know the tool from an earlier catalog than the server's. And the catalog of a
    /// server that is not running is only what it had, so the tool is judged again after the start.
    async fn still_shows(&self, server: usize, own: &ByteString) -> Result<bool, McpError> {
        let route = self.route();
        let shows =
            || self.tool(server, own).is_some_and(|it| route.shows(&route.servers[server], &it));
        Ok(shows() && self.wake(server).await.map(|_lease| shows())?)
    }

    pub(super) fn fit_to_era(&self, server: usize, own: &ByteString, outcome: Outcome) -> Outcome {
        if self.era == Era::Modern {
            return outcome;
        }
        let definition = || self.tool(server, own)?.definition.object();
        outcome.map(|result| schema::fit_legacy_result(result, definition))
    }

    pub(super) fn tool(&self, server: usize, own: &ByteString) -> Option<Entry> {
        let catalog = self.route().servers[server].backend.catalog(&self.caller)?;
        let tools = catalog.entries(Kind::Tools);
        Some(tools[tools.binary_search_by(|tool| tool.key.cmp(own)).ok()?].clone())
    }

    /// A modern client repeats in headers the arguments that its tool marks, and they must agree.
    fn check_mirrors(&self, server: usize, tool: &str, params: &Object) -> Result<(), McpError> {
        let Some(catalog) = self.route().servers[server].backend.catalog(&self.caller) else {
            return Ok(());
        };
        for param in catalog.mirrored(tool) {
            let header =
                self.caller.headers.iter().find(|(name, _)| *name == param.header.as_str());
            // The schema of `call_tool` marks none, so its caller has sent none.
            if header.is_none() && self.journey.borrow().wrapped {
                continue;
            }
            let text = header.map(|(_, value)| value.to_str()).transpose();
            if !text.is_ok_and(|text| param.agrees(params, text)) {
                return Err(McpError::HeaderMismatch(param.header.clone()));
            }
        }
        Ok(())
    }
}
