//! Reads a server's `sandbox` key, and lists the files that every sandbox must keep from its server.

use greenroom_protocol::sandbox::{Paths, Policy, Protected, Protection};

use super::error::{ConfigError, Result};
use super::field::Field;
use super::model::Config;
use super::table::Section;
use super::tree::Value;

/// Gives the server's policy, or None for `sandbox: false`.
pub fn read(server: &Section) -> Result<Option<Policy>> {
    let Some(field) = server.field("sandbox") else { return Ok(Some(Policy::default())) };
    if !matches!(field.node.value, Value::Map(_)) {
        let complaint = "must be false, or a map with any of `read`, `write` and `network`";
        return Ok(field.flag().map_err(|_| field.error(complaint))?.then(Policy::default));
    }
    // VS Code has a key of the same name, whose `filesystem` and `network` are maps.
    let is_map = |key| field.node.child(key).is_some_and(|it| matches!(it.value, Value::Map(_)));
    if is_map("filesystem") || is_map("network") {
        field.warn("ignoring VS Code's `sandbox` settings; the server gets the usual sandbox");
        return Ok(Some(Policy::default()));
    }
    let table = Section::new(field, &["read", "write", "network"])?;
    let paths = |key| table.get(key, |paths| paths.each(path)).map(Option::unwrap_or_default);
    let is_narrowed = table.written("read").or(table.written("write")).is_some();
    let paths = Paths { read: paths("read")?, write: paths("write")? };
    let network = table.get("network", Field::flag)?.unwrap_or(true);
    Ok(Some(Policy { paths: is_narrowed.then_some(paths), network }))
}

fn path(field: Field) -> Result<std::path::PathBuf> {
    let path = field.path()?;
    if !path.exists() {
        field
            .warn(format!("the sandbox's path {} does not exist, and is left out", path.display()));
    }
    Ok(path)
}

impl Config {
    /// Gives the paths that no stdio server may change, and says which of them it may not read either.
    pub fn protected(&self) -> Vec<Protected> {
        let protect =
            |path: &std::path::PathBuf, protection| Protected { path: path.clone(), protection };
        let files = self.files.iter().map(|file| match self.public_files.contains(file) {
            true => protect(file, Protection::ReadOnly),
            false => protect(file, Protection::Secret),
        });
        let data =
            Some(&self.data_dir).filter(|it| it.exists()).map(|it| protect(it, Protection::Secret));
        let audit_log = self.telemetry.audit_log.as_ref().map(|it| protect(it, Protection::Output));
        let unused = self
            .unused_files
            .iter()
            .filter(|it| it.exists())
            .map(|it| protect(it, Protection::Output));
        files.chain(data).chain(audit_log).chain(unused).collect()
    }

    /// Gives the same paths, and the new files of a later config that was refused. Their secrets will
    /// count once its fault is put right.
    pub fn protected_with(&self, refused: &ConfigError) -> Vec<Protected> {
        let is_secret =
            |text: String| !text.contains("BEGIN CERTIFICATE") || text.contains("PRIVATE KEY");
        let new = refused.files().iter().filter(|file| !self.files.contains(file));
        let secrets =
            new.filter(|file| file.is_file() && std::fs::read_to_string(file).is_ok_and(is_secret));
        let secrets =
            secrets.map(|file| Protected { path: file.clone(), protection: Protection::Output });
        self.protected().into_iter().chain(secrets).collect()
    }
}
