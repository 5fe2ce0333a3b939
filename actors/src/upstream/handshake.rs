//! Opens a transport and finds out which era the server speaks.
//!
//! The modern probe goes first, unless the era is known. Legacy servers refuse it in every way there
//! is: by any error, by silence or by exiting. Some servers hold a process to the first era that they
//! see, so a change of mind after anything but a refusal takes a new process.

use std::sync::atomic::Ordering;
use std::time::Duration;

use awc::http::header::HeaderValue;
use greenroom_net::CallError;
use greenroom_protocol::era::{self, Era};
use greenroom_protocol::jsonrpc::{self, Outcome};
use greenroom_protocol::listing::Kind;
use greenroom_protocol::settings::{EraChoice, Isolation};
use greenroom_protocol::spec::{HttpFlavor, Transport};
use greenroom_protocol::{Json, Object};
use tokio::time::{sleep, timeout};

use super::child::Child;
use super::client::own_params;
use super::outgoing::Outgoing;
use super::{
    Connection, EndReason, InstancePlan, Link, McpClient, StartError, sse, stdio, streamable,
    tunnel,
};
use crate::{Attachment, ServerInfo};

/// The time after a server has read the probe at which it is sent a ping.
const PING_DELAY: Duration = Duration::from_millis(1500);
/// The time after that ping at which the server counts as silent.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(8);

enum Probe {
    Modern(ServerInfo),
    Refused,
    /// It went silent or exited, so this process is of no more use.
    Fatal,
}

/// Opens a transport and completes the handshake. With an attachment, it connects to the process
/// that has the server.
pub async fn connect(
    plan: &InstancePlan,
    via: Option<Attachment>,
) -> Result<(Link, McpClient), StartError> {
    let handshake = Handshake { plan, capabilities: declared_capabilities(plan) };
    let (link, server_info) = match via {
        Some(attachment) => tunnel::open(plan, attachment).await?,
        None => handshake.run().await?,
    };
    link.connection.established.store(true, Ordering::Relaxed);
    let client = McpClient::new(link.connection.clone(), server_info, handshake.capabilities);
    Ok((link, client))
}

impl McpClient {
    /// Returns why a server that got through the handshake did not get through its first list.
    pub fn start_error(&self) -> StartError {
        if self.connection.needs_login.load(Ordering::Relaxed) {
            return CallError::Unauthorized.into();
        }
        let cause = match self.connection.demux.end_reason() {
            Some(EndReason::Died(cause)) => cause.clone(),
            Some(EndReason::Moved) => return StartError::Moved,
            Some(EndReason::Expired) | None => "the server forgot its session at once".into(),
        };
        StartError::Failed { cause: CallError::Lost(cause), stderr: self.connection.stderr_tail() }
    }
}

fn declared_capabilities(plan: &InstancePlan) -> Json {
    let mut declared = Object::default()
        .with("elicitation", Json::literal(r#"{"form":{},"url":{}}"#))
        .with("sampling", Json::literal(r#"{"tools":{}}"#));
    // A server replaces its own folders with the client's roots, so they are never the default.
    if plan.spec.isolation == Isolation::Session {
        declared.set("roots", Json::literal(r#"{"listChanged":true}"#));
    }
    let session = plan.client_capabilities.as_ref().and_then(Json::object).unwrap_or_default();
    let more = session.iter().filter(|(name, _)| declared.get(name).is_none());
    let offered = declared.iter().chain(more).map(|(name, value)| (name.clone(), value.clone()));
    let Some(chosen) = &plan.spec.client_capabilities else {
        return offered.collect::<Object>().to_json();
    };
    let allowed =
        chosen.iter().filter(|(name, _)| *name != "roots" || declared.get(name).is_some());
    let described = allowed.map(|(name, value)| {
        let usual =
            declared.get(name).filter(|_| value.as_object().is_some_and(|value| value.is_empty()));
        (name.as_str().into(), usual.cloned().unwrap_or_else(|| Json::of(value)))
    });
    described.collect::<Object>().to_json()
}

struct Handshake<'a> {
    plan: &'a InstancePlan,
    capabilities: Json,
}

impl Handshake<'_> {
    async fn run(&self) -> Result<(Link, ServerInfo), StartError> {
        let Transport::Http(endpoint) = &self.plan.spec.transport else {
            return self.over(false).await;
        };
        let remembered = self.plan.remembered.as_ref().is_some_and(|server_info| server_info.sse);
        let first = endpoint.flavor.map_or(remembered, |flavor| flavor == HttpFlavor::Sse);
        match self.over(first).await {
            Err(error @ StartError::Failed { cause: CallError::Status(400 | 404 | 405), .. })
                if endpoint.flavor.is_none() =>
            {
                self.over(!first).await.map_err(|_| error)
            }
            result => result,
        }
    }

    async fn open(&self, sse: bool) -> Result<Link, StartError> {
        match &self.plan.spec.transport {
            Transport::Invalid(reason) => Err(StartError::Unrunnable(reason.clone())),
            Transport::Tunnel(_) => Err(CallError::Down("nothing is attached".into()).into()),
            Transport::Http(endpoint) if sse => Ok(sse::open(self.plan, endpoint).await?),
            Transport::Http(endpoint) => Ok(streamable::open(self.plan, endpoint)?),
            Transport::Stdio(command) => stdio::open(self.plan, command).await.map_err(|failure| {
                let verb = if failure.in_sandbox { "sandbox" } else { "run" };
                let cause = format!(
                    "cannot {verb} {:?}: {}",
                    command.shown_program(std::path::Path::is_file),
                    failure.cause
                );
                match failure.errno.map(rustix::io::Errno::from_raw_os_error) {
                    Some(errno) if SHORTAGES.contains(&errno) => CallError::Down(cause).into(),
                    _ if failure.in_sandbox => StartError::NoSandbox(cause),
                    _ => StartError::Unrunnable(cause),
                }
            }),
        }
    }

    async fn over(&self, sse: bool) -> Result<(Link, ServerInfo), StartError> {
        let mut link = self.open(sse).await?;
        match self.negotiate(&mut link, sse).await {
            Ok(server_info) => Ok((link, ServerInfo { sse, ..server_info })),
            Err(StartError::Failed { cause, .. }) => {
                Err(StartError::Failed { cause, stderr: link.connection.stderr_tail() })
            }
            Err(other) => Err(other),
        }
    }

    async fn reopen(&self, link: &mut Link, sse: bool) -> Result<(), StartError> {
        link.close().await;
        *link = self.open(sse).await?;
        Ok(())
    }

    async fn negotiate(&self, link: &mut Link, sse: bool) -> Result<ServerInfo, StartError> {
        let choice = self.plan.spec.protocol;
        let was_legacy =
            self.plan.remembered.as_ref().is_some_and(|server_info| server_info.era == Era::Legacy);
        let mut may_be_modern = choice == EraChoice::Auto;
        if choice == EraChoice::Modern || (may_be_modern && !was_legacy) {
            match self.probe(&link.connection, may_be_modern).await? {
                Probe::Modern(server_info) => return Ok(server_info),
                Probe::Refused | Probe::Fatal if !may_be_modern => {
                    return Err(CallError::InvalidResponse(
                        "it does not speak the modern protocol",
                    )
                    .into());
                }
                Probe::Refused => may_be_modern = false,
                Probe::Fatal => self.reopen(link, sse).await?,
            }
        }
        let refusal = match self.initialize(&link.connection).await {
            Ok(Ok(server_info)) => return Ok(server_info),
            Ok(Err(error)) => CallError::Down(format!(
                "initialize was refused: {}",
                jsonrpc::error_message(&error)
            )),
            Err(error) if is_refusal(&error) => error,
            Err(error) => return Err(error.into()),
        };
        if may_be_modern {
            self.reopen(link, sse).await?;
            if let Probe::Modern(server_info) = self.probe(&link.connection, false).await? {
                return Ok(server_info);
            }
        }
        // Some servers have no handshake at all.
        match self
            .request(&link.connection, Era::Legacy, Kind::Tools.method(), Object::default())
            .await
        {
            Ok(Ok(_)) => Ok(parse_server_info(Era::Legacy, era::LATEST_LEGACY, &Object::default())),
            _ => Err(refusal.into()),
        }
    }

    async fn request(
        &self,
        connection: &Connection,
        era: Era,
        method: &str,
        params: Object,
    ) -> Result<Outcome, CallError> {
        let call = Outgoing::internal(era, method, self.plan.spec.sizes.result);
        let result = connection.exchange(&call, &own_params(era, &self.capabilities, params)).await;
        match (result, connection.demux.end_reason()) {
            (Err(CallError::NotRun), Some(EndReason::Died(cause))) => {
                Err(CallError::Lost(cause.clone()))
            }
            (result, _) => result,
        }
    }

    async fn probe(
        &self,
        connection: &Connection,
        may_be_silent: bool,
    ) -> Result<Probe, StartError> {
        let discover =
            || self.request(connection, Era::Modern, "server/discover", Object::default());
        let is_pipe = connection.streamable().is_none();
        let mut answer = tokio::select! {
            answer = discover() => answer,
            () = self.silence(connection), if is_pipe && may_be_silent => return Ok(Probe::Fatal),
        };
        // The spec has a client try again with a version that the refusal lists.
        if matches!(&answer, Ok(Err(error)) if lists_modern(error.at(&["data", "supported"]))) {
            answer = discover().await;
        }
        match answer {
            Ok(Ok(result)) if lists_modern(result.at(&["supportedVersions"])) => Ok(Probe::Modern(
                parse_server_info(Era::Modern, era::MODERN, &result.object().unwrap_or_default()),
            )),
            Ok(_) => Ok(Probe::Refused),
            Err(CallError::Lost(_)) if is_pipe && may_be_silent => Ok(Probe::Fatal),
            Err(error) if is_refusal(&error) => Ok(Probe::Refused),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns once the server has shown that it will not answer the probe.
    async fn silence(&self, connection: &Connection) {
        // A process that has not read its input is still starting, however long that takes.
        loop {
            sleep(Duration::from_millis(50)).await;
            if !connection.child().is_some_and(Child::has_unread_input) {
                break;
            }
        }
        sleep(PING_DELAY).await;
        // A slow server answers both in order. One that answers only this has dropped the probe.
        let time_limit = SILENCE_TIMEOUT.min(self.plan.spec.timeouts.start / 3);
        let _ =
            timeout(time_limit, self.request(connection, Era::Legacy, "ping", Object::default()))
                .await;
        sleep(Duration::from_millis(250)).await;
    }

    async fn initialize(
        &self,
        connection: &Connection,
    ) -> Result<Result<ServerInfo, Json>, CallError> {
        let params = Object::default()
            .with("protocolVersion", Json::of(era::LATEST_LEGACY))
            .with("capabilities", self.capabilities.clone())
            .with("clientInfo", era::own_info());
        let result = match self.request(connection, Era::Legacy, "initialize", params).await? {
            Ok(result) => result.object().unwrap_or_default(),
            Err(error) => return Ok(Err(error)),
        };
        let version = result.string("protocolVersion");
        let version = version.as_deref().unwrap_or(era::LATEST_LEGACY);
        if let (Some(remote), Ok(version)) =
            (connection.streamable(), HeaderValue::from_str(version))
        {
            remote.always_send(super::remote::VERSION, version);
        }
        connection.notify("notifications/initialized", &Object::default()).await;
        Ok(Ok(parse_server_info(Era::Legacy, version, &result)))
    }
}

/// Failures to spawn that say nothing about the command.
const SHORTAGES: [rustix::io::Errno; 5] = {
    use rustix::io::Errno;
    [Errno::AGAIN, Errno::NOMEM, Errno::MFILE, Errno::NFILE, Errno::TXTBSY]
};

/// Returns whether the server turned down this request, rather than us or everything. A 401, a 429,
/// a 5xx or a network failure says nothing about its era.
fn is_refusal(error: &CallError) -> bool {
    match error {
        CallError::Status(status) => (400..500).contains(status) && !matches!(status, 401 | 429),
        other => matches!(other, CallError::InvalidResponse(_)),
    }
}

fn lists_modern(versions: Option<Json>) -> bool {
    versions
        .and_then(|all| all.decode::<Vec<String>>())
        .is_some_and(|all| all.iter().any(|each| each == era::MODERN))
}

fn parse_server_info(era: Era, version: &str, result: &Object) -> ServerInfo {
    let info = result.object(era::META).and_then(|meta| meta.get(era::SERVER_INFO).cloned());
    ServerInfo {
        era,
        version: version.to_owned(),
        sse: false,
        info: info.or(result.get("serverInfo").cloned()).filter(Json::is_object),
        capabilities: result
            .get("capabilities")
            .filter(|all| all.is_object())
            .cloned()
            .unwrap_or(Json::EMPTY),
        instructions: result.string("instructions").map(String::from),
    }
}
