//! Asks the gateway that may be running beside `doctor` what it holds, and compares its
//! circumstances with this shell's.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use greenroom_api::{NodeStatus, ServerList, ServerReport};
use greenroom_config::Config;
use greenroom_protocol::spec::{ServerSpec, Transport};

use super::finding::{Finding, Verdict};
use crate::api::{Api, decode};
use crate::failure::Failure;

/// What is known of the gateway that runs with this config.
pub enum LocalGateway {
    Absent,
    /// The gateway may be running, but gave no reports.
    Unavailable(Failure),
    Running(Box<NodeStatus>, Vec<ServerReport>),
}

impl LocalGateway {
    /// Asks the gateway for its status and its servers.
    pub async fn query(api: &Api) -> Self {
        let reports = async {
            let gateway = decode(&api.get("status").await?)?;
            let ServerList { servers } = decode(&api.get("servers").await?)?;
            Ok::<_, Failure>(Self::Running(gateway, servers))
        };
        reports.await.unwrap_or_else(|why| {
            if why.not_running { Self::Absent } else { Self::Unavailable(why) }
        })
    }

    /// Returns why a second copy of this server must not be started, if there is a reason.
    pub fn skip_reason(&self, spec: &ServerSpec) -> Option<&'static str> {
        let command = match &spec.transport {
            Transport::Tunnel(_) => return Some("`greenroom attach` brings it"),
            Transport::Http(_) if spec.oauth.is_some() => {
                return Some("it has `oauth`, and only the gateway holds its tokens");
            }
            Transport::Http(_) | Transport::Stdio(_) if spec.personal => {
                return Some("it runs only for a user, with that user's own values");
            }
            Transport::Stdio(command) => command,
            Transport::Http(_) | Transport::Invalid(_) => return None,
        };
        let program = Path::new(&command.program);
        let is_name = |arg: &String| arg == "--name" || arg.starts_with("--name=");
        // Ending a trial removes the container by its name, so even an unseen gateway's is at stake.
        if (program.ends_with("docker") || program.ends_with("podman"))
            && command.args.iter().any(is_name)
        {
            return Some("its container has a fixed `--name`, which a gateway may be using");
        }
        (spec.stop_first && !matches!(self, Self::Absent))
            .then_some("it has `restartMode: stop-first`, and a gateway may be running it")
    }

    /// Returns what the gateway knows of a server that is not tried, or None if the server is
    /// tried.
    pub fn skipped_finding(&self, spec: &ServerSpec) -> Option<Finding> {
        let skip_reason = self.skip_reason(spec)?;
        let transport = match spec.transport {
            Transport::Tunnel(_) => "tunnel",
            Transport::Http(_) => "http",
            _ => "stdio",
        };
        let mut finding = Finding {
            name: spec.name.clone(),
            transport: Some(transport.into()),
            warnings: vec![format!("not started, because {skip_reason}")],
            ..Finding::default()
        };
        if let Some(server) = self.server(spec) {
            finding.warnings[0] += &format!("; in the gateway its state is {}", server.state);
            finding.result = if server.is_down() { Verdict::Failed } else { Verdict::Skipped };
            finding.protocol_version.clone_from(&server.protocol_version);
            finding.tools = (server.state == "ready").then_some(server.tools);
            (finding.error, finding.advice) = (server.last_error.clone(), server.advice.clone());
        }
        Some(finding)
    }

    /// Returns a warning if the trial and the gateway disagree about a server.
    pub fn disagreement(&self, spec: &ServerSpec, result: Verdict) -> Option<String> {
        let server = self.server(spec)?;
        match result {
            Verdict::Ok if server.is_down() => Some(format!(
                "it starts here, but in the gateway its state is {}; if you have fixed it, run \
                 `greenroom restart {}`",
                server.state,
                shlex::try_quote(&server.name).unwrap_or_default(),
            )),
            Verdict::Failed if server.state == "ready" => Some(
                "it works in the gateway, so either this shell lacks something that the service \
                 has, or two copies cannot run at once (then set `restartMode: stop-first`)"
                    .into(),
            ),
            _ => None,
        }
    }

    /// Returns the reasons why a result here may not hold for the gateway.
    pub fn differences(&self, config: &Config) -> Vec<String> {
        let mut found = Vec::new();
        let uid = match self {
            Self::Running(gateway, _) => Some(gateway.uid),
            _ => config.data_dir.metadata().ok().map(|folder| folder.uid()),
        };
        let own = rustix::process::geteuid().as_raw();
        if let Some(uid) = uid.filter(|uid| *uid != own) {
            found.push(format!(
                "doctor runs as user {own} and the gateway as user {uid}, who may not reach the \
                 same files; try `sudo -u '#{uid}' greenroom doctor`"
            ));
        }
        match self {
            Self::Absent => {}
            Self::Unavailable(failure) => {
                found.push(format!("cannot compare this shell with the service: {failure}"));
            }
            Self::Running(gateway, _) => {
                found.extend(gateway.env.iter().filter_map(|(name, there)| {
                    let [here, there] = [env::var(name).ok(), there.clone()]
                        .map(|value| value.unwrap_or("(unset)".into()));
                    let both = format!("\n  here:    {here}\n  gateway: {there}");
                    (here != there).then(|| format!("{name} is not the gateway's{both}"))
                }));
                let path = gateway.config_path.as_deref().map(Path::new);
                if path != config.path.as_deref() {
                    let path = path.unwrap_or(Path::new("built in"));
                    found.push(format!("the gateway has another config: {}", path.display()));
                }
            }
        }
        found
    }

    fn server(&self, spec: &ServerSpec) -> Option<&ServerReport> {
        let Self::Running(_, servers) = self else { return None };
        servers.iter().find(|server| server.name == spec.name)
    }
}
