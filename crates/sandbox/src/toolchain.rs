//! Knows which files npx, uvx and other programs need in order to run at all.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::targets::Targets;
use crate::{Program, Sandbox};

/// The system's files, which a narrowed server may read.
const SYSTEM: [&str; 16] = [
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/usr",
    "/etc",
    "/opt",
    "/nix",
    "/snap",
    "/proc",
    "/sys",
    "/etc/resolv.conf",
    "/run/systemd/resolve",
    "/run/systemd/userdb",
    "/run/nscd",
];

/// The devices that a narrowed server may use.
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// The variables that name certificates to trust.
const CERTIFICATES: [&str; 5] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
];

/// The folders under `HOME` that npx and uvx create on their first run.
const CACHES: [&str; 5] = [".npm", ".cache", ".config", ".local/share/uv", ".local/state"];

/// Gives what a narrowed server may read beside its `read` paths.
pub fn readable(program: &Program) -> Vec<PathBuf> {
    let mut paths = Vec::from(SYSTEM.map(PathBuf::from));
    paths.extend(CERTIFICATES.iter().filter_map(|name| Some(program.folder(name)?.into())));
    let search_path = std::env::split_paths(program.variable("PATH").unwrap_or_default());
    let search_path: Vec<PathBuf> = search_path.filter(|it| it.is_absolute()).collect();
    // A script's interpreter may be installed elsewhere than the script.
    for name in [program.name.as_str(), "node", "python3"] {
        let mut candidates =
            search_path.iter().map(|folder| folder.join(name)).chain([name.into()]);
        let Some(found) = candidates.find(|it| it.is_absolute() && it.is_file()) else { continue };
        paths.extend(found.canonicalize().iter().chain([&found]).map(|it| installation(it).into()));
    }
    paths.extend(search_path);
    paths
}

/// Gives the folder that a program was installed to, as by nvm, pyenv or pipx, or else the program.
/// A home folder, `~/.local` and `~/.cargo` also have a `bin`, but hold much more than programs.
fn installation(program: &Path) -> &Path {
    let folder = program.parent().filter(|it| it.ends_with("bin") || it.ends_with("shims"));
    let is_installation = |prefix: &&Path| {
        prefix.parent().is_some()
            && !prefix.ends_with(".local")
            && !prefix.join(".cache").exists()
            && ["lib", "versions", "installs"].iter().any(|it| prefix.join(it).is_dir())
    };
    folder.and_then(Path::parent).filter(is_installation).unwrap_or(program)
}

/// Gives what a narrowed server may change beside its `write` paths.
pub fn writable(sandbox: &Sandbox) -> Vec<PathBuf> {
    DEVICES.map(PathBuf::from).into_iter().chain([sandbox.own_home.clone()]).collect()
}

/// Creates the folders for caches that the server could not create itself.
pub fn create_caches(sandbox: &Sandbox, program: &Program) -> io::Result<()> {
    let create = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
    if sandbox.policy.paths.is_some() {
        return create(&sandbox.own_temp()).map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", sandbox.own_home.display()))
        });
    }
    let Some(home) = program.folder("HOME").and_then(|it| it.canonicalize().ok()) else {
        return Ok(());
    };
    let targets = Targets::resolve(Path::new("/"), &sandbox.protected);
    let takes_no_new_entries = match sandbox.support.namespace {
        true => targets.folders().contains(&home),
        false => targets.beneath(&home).next().is_some(),
    };
    if takes_no_new_entries {
        // A home folder that is read-only for the gateway is so for its servers too.
        CACHES.iter().for_each(|cache| drop(create(&home.join(cache))));
    }
    Ok(())
}
