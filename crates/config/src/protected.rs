//! Lists the files that every sandbox must keep from its server.

use greenroom_protocol::sandbox::{Protected, Protection};

use super::error::ConfigError;
use super::model::Config;

impl Config {
    /// Returns the paths that no stdio server may change, and says which of them it may not read
    /// either.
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
        let credentials = self.llm.providers.iter().flat_map(|it| it.credential.files());
        let credentials = credentials.map(|it| protect(&it, Protection::Secret));
        files.chain(credentials).chain(data).chain(audit_log).chain(unused).collect()
    }

    /// Returns what `protected` does, and the new files of a later config that was refused. Their
    /// secrets will count once its fault is put right.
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
