//! Implements `greenroom init`, which writes a commented config that runs as it stands.

use std::env;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use clap::Args;
use greenroom_config as config;

use super::failure::Outcome;

const STARTER: &str = include_str!("starter.yaml");

/// The arguments of `greenroom init`.
#[derive(Args)]
pub struct InitArgs {
    /// The file to write. It must not exist yet
    #[arg(long, value_name = "FILE", default_value = config::FILE_NAME)]
    config: PathBuf,
}

/// Writes the starter config, unless the file exists.
pub fn run(args: &InitArgs) -> Outcome {
    // The full path is written, since the program may not be on `PATH` yet.
    let program = serde_json::to_string(&env::current_exe()?)?;
    let text = STARTER.replace("command: greenroom", &format!("command: {program}"));
    let path = args.config.display();
    let written =
        File::create_new(&args.config).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => format!("{path} already exists, and was left as it is"),
        _ => format!("cannot write {path}: {error}"),
    })?;
    writeln!(io::stdout(), "Wrote {path}. Add your servers, then run: greenroom --config {path}")?;
    Ok(())
}
