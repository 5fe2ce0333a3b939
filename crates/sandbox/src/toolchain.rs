//! Knows which files npx, uvx and other programs need in order to run at all.

use std::fs::{self, DirBuilder, DirEntry, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::process::geteuid;

use crate::targets::Targets;
use crate::{Program, Sandbox, mounts};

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

const SHARED_MEMORY: &str = "/dev/shm";
const SSH_INCLUDES: &str = "/etc/ssh/ssh_config.d";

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

/// Returns what a narrowed server may read beside its `read` paths.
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

/// Returns the folder that a program was installed to, as by nvm, pyenv or pipx, or else the
/// program. A home folder, `~/.local` and `~/.cargo` also have a `bin`, but hold much more than
/// programs.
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

/// Returns what a narrowed server may change beside its `write` paths.
pub fn writable(sandbox: &Sandbox) -> Vec<PathBuf> {
    let own =
        [Some(sandbox.own_home.clone()), sandbox.support.namespace.then(|| SHARED_MEMORY.into())];
    DEVICES.map(PathBuf::from).into_iter().chain(own.into_iter().flatten()).collect()
}

/// Makes the mounts without which common programs fail in a sandbox's namespace.
pub fn adapt_system_files(sandbox: &Sandbox) -> io::Result<()> {
    if sandbox.policy.paths.is_some() && Path::new(SHARED_MEMORY).is_dir() {
        mounts::tmpfs(SHARED_MEMORY.as_ref(), 0o700)?;
    }
    // In a user namespace root's files seem to be nobody's, and ssh refuses to include those.
    let is_foreign =
        |it: &DirEntry| it.path().metadata().is_ok_and(|it| it.uid() != geteuid().as_raw());
    let includes = fs::read_dir(SSH_INCLUDES).into_iter().flatten().flatten().collect::<Vec<_>>();
    if includes.iter().any(is_foreign) {
        let copies = Vec::from_iter(
            includes.iter().filter_map(|it| Some((it.path(), fs::read(it.path()).ok()?))),
        );
        mounts::tmpfs(SSH_INCLUDES.as_ref(), 0o755)?;
        for (path, text) in copies {
            File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o644)
                .open(path)?
                .write_all(&text)?;
        }
        mounts::make_read_only(SSH_INCLUDES.as_ref())?;
    }
    Ok(())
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
