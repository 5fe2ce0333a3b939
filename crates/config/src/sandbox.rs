//! Reads a server's `sandbox` key.

use greenroom_protocol::sandbox::{Paths, SandboxPolicy};

use super::error::Result;
use super::field::Field;
use super::section::Section;
use super::tree::Value;

/// Returns the server's policy, or `None` for `sandbox: false`.
pub fn read(server: &Section) -> Result<Option<SandboxPolicy>> {
    let Some(field) = server.field("sandbox") else { return Ok(Some(SandboxPolicy::default())) };
    if !matches!(field.node.value, Value::Map(_)) {
        let message = "must be false, or a map with any of `read`, `write` and `network`";
        return Ok(field.flag().map_err(|_| field.error(message))?.then(SandboxPolicy::default));
    }
    // VS Code has a key of the same name, whose `filesystem` and `network` are maps.
    let is_map = |key| field.node.child(key).is_some_and(|it| matches!(it.value, Value::Map(_)));
    if is_map("filesystem") || is_map("network") {
        field.warn("ignoring VS Code's `sandbox` settings; the server gets the usual sandbox");
        return Ok(Some(SandboxPolicy::default()));
    }
    let section = Section::new(field, &["read", "write", "network"])?;
    let paths = |key| section.get(key, |paths| paths.each(path)).map(Option::unwrap_or_default);
    let is_narrowed = section.written("read").or(section.written("write")).is_some();
    let paths = Paths { read: paths("read")?, write: paths("write")? };
    let network = section.get("network", Field::flag)?.unwrap_or(true);
    Ok(Some(SandboxPolicy { paths: is_narrowed.then_some(paths), network }))
}

fn path(field: Field) -> Result<std::path::PathBuf> {
    let path = field.path()?;
    if !path.exists() {
        field
            .warn(format!("the sandbox's path {} does not exist, and is left out", path.display()));
    }
    Ok(path)
}
