//! Loads a config from its files, for each of the purposes that one is read for.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use greenroom_protocol::spec::ServerSpec;

use super::error::Result;
use super::journal::{Journal, Mode};
use super::model::{Config, Site};
use super::root;
use super::scope::absolute;

/// The name of the config file that is looked for when none is given.
pub const FILE_NAME: &str = "greenroom.yaml";

/// Why a gateway reads its config.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    /// The gateway is starting.
    Start,
    /// The gateway is reloading, and has this config in force.
    Reload(&'a Config),
}

/// Returns the config file to read, or `None` for the built-in config.
pub fn find(explicit: Option<&Path>) -> Option<PathBuf> {
    let defaults = [PathBuf::from(FILE_NAME), Path::new("/etc/greenroom").join(FILE_NAME)];
    // A dangling link counts as found: serving the built-in config would hide the fault.
    let found = || defaults.into_iter().find(|path| path.symlink_metadata().is_ok());
    explicit.map(Path::to_path_buf).or_else(found).map(|path| absolute(&path))
}

/// Reads and checks a config. It reads every file afresh and changes nothing.
pub fn load(path: Option<&Path>) -> Result<Config> {
    read(path, &Rc::default(), &root::defaults())
}

/// Reads the config as `load` does, but leaves out with a warning each key that has been revoked.
///
/// A reload also goes on without other files and variables that are missing, as refusing it would
/// keep revoked keys in force. What needs them then fails closed or keeps its running value.
pub fn load_to_serve(path: Option<&Path>, occasion: Occasion) -> Result<Config> {
    match occasion {
        Occasion::Start => read(path, &Rc::new(Journal::new(Mode::Start)), &root::defaults()),
        Occasion::Reload(running) => reload(path, running),
    }
}

fn reload(path: Option<&Path>, running: &Config) -> Result<Config> {
    let refusal = match read(path, &Rc::new(Journal::new(Mode::Reload)), running) {
        Err(error) if !error.is_transient() => error,
        outcome => return outcome,
    };
    let journal = Rc::new(Journal::new(Mode::PartialReload));
    match read(path, &journal, running) {
        // A name that is new is probably misspelt, and a missing `envFile` or include would change
        // a great deal. Those are accepted only if somebody would otherwise keep their access.
        Ok(config) if journal.lacks_only(&running.inputs) || config.may_revoke_access(running) => {
            Ok(config)
        }
        Err(error) if error.is_transient() => Err(error),
        _ => Err(refusal),
    }
}

/// Reads a config in a shell that lacks some of the service's variables and secret files.
///
/// A server that needs one is invalid. Any other setting that does is left out, and its error is
/// returned in the list. Never serve this config.
pub fn load_leniently(path: Option<&Path>) -> Result<(Config, Vec<String>)> {
    let journal = Rc::new(Journal::new(Mode::Lenient));
    Ok((read(path, &journal, &root::defaults())?, journal.excused()))
}

/// Does what `load_leniently` does, and also goes on without an `envFile`, an include, `tls` or `caFile`.
pub fn load_for_diagnosis(path: Option<&Path>) -> Result<(Config, Vec<String>)> {
    let journal = Rc::new(Journal::new(Mode::Diagnosis));
    match read(path, &journal, &root::defaults()) {
        Ok(config) => Ok((config, journal.excused())),
        // A missing file may be the cause of this fault, so it is the one to name.
        Err(_) => load_leniently(path),
    }
}

/// Reads only the settings that say where the gateway is.
pub fn locate(path: Option<&Path>) -> Result<Site> {
    let Some(path) = path else { return Ok(root::default_site()) };
    let journal = Rc::default();
    root::open(&absolute(path), &journal, |table| root::site(table, &journal, &root::defaults()))
}

/// Reads only `caFile`, and returns its text.
pub fn extra_roots(path: &Path) -> Result<Option<String>> {
    root::open(&absolute(path), &Rc::default(), |table| table.get("caFile", root::roots))
}

/// Reads a server that was given on a command line, from the `entry` that a config would have for it.
pub fn server(name: &str, entry: serde_json::Value) -> Result<ServerSpec> {
    // A shell has expanded whatever was meant to be.
    let text = serde_json::json!({"mcpServers": {name: entry}}).to_string().replace("${", "$${");
    let (path, journal) = (absolute(Path::new("command line")), Rc::default());
    let mut config = root::parse(&text, &path, &journal, |table| {
        root::read(table, &journal, &root::defaults())
    })?;
    Ok(config.servers.remove(0))
}

fn read(path: Option<&Path>, journal: &Rc<Journal>, running: &Config) -> Result<Config> {
    let Some(path) = path.map(absolute) else { return root::built_in() };
    let config = root::open(&path, journal, |table| root::read(table, journal, running));
    let config = config.map_err(|error| error.with_files(journal.files()))?;
    Ok(Config {
        path: Some(path),
        warnings: journal.warnings(),
        files: journal.files(),
        public_files: journal.public_files(),
        revoking_files: journal.revoking_files(),
        inputs: journal.inputs(),
        ..config
    })
}
