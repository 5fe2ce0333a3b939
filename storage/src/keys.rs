//! Reads and makes the key files. One that is missing is made anew, which is how a key is changed.

use std::fs;
use std::path::{Path, PathBuf};

use crate::StoreError;
use crate::fs_util::{optional, write_private};

/// A file in the data directory that holds one key.
pub struct KeyFile {
    pub name: &'static str,
    /// The prefix of a key that the gateway made, and the number of hex digits after it.
    shape: (&'static str, usize),
    /// The consequence of making a new key, as the operator is told it.
    loss: &'static str,
}

/// The file with the key of the gateway's own admin.
pub const ADMIN_KEY: KeyFile =
    KeyFile { name: "admin.key", shape: ("gr_", 48), loss: "the old key opens nothing" };
/// The file with the key that seals OAuth tokens.
pub const TOKEN_KEY: KeyFile = KeyFile {
    name: "token.key",
    shape: ("", 64),
    loss: "any logins that an earlier one sealed must be made again",
};
/// The list of all key files.
pub const KEY_FILES: [KeyFile; 2] = [ADMIN_KEY, TOKEN_KEY];

/// Returns the path of `admin.key` in a data directory.
pub fn admin_key_path(dir: &Path) -> PathBuf {
    dir.join(ADMIN_KEY.name)
}

impl KeyFile {
    /// Returns the key, or `None` if the file is missing. A damaged file is an error.
    pub fn read(&self, dir: &Path) -> Result<Option<String>, StoreError> {
        let Some(bytes) = optional(fs::read(dir.join(self.name)))? else { return Ok(None) };
        let text = String::from_utf8_lossy(&bytes);
        match self.defect(&text) {
            Some(defect) => {
                Err(StoreError::DamagedKey { file: self.name, defect, loss: self.loss })
            }
            None => Ok(Some(text.trim().into())),
        }
    }

    /// Returns what is wrong with the file's text, if anything. An operator may have put in a key
    /// of their own, so any line of text passes.
    fn defect(&self, text: &str) -> Option<&'static str> {
        let (key, (prefix, digits)) = (text.trim(), self.shape);
        let is_few = |hex: &str| hex.len() < digits && hex.bytes().all(|it| it.is_ascii_hexdigit());
        let is_beginning = prefix.starts_with(key) || key.strip_prefix(prefix).is_some_and(is_few);
        if key.is_empty() {
            Some("it is empty")
        } else if !key.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
            Some("it is not one line of ASCII text")
        } else {
            (is_beginning && !text.ends_with('\n')).then_some("it is cut short")
        }
    }

    /// Returns the key. If the file is missing, it writes the one that `generate` makes.
    pub fn read_or_make(
        &self,
        dir: &Path,
        is_first_start: bool,
        generate: impl FnOnce() -> String,
    ) -> Result<String, StoreError> {
        if let Some(key) = self.read(dir)? {
            return Ok(key);
        }
        let key = generate();
        write_private(&dir.join(self.name), format!("{key}\n"))?;
        if !is_first_start {
            tracing::warn!("{} was missing, so it has a new key: {}", self.name, self.loss);
        }
        Ok(key)
    }
}
