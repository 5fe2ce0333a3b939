//! Turns a server's events into the notifications that a client has asked for.

use bytestring::ByteString;
use greenroom_actors::{Event, Logs, Request};
use greenroom_protocol::log_level::LogLevel;
use greenroom_protocol::{Json, Object, era, jsonrpc};

/// The progress token and the log level of a request, which decide what its client is told.
pub struct NotificationFilter {
    progress_token: Option<Json>,
    pub logs: Logs,
}

impl NotificationFilter {
    /// Takes a client's request apart, into what goes to a server and the filter. Nothing of its
    /// era goes on, and nothing that it chose as a routing key.
    pub fn split(
        method: ByteString,
        mut params: Object,
        mut meta: Object,
        logs: Logs,
    ) -> (Request, Self) {
        params.take(era::META);
        let progress_token = meta.take(era::PROGRESS_TOKEN).filter(Json::is_identifier);
        for key in [
            era::VERSION,
            era::CLIENT_CAPABILITIES,
            era::CLIENT_INFO,
            era::LOG_LEVEL,
            era::SUBSCRIPTION_ID,
        ] {
            meta.take(key);
        }
        let request = Request { method, params, meta, wants_progress: progress_token.is_some() };
        (request, Self { progress_token, logs })
    }

    /// Makes the filter for events that belong to no request.
    pub fn for_logs(logs: Logs) -> Self {
        Self { progress_token: None, logs }
    }

    /// Returns the notification for an event, if the client wants it. An input request never
    /// becomes one.
    pub fn notification(&self, event: Event) -> Option<Json> {
        match event {
            Event::Progress(params) => {
                let params = params.with(era::PROGRESS_TOKEN, self.progress_token.clone()?);
                Some(jsonrpc::notification("notifications/progress", &params))
            }
            Event::Log(params) => {
                let level = params.get("level").and_then(Json::decode::<LogLevel>);
                let wanted = match self.logs {
                    Logs::None => false,
                    Logs::Default => true,
                    Logs::From(min_level) => level.is_none_or(|level| level >= min_level),
                };
                wanted.then(|| jsonrpc::notification("notifications/message", &params))
            }
            Event::Notification { method, params } => Some(jsonrpc::notification(&method, &params)),
            Event::InputRequest(_) => None,
        }
    }
}
