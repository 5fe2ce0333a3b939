//! Holds a call to its group's `toolLimits`.

use bytestring::ByteString;
use greenroom_actors::Request;
use greenroom_storage::{Charge, ToolLimit};
use greenroom_util::clock;

use super::Trip;
use crate::builtin::wrapped_name;
use crate::error::McpError;
use crate::modern;

impl Trip {
    /// The name by which a request calls a tool, if it does. That of `call_tool` is the inner one.
    fn tool_name(&self, request: &Request) -> Option<ByteString> {
        let outer = request.params.string("name").filter(|_| request.method == "tools/call")?;
        Some(wrapped_name(self.route(), &request.params).unwrap_or(outer))
    }

    /// Those of the tool that the request will reach, as far as can be told without asking a server.
    pub fn expected_limits(&self, request: &Request) -> Vec<ToolLimit> {
        if self.visit.principal().policy.rules.tool_limits.is_empty()
            || modern::resumes_parked(&self.visit, &request.method, &request.params)
        {
            return Vec::new();
        }
        let tool = self.tool_name(request).and_then(|name| self.expected_tool(&name));
        tool.map(|(server, own)| self.limits_of(server, &own)).unwrap_or_default()
    }

    fn limits_of(&self, server: usize, tool: &str) -> Vec<ToolLimit> {
        let all = self.visit.principal().policy.rules.tool_limits.iter();
        let matching = all.filter(|(globs, _)| globs.matches(self.name(server), tool));
        matching.map(|(_, limit)| limit.clone()).collect()
    }

    /// Charges what the request's own charge left out, because its name came to mean another tool.
    pub(super) async fn settle_limits(&self, server: usize, tool: &str) -> Result<(), McpError> {
        let mut owed = self.limits_of(server, tool);
        owed.retain(|limit| !self.journey.borrow().tool_limits.contains(limit));
        if owed.is_empty() {
            return Ok(());
        }
        let account = &self.visit.principal().account;
        let bill = Charge { account, limits: &[], tools: &owed, is_request: false };
        Ok(self.visit.gateway.quota.counters.settle(bill, clock::now()).await?)
    }
}
