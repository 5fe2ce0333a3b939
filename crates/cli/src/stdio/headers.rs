//! Computes the headers in which a modern message must repeat parts of its body.

use std::cell::RefCell;
use std::collections::HashMap;

use greenroom_protocol::listing::Kind;
use greenroom_protocol::mirror::{self, Param};
use greenroom_protocol::{Json, Object, era, jsonrpc};

use super::route::{Headers, RequestError, Route};

/// Remembers which arguments each tool wants in headers, as far as the lists so far have shown.
#[derive(Default)]
pub struct McpHeaders(RefCell<HashMap<String, Vec<Param>>>);

impl McpHeaders {
    /// Returns the headers for a message.
    pub fn headers(&self, method: &str, params: &Object) -> Headers {
        let version = params.object(era::META).and_then(|meta| meta.string(era::VERSION));
        let subject = mirror::subject(method, params);
        let tools = self.0.borrow();
        let tool = subject.as_deref().filter(|_| method == "tools/call");
        let arguments = tool.and_then(|name| tools.get(name)).into_iter().flatten();
        let fixed = [
            (mirror::VERSION, version.or(Some(era::MODERN.into()))),
            (mirror::METHOD, Some(method.into())),
            (mirror::NAME, subject.clone()),
        ];
        (fixed.into_iter())
            .chain(arguments.map(|param| (param.header.as_str(), param.value(params))))
            .filter_map(|(name, value)| Some((name.into(), mirror::encode(&value?).into())))
            .collect()
    }

    /// Records the tools in the result of a `tools/list`.
    pub fn learn(&self, list: &Json) {
        let tools = list.at(&[Kind::Tools.field()]).and_then(|tools| tools.items());
        let entries = tools.iter().flatten().filter_map(|tool| {
            Some((tool.at(&["name"])?.decode()?, mirror::params(tool).unwrap_or_default()))
        });
        self.0.borrow_mut().extend(entries);
    }

    /// Lists the tools on behalf of the sender of `call`, for a client that has not listed them
    /// lately.
    pub async fn refresh(&self, route: &Route, call: &Object) -> Result<(), RequestError> {
        let method = Kind::Tools.method();
        let params = Object::default().with_some(era::META, call.get(era::META).cloned());
        let request = jsonrpc::request(&Json::of(&0), method, &params);
        let (list, _) = route.request(&self.headers(method, &params), request.into_bytes()).await?;
        self.learn(&list);
        Ok(())
    }
}
