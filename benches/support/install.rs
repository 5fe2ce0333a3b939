//! Installs packages from npm and PyPI under `target/`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;

const UV: &str = "uv==0.13.15";

/// Gives its output.
pub fn execute(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

/// Returns a folder that is filled again only when `wanted` changes.
pub fn folder(name: &str, wanted: &str, fill: impl Fn(&Path) -> Result<()>) -> Result<PathBuf> {
    let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    if fs::read_to_string(home.join("installed")).ok().as_deref() != Some(wanted) {
        println!("installing {name} in {}", home.display());
        fs::create_dir_all(&home)?;
        fill(&home)?;
        fs::write(home.join("installed"), wanted)?;
    }
    Ok(home)
}

/// Installs npm packages into `node_modules`.
pub fn npm<'a>(home: &Path, packages: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let options = ["install", "--ignore-scripts", "--no-audit", "--save-exact", "--prefix"];
    execute(Command::new("npm").args(options).arg(home).args(packages)).map(drop)
}

/// Installs Python packages into `venv`.
pub fn pypi<'a>(home: &Path, packages: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let tools = folder("uv", UV, |home| {
        execute(Command::new("python3").args(["-m", "venv"]).arg(home.join("venv")))?;
        execute(Command::new(home.join("venv/bin/pip")).args(["install", UV])).map(drop)
    })?;
    let (uv, venv) = (|| Command::new(tools.join("venv/bin/uv")), home.join("venv"));
    let create = ["venv", "--clear", "--relocatable", "--no-python-downloads", "--python=python3"];
    execute(uv().args(create).arg(&venv))?;
    execute(uv().args(["pip", "install", "--python"]).arg(&venv).args(packages)).map(drop)
}

/// Gives the folder of its programs. `packages` has spaces between them.
pub fn python(name: &str, packages: &str) -> Result<PathBuf> {
    Ok(folder(name, packages, |home| pypi(home, packages.split(' ')))?.join("venv/bin"))
}
