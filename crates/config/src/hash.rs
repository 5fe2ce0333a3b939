//! Tells whether two nodes run the same config.

use greenroom_protocol::spec::Transport;
use ring::hmac;
use serde_json::{Value, json};

use super::model::Config;

impl Config {
    /// Leaves out what is a node's own: its addresses, its data directory and its config's folder.
    ///
    /// It is keyed with `secretKey`, so that a guess at a weak secret cannot be checked against it.
    /// With no such key there is no cluster, and secrets are left out.
    pub fn hash(&self) -> String {
        let mut shared = self.effective();
        for own in ["listen", "adminListen", "dataDir"] {
            shared[own] = Value::Null;
        }
        let key = self.secret_keys.first();
        // How much of a path is shown depends on its folder. The whole of it is hashed below.
        if let (Some(servers), Some(_)) = (shared["mcpServers"].as_object_mut(), key) {
            servers.values_mut().for_each(|server| server["args"] = Value::Null);
        }
        // The order of the groups decides which of them a token's user is in.
        if self.oidc.is_some() {
            shared["oidc"]["order"] = self.groups.iter().map(|it| it.name.as_str()).collect();
        }
        let mut text = json!([shared, key.map(|_| self.masked_values())]).to_string();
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

    /// All but the way to Redis, which each node may take through a proxy of its own.
    fn masked_values(&self) -> Value {
        let servers = self.servers.iter().map(|spec| match &spec.transport {
            Transport::Stdio(it) => json!([it.program, it.args, it.env, it.cwd.to_string_lossy()]),
            Transport::Http(it) => json!([it.url, it.headers, spec.oauth]),
            Transport::Tunnel(it) => json!(it.headers),
            Transport::Invalid(_) => Value::Null,
        });
        json!([
            servers.collect::<Value>(),
            self.servers.iter().map(|it| json!(it.client_capabilities)).collect::<Value>(),
            self.servers
                .iter()
                .flat_map(|it| it.curation.overrides.values())
                .map(|it| json!(it.arguments))
                .collect::<Value>(),
            self.llm.providers.iter().map(|it| json!([it.base_url, it.headers])).collect::<Value>(),
            self.users.iter().map(|user| json!([user.keys, user.secrets])).collect::<Value>(),
            self.hooks.iter().map(|it| json!([it.url, it.headers])).collect::<Value>(),
            self.secret_keys,
            self.telemetry.traces_url,
            self.telemetry.otlp_headers,
            self.telemetry.metrics_key,
        ])
    }
}
