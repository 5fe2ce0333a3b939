//! Tracks the containers of servers that run by `docker run` or `podman run`. Killing the client
//! leaves the container running, so each gets a name, which is on disk before it starts, and is
//! removed by that name.

use std::collections::BTreeMap;
use std::path::Path;

use greenroom_protocol::spec::Command;
use greenroom_sandbox::Program;
use greenroom_storage::Table;
use serde::{Deserialize, Serialize};

use super::inherited;

/// The variables that say which engine is meant. The others may be secrets.
const ENGINE_VARIABLES: [&str; 9] = [
    "PATH",
    "HOME",
    "XDG_RUNTIME_DIR",
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "DOCKER_CERT_PATH",
    "DOCKER_TLS_VERIFY",
    "CONTAINER_HOST",
];

/// The stored record from which a container can be removed.
#[derive(Serialize, Deserialize)]
pub struct Container {
    engine: String,
    /// The arguments before `run`, such as `--context`.
    options: Vec<String>,
    env: BTreeMap<String, String>,
    name: String,
    /// True if the engine's client ran in a sandbox. Its removal then does too, since a server may
    /// have been able to change that program.
    #[serde(default)]
    pub is_sandboxed: bool,
}

fn run_position(command: &Command) -> Option<usize> {
    let program = Path::new(&command.program).file_name()?;
    let position = command.args.iter().position(|arg| arg == "run")?;
    let composed = command.args[..position].iter().any(|arg| arg == "compose" || arg == "mcp");
    ((program == "docker" || program == "podman") && !composed).then_some(position)
}

/// Returns the `--name` among the options of `run`. One after the image is the server's own
/// argument.
fn fixed_name(command: &Command) -> Option<&str> {
    const SWITCHES: [&str; 9] = [
        "--rm",
        "--init",
        "--interactive",
        "--tty",
        "--read-only",
        "--privileged",
        "--quiet",
        "--replace",
        "--publish-all",
    ];
    let mut args = command.args[run_position(command)? + 1..].iter().map(String::as_str).peekable();
    while let Some(option) = args.next().filter(|arg| arg.starts_with('-')) {
        if let Some(name) = option.strip_prefix("--name=") {
            return Some(name);
        }
        let takes_value = match option.strip_prefix("--") {
            Some(_) => !option.contains('=') && !SWITCHES.contains(&option),
            None => option[1..].trim_start_matches(['i', 't', 'q', 'P']).len() == 1,
        };
        let value = args.next_if(|next| takes_value && !next.starts_with('-'));
        if option == "--name" {
            return value;
        }
    }
    None
}

/// Returns true if the command is `docker run` or `podman run`.
pub fn runs_container(command: &Command) -> bool {
    run_position(command).is_some()
}

/// Returns true if the command names its container. Two containers cannot have one name, so such a
/// server cannot overlap with its replacement.
pub fn has_fixed_name(command: &Command) -> bool {
    fixed_name(command).is_some()
}

impl Container {
    /// Returns the container that this command will run, if any, and the arguments to run it with.
    pub fn prepare(command: &Command, owner: &str) -> (Option<Self>, Vec<String>) {
        let mut args = command.args.clone();
        let Some(run) = run_position(command) else { return (None, args) };
        let name = fixed_name(command).map(str::to_owned).unwrap_or_else(|| {
            let name = format!("greenroom-{owner}-{:08x}", fastrand::u32(..));
            args.splice(run + 1..run + 1, ["--name".to_owned(), name.clone()]);
            name
        });
        let mut env: BTreeMap<String, String> = inherited(command.inherit_env)
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .chain(command.env.clone())
            .collect();
        env.retain(|variable, _| ENGINE_VARIABLES.contains(&variable.as_str()));
        let options = command.args[..run].to_vec();
        let (engine, is_sandboxed) = (command.program.clone(), command.sandbox.is_some());
        (Some(Self { engine, options, env, name, is_sandboxed }), args)
    }

    /// Stores the container, so that the next start can remove it after a crash.
    pub async fn record(&self, table: &Table) {
        let stored = async {
            table.put(&self.name, self)?;
            let table = table.clone();
            tokio::task::spawn_blocking(move || table.flush())
                .await
                .map_err(std::io::Error::from)?
        };
        if let Err(error) = stored.await {
            tracing::warn!(container = self.name, "a crash would leave it running: {error}");
        }
    }

    /// Removes the container's record.
    pub fn forget(&self, table: &Table) {
        // If the record stays, the next start removes a container that is already gone.
        let _ = table.remove(&self.name);
    }

    /// Returns the command that removes the container. It reaches the engine that `run` did,
    /// whatever the gateway's own environment says now.
    pub fn removal(&self) -> Program {
        let usual =
            inherited(false).filter(|(name, _)| !ENGINE_VARIABLES.iter().any(|it| name == it));
        let own = self.env.iter().map(|(name, value)| (name.into(), value.into()));
        Program {
            name: self.engine.clone(),
            args: [&self.options[..], &["rm".into(), "-f".into(), self.name.clone()]].concat(),
            env: usual.chain(own).collect(),
            cwd: "/".into(),
        }
    }

    /// Forgets a container that was removed, or warns of one that was not.
    pub fn note_removal(&self, is_gone: bool, table: &Table) {
        if is_gone {
            self.forget(table);
        } else {
            tracing::warn!(container = self.name, "could not be removed");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_before_the_image_is_the_containers() {
        for (args, name) in [
            ("run -i --rm --name db image", Some("db")),
            ("--context x run -it -e TOKEN -v a:b --name=db image", Some("db")),
            ("run --rm -ie TOKEN --network host --name db image", Some("db")),
            ("run -i --rm image --name db", None),
            ("compose run --name db service", None),
        ] {
            let command = Command::new("/usr/bin/docker", args.split(' '));
            assert_eq!(fixed_name(&command), name, "{args}");
        }
    }
}
