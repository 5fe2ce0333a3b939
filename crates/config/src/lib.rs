//! Reads a config file and the files that it names into a checked [`Config`].
//!
//! Text becomes a tree that knows its lines (`tree`), and typed values are drawn from the tree
//! (`table`, `field`). To add a key, name it in its section's `Keys` and read it there.

mod access;
mod capacity;
mod clients;
mod cluster;
mod curation;
mod effective;
mod env_file;
mod error;
mod field;
mod hash;
mod hooks;
mod journal;
mod json;
mod keys;
mod llm;
mod model;
mod money;
mod oidc;
mod pattern;
mod personal;
pub mod principal_id;
#[cfg(test)]
mod properties;
mod root;
mod rules;
mod sandbox;
mod scope;
mod search;
mod secrets;
mod servers;
mod shown;
mod signing_key;
mod table;
mod telemetry;
#[cfg(test)]
mod tests;
mod tls;
mod transport;
mod tree;
mod yaml;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use greenroom_protocol::spec::ServerSpec;
use journal::Journal;

pub use capacity::Capacity;
pub use cluster::{OnOutage, Redis};
pub use error::ConfigError;
pub use hooks::{Hook, Phase};
pub use journal::Occasion;
pub use keys::{MIN_KEY_LENGTH, digest, digest_text, generate_key, offered_digest};
pub use llm::Llm;
pub use llm::{Price, ProviderSpec};
pub use model::*;
pub use oidc::{KeySource, Oidc};
pub use rules::Rules;
pub use signing_key::{ASSERTION_TYPE, SigningKey};

pub const FILE_NAME: &str = "greenroom.yaml";

/// The file to read, or None for the built-in config.
pub fn find(explicit: Option<&Path>) -> Option<PathBuf> {
    let usual = [PathBuf::from(FILE_NAME), Path::new("/etc/greenroom").join(FILE_NAME)];
    // A dangling link counts as found: serving the built-in config would hide the fault.
    let found = || usual.into_iter().find(|path| path.symlink_metadata().is_ok());
    explicit.map(Path::to_path_buf).or_else(found).map(|path| absolute(&path))
}

/// Reads every file afresh and changes nothing, so a reload may call it at any time.
pub fn load(path: Option<&Path>) -> Result<Config, ConfigError> {
    read(path, &Rc::default())
}

/// Reads the config as `load` does, but leaves out with a warning each key that has been revoked.
pub fn load_to_serve(path: Option<&Path>, occasion: Occasion) -> Result<Config, ConfigError> {
    read(path, &Rc::new(Journal::for_serving(occasion)))
}

/// For a shell that lacks some of the service's variables and secret files. A server that needs one
/// is invalid; any other setting that does is left out, and named in the list. Never serve this config.
pub fn load_leniently(path: Option<&Path>) -> Result<(Config, Vec<String>), ConfigError> {
    let journal = Rc::new(Journal::lenient());
    Ok((read(path, &journal)?, journal.excused()))
}

/// As `load_leniently`, but it also goes on without an `envFile`, an include, `tls` or `caFile`.
pub fn load_for_diagnosis(path: Option<&Path>) -> Result<(Config, Vec<String>), ConfigError> {
    let journal = Rc::new(Journal::for_diagnosis());
    match read(path, &journal) {
        Ok(config) => Ok((config, journal.excused())),
        // A missing file may be the cause of this fault, so it is the one to name.
        Err(_) => load_leniently(path),
    }
}

/// Reads only the settings that say where the gateway is.
pub fn locate(path: Option<&Path>) -> Result<Site, ConfigError> {
    let Some(path) = path else { return root::site(None) };
    root::open(&absolute(path), &Rc::default(), |table| root::site(Some(table)))
}

/// Reads only `caFile`, and gives its text.
pub fn extra_roots(path: &Path) -> Result<Option<String>, ConfigError> {
    root::open(&absolute(path), &Rc::default(), |table| table.get("caFile", root::roots))
}

fn read(path: Option<&Path>, journal: &Rc<Journal>) -> Result<Config, ConfigError> {
    let Some(path) = path.map(absolute) else { return root::built_in() };
    let config = root::open(&path, journal, |table| root::read(table, journal));
    let config = config.map_err(|error| error.with_files(journal.files()))?;
    Ok(Config {
        path: Some(path),
        warnings: journal.warnings(),
        files: journal.files(),
        public_files: journal.public_files(),
        revoking_files: journal.revoking_files(),
        ..config
    })
}

/// One server that was given on a command line, as the `entry` that a config would have for it.
pub fn server(name: &str, entry: serde_json::Value) -> Result<ServerSpec, ConfigError> {
    // A shell has expanded whatever was meant to be.
    let text = serde_json::json!({"mcpServers": {name: entry}}).to_string().replace("${", "$${");
    let (path, journal) = (absolute(Path::new("command line")), Rc::default());
    let mut config = root::parse(&text, &path, &journal, |table| root::read(table, &journal))?;
    Ok(config.servers.remove(0))
}

/// Reads `IP:PORT` or `localhost:PORT`.
pub fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
    let address = match text.strip_prefix("localhost:") {
        Some(port) => port.parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into()),
        None => text.parse().ok(),
    };
    address.ok_or("must be an IP address or localhost, and a port, such as 127.0.0.1:7330")
}

fn scheme(has_tls: bool) -> &'static str {
    if has_tls { "https" } else { "http" }
}

impl Site {
    pub fn scheme(&self) -> &'static str {
        scheme(self.tls.is_some())
    }
}

impl Config {
    /// What the listeners speak.
    pub fn scheme(&self) -> &'static str {
        scheme(self.tls.is_some())
    }

    /// Listens on `address` instead, unless that would let in remote callers who have no key.
    pub fn override_listen(&mut self, address: SocketAddr) -> Result<(), ConfigError> {
        if let Some(anonymous) = &self.anonymous
            && !anonymous.allow_remote
            && !address.ip().to_canonical().is_loopback()
        {
            let cause = format!(
                "`anonymous` would admit anyone who can reach {address}; \
                 listen on loopback, or add `allowRemote: true`"
            );
            return Err(anonymous.place.error(cause).with_files(self.files.clone()));
        }
        self.listen = address;
        Ok(())
    }
}

/// A path that cannot be made absolute cannot be opened either, and that error is the clearer one.
fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_path_buf())
}
