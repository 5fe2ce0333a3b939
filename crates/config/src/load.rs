//! Loads a config from its files, for each of the purposes that one is read for.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use greenroom_protocol::spec::ServerSpec;

use super::context::{LoadContext, Mode};
use super::error::Result;
use super::model::{Config, GatewayAddress};
use super::root;
use super::scope::absolute;

/// The name of the config file that is looked for when none is given.
pub const FILE_NAME: &str = "greenroom.yaml";

/// Why a gateway reads its config.
#[derive(Clone, Copy)]
pub enum LoadReason<'a> {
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
pub fn load_to_serve(path: Option<&Path>, reason: LoadReason) -> Result<Config> {
    match reason {
        LoadReason::Start => read(path, &Rc::new(LoadContext::new(Mode::Start)), &root::defaults()),
        LoadReason::Reload(running) => reload(path, running),
    }
}

fn reload(path: Option<&Path>, running: &Config) -> Result<Config> {
    let refusal = match read(path, &Rc::new(LoadContext::new(Mode::Reload)), running) {
        Err(error) if !error.is_transient() => error,
        outcome => return outcome,
    };
    let context = Rc::new(LoadContext::new(Mode::PartialReload));
    match read(path, &context, running) {
        // A name that is new is probably misspelt, and a missing `envFile` or include would change
        // a great deal. Those are accepted only if somebody would otherwise keep their access.
        Ok(config) if context.lacks_only(&running.inputs) || config.may_revoke_access(running) => {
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
    let context = Rc::new(LoadContext::new(Mode::Lenient));
    Ok((read(path, &context, &root::defaults())?, context.skipped()))
}

/// Does what `load_leniently` does, and also goes on without an `envFile`, an include, `tls` or `caFile`.
pub fn load_for_diagnosis(path: Option<&Path>) -> Result<(Config, Vec<String>)> {
    let context = Rc::new(LoadContext::new(Mode::Diagnosis));
    match read(path, &context, &root::defaults()) {
        Ok(config) => Ok((config, context.skipped())),
        // A missing file may be the cause of this fault, so it is the one to name.
        Err(_) => load_leniently(path),
    }
}

/// Reads only the settings that say where the gateway is.
pub fn locate(path: Option<&Path>) -> Result<GatewayAddress> {
    let Some(path) = path else { return Ok(root::default_address()) };
    let context = Rc::default();
    root::open(&absolute(path), &context, |section| {
        root::gateway_address(section, &context, &root::defaults())
    })
}

/// Reads only `caFile`, and returns its text.
pub fn extra_roots(path: &Path) -> Result<Option<String>> {
    root::open(&absolute(path), &Rc::default(), |section| section.get("caFile", root::roots))
}

/// Reads a server that was given on a command line, from the `entry` that a config would have for it.
pub fn server(name: &str, entry: serde_json::Value) -> Result<ServerSpec> {
    // A shell has expanded whatever was meant to be.
    let text = serde_json::json!({"mcpServers": {name: entry}}).to_string().replace("${", "$${");
    let (path, context) = (absolute(Path::new("command line")), Rc::default());
    let mut config = root::parse(&text, &path, &context, |section| {
        root::read(section, &context, &root::defaults())
    })?;
    Ok(config.servers.remove(0))
}

fn read(path: Option<&Path>, context: &Rc<LoadContext>, running: &Config) -> Result<Config> {
    let Some(path) = path.map(absolute) else { return root::built_in() };
    let config = root::open(&path, context, |section| root::read(section, context, running));
    let config = config.map_err(|error| error.with_files(context.files()))?;
    Ok(Config {
        path: Some(path),
        warnings: context.warnings(),
        files: context.files(),
        public_files: context.public_files(),
        revoking_files: context.revoking_files(),
        inputs: context.inputs(),
        ..config
    })
}
