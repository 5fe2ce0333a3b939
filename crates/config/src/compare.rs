//! Compares configs: those of two nodes, or a new one with the one in force.

use std::collections::HashSet;

use ring::hmac;
use serde_json::{Value, json};

use super::effective::Detail;
use super::model::Config;

impl Config {
    /// Returns a short hash of the config. It leaves out what is a node's own: its addresses, its data directory and its config's folder.
    ///
    /// It is keyed with `secretKey`, so that a guess at a weak secret cannot be checked against it.
    /// With no such key there is no cluster, and secrets are left out.
    pub fn hash(&self) -> String {
        let key = self.secret_keys.first();
        let mut shared = self.describe(if key.is_some() { Detail::Full } else { Detail::Masked });
        for own in ["listen", "adminListen", "dataDir"] {
            shared[own] = Value::Null;
        }
        // The defaults follow each node's own memory.
        shared["capacity"] = json!(self.capacity);
        // The order of the groups decides which of them a token's user is in.
        if self.oidc.is_some() {
            shared["oidc"]["order"] = self.groups.iter().map(|it| it.name.as_str()).collect();
        }
        let mut text = shared.to_string();
        if let Some(folder) = self.path.as_ref().and_then(|path| path.parent()) {
            let quoted = json!(folder.to_string_lossy()).to_string();
            let folder = quoted.trim_matches('"').trim_end_matches('/');
            for end in ['/', '"'] {
                text = text.replace(&format!("{folder}{end}"), &end.to_string());
            }
        }
        let key = hmac::Key::new(hmac::HMAC_SHA256, key.map_or(&[], |key| key.as_bytes()));
        hex::encode(&hmac::sign(&key, text.as_bytes()).as_ref()[..8])
    }

    /// Returns true if a key, a token or a caller with neither may be allowed less under this
    /// config than under `running`. A reload must not be refused lightly if so.
    pub fn may_revoke_access(&self, running: &Self) -> bool {
        let (old, new) = (running.describe(Detail::Full), self.describe(Detail::Full));
        let users = |config: &Value| -> HashSet<String> {
            config["users"].as_array().into_iter().flatten().map(Value::to_string).collect()
        };
        let mut groups = old["groups"].as_object().into_iter().flatten();
        let has_changed = |path: &str| {
            old.pointer(path).is_some_and(|it| !it.is_null())
                && old.pointer(path) != new.pointer(path)
        };
        !users(&old).is_subset(&users(&new))
            || groups.any(|(name, rules)| new["groups"][name] != *rules)
            || ["/anonymous", "/oidc", "/telemetry/metricsKey"].into_iter().any(has_changed)
            || running.secret_keys.iter().any(|key| !self.secret_keys.contains(key))
    }
}
