//! Decides what a server sees of each folder that holds a protected file.
//!
//! A mount over a file is lost when an editor replaces that file. So a server normally gets a
//! [mirror](crate::mirror) of the folder, in which a hidden file never appears, but whose existing entries
//! cannot be removed or renamed. A server whose entry shows that it must do so *shares* the real folder.
//! The launcher then mounts over each new version of the file as soon as it is told of it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use greenroom_protocol::sandbox::{Protected, Protection};

use crate::targets::{Kind, Targets};
use crate::{Program, Sandbox};

/// The endings of data files, beside which a server creates a journal or the next version.
const DATA_FILES: [&str; 9] =
    [".db", ".sqlite", ".sqlite3", ".duckdb", ".jsonl", ".ndjson", ".log", ".lock", "memory.json"];

/// Returns the folders in which this server is meant to create files.
pub fn working_folders(sandbox: &Sandbox, program: &Program) -> BTreeSet<PathBuf> {
    let folders: Vec<PathBuf> = match &sandbox.policy.paths {
        Some(paths) => paths.write.clone(),
        None => {
            let values = sandbox.mentions.iter().map(|it| it.rsplit('=').next().unwrap_or(it));
            values.filter_map(|value| folder_for(value, &program.cwd)).collect()
        }
    };
    folders.iter().filter_map(|folder| folder.canonicalize().ok()).collect()
}

/// Returns the folder that this argument names, or that of the data file which it names.
fn folder_for(argument: &str, cwd: &Path) -> Option<PathBuf> {
    let path = cwd.join(argument);
    if !argument.is_empty() && path.is_dir() {
        return Some(path);
    }
    let is_data_file = DATA_FILES.iter().any(|ending| argument.ends_with(ending));
    path.parent().filter(|_| is_data_file).map(Into::into)
}

/// Returns the server's working folders and its temporary folder, as far as it has the right to
/// write there.
pub fn wanted_folders(sandbox: &Sandbox, program: &Program) -> BTreeSet<PathBuf> {
    let mut wanted = working_folders(sandbox, program);
    wanted.extend(program.folder("TMPDIR").unwrap_or(Path::new("/tmp")).canonicalize());
    wanted.retain(|folder| is_writable(folder));
    wanted
}

/// Returns the folder that holds this server's staging folders. A narrowed server has none, since it may
/// create nothing outside its `write` paths. Nor has one that root runs on another user's data directory.
pub fn staging_parent(sandbox: &Sandbox) -> Option<PathBuf> {
    sandbox.data_dir.canonicalize().ok().filter(|it| sandbox.policy.paths.is_none() && is_ours(it))
}

/// Returns whether this user owns the file.
pub fn is_ours(path: &Path) -> bool {
    rustix::fs::stat(path).is_ok_and(|it| it.st_uid == rustix::process::geteuid().as_raw())
}

/// Returns the folders with protected files that a server shares, where the others are mirrored.
pub fn shared_folders(wanted: &BTreeSet<PathBuf>, targets: &Targets) -> BTreeSet<PathBuf> {
    let mut shared = targets.folders();
    // A mount on the root folder has no effect.
    shared
        .retain(|it| it.parent().is_none() || (wanted.contains(it) && !lacks_secret(targets, it)));
    shared
}

/// Returns whether a file that the gateway reads is missing from this folder. Nothing can be
/// mounted over a missing file, so a server that shares the folder could create it.
pub fn lacks_secret(targets: &Targets, folder: &Path) -> bool {
    let mut files = targets.directly_in(folder);
    files.any(|(_, it)| it.kind == Kind::Missing && it.protection != Protection::Output)
}

/// Returns the machine's paths through which this server could leave its sandbox, and which it does
/// not need.
pub fn escape_routes(sandbox: &Sandbox, program: &Program) -> Vec<Protected> {
    let mut sockets = service_manager_sockets();
    if let Some(paths) = sandbox.policy.paths.as_ref().filter(|_| !sandbox.runs_container) {
        let is_listed = |socket: &PathBuf| {
            let mut listed =
                paths.read.iter().chain(&paths.write).filter_map(|it| it.canonicalize().ok());
            listed.any(|path| socket.starts_with(path))
        };
        sockets.extend(engine_sockets(program).into_iter().filter(|it| !is_listed(it)));
    }
    let hidden = |path| Protected { path, protection: Protection::Output };
    let mut protected = Vec::from_iter(sockets.into_iter().map(hidden));
    // A write to `cgroup.kill` would end the gateway.
    let cgroups = Some(PathBuf::from("/sys/fs/cgroup")).filter(|it| it.is_dir());
    protected.extend(cgroups.map(|path| Protected { path, protection: Protection::ReadOnly }));
    protected
}

/// Returns the sockets through which this user's systemd would run a command outside the sandbox.
pub fn service_manager_sockets() -> Vec<PathBuf> {
    let runtime = runtime_folder();
    let mut sockets = vec![runtime.join("bus"), runtime.join("systemd/private")];
    if rustix::process::geteuid().is_root() {
        sockets.extend(["/run/dbus/system_bus_socket", "/run/systemd/private"].map(PathBuf::from));
    }
    usable(sockets)
}

/// Returns the sockets of Docker and Podman that this user can connect to.
pub fn engine_sockets(program: &Program) -> Vec<PathBuf> {
    let runtime = runtime_folder();
    let mut sockets =
        Vec::from(["/var/run/docker.sock", "/run/podman/podman.sock"].map(PathBuf::from));
    sockets.extend([runtime.join("docker.sock"), runtime.join("podman/podman.sock")]);
    sockets.extend(program.folder("HOME").map(|home| home.join(".docker/desktop/docker.sock")));
    let host = program.variable("DOCKER_HOST").and_then(|it| it.to_str()?.strip_prefix("unix://"));
    sockets.extend(host.map(PathBuf::from));
    usable(sockets)
}

fn runtime_folder() -> PathBuf {
    format!("/run/user/{}", rustix::process::geteuid().as_raw()).into()
}

fn usable(sockets: Vec<PathBuf>) -> Vec<PathBuf> {
    let found = sockets.iter().filter_map(|it| it.canonicalize().ok());
    BTreeSet::from_iter(found.filter(|it| is_writable(it))).into_iter().collect()
}

/// Returns whether the file's permissions let this user write to it.
pub fn is_writable(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_needed_when_an_argument_names_it_or_a_data_file_in_it() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("server.js"), "").unwrap();
        let needs =
            |argument| folder_for(argument, dir.path()).and_then(|it| it.canonicalize().ok());
        for argument in [".", dir.path().to_str().unwrap(), "./memory.json", "notes.db"] {
            assert_eq!(needs(argument), dir.path().canonicalize().ok(), "{argument}");
        }
        for argument in ["", "-y", "./server.js", "@scope/package@1.2", "example.com", "stdio"] {
            assert_eq!(needs(argument), None, "{argument}");
        }
    }
}
