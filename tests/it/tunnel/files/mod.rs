//! Tests file transfer: `attach --share`, `greenroom cp` and the tool.

mod aborts;
mod copying;
mod rules;
mod tool;

use std::fs;
use std::process::Command;

use crate::support::*;

/// Alice's slot `a` and bob's slot `b`, which share the folders of those names in the gateway's own.
struct Shares {
    attached: [Attach; 2],
    relays: [TcpRelay; 2],
    gateway: Gateway,
}

/// Returns a config in which alice and bob may transfer files, carol may not, and dave only with `a`.
fn config() -> Value {
    json!({
        "mcpServers": {"a": slot("alice"), "b": slot("bob"), "c": slot("alice")},
        "groups": {
            "all": {"fileTransfer": true, "mcpServers": ["*", "[a-d]"]},
            "plain": {},
            "narrow": {"fileTransfer": true, "mcpServers": ["a"]},
        },
        "users": [
            user("alice", "all"), user("bob", "all"), user("carol", "plain"), user("dave", "narrow"),
        ],
        "telemetry": {"auditLog": "audit.jsonl"},
    })
}

impl Shares {
    fn new() -> Self {
        Self::with(json!({}))
    }

    fn with(more: Value) -> Self {
        let gateway = Gateway::start(config().with(more));
        let relays = [TcpRelay::to(&gateway), TcpRelay::to(&gateway)];
        let attached =
            [("alice", "a", &relays[0]), ("bob", "b", &relays[1])].map(|(user, slot, relay)| {
                fs::create_dir(gateway.path(slot)).unwrap();
                let mut command = gateway.attach_command(user, &["--name", slot, "--share", slot]);
                Attach::spawn(command.env("GREENROOM_URL", relay.url()))
            });
        fs::create_dir(gateway.path("local")).unwrap();
        for slot in ["a", "b"] {
            gateway.wait_for_state(slot, "ready");
        }
        Self { attached, relays, gateway }
    }

    fn command(&self, user: &str, args: &[&str]) -> Command {
        let mut command = self.gateway.command(&["cp"]);
        command
            .args(args)
            .env("GREENROOM_URL", self.gateway.url())
            .env("GREENROOM_KEY", key_of(user));
        command
    }

    fn cp_as(&self, user: &str, args: &[&str]) -> Attach {
        Attach::spawn(&mut self.command(user, args))
    }

    fn cp(&self, args: &[&str]) -> Attach {
        self.cp_as("alice", args)
    }

    fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.gateway.path(path), bytes).unwrap();
    }

    /// Writes a file that is too large for a test to see the end of. It takes no room.
    fn write_endless(&self, path: &str) {
        fs::File::create(self.gateway.path(path)).unwrap().set_len(64 << 30).unwrap();
    }

    #[track_caller]
    fn assert_holds(&self, path: &str, bytes: impl AsRef<[u8]>) {
        assert!(fs::read(self.gateway.path(path)).unwrap() == bytes.as_ref(), "{path} differs");
    }

    fn entries(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.gateway.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    #[track_caller]
    fn wait_for_draft(&self, folder: &str) {
        let has_bytes = |name: &String| {
            let path = self.gateway.path(folder).join(name);
            name.ends_with(".part") && path.metadata().is_ok_and(|it| it.len() > 0)
        };
        eventually("bytes arrive", || self.entries(folder).iter().any(has_bytes));
    }

    #[track_caller]
    fn wait_until_empty(&self, folder: &str) {
        eventually("the folder is cleaned up", || self.entries(folder).is_empty());
    }

    #[track_caller]
    fn wait_for_audit(&self, count: usize) -> Vec<Value> {
        eventually("the transfers are in the audit log", || {
            let log = fs::read_to_string(self.gateway.path("audit.jsonl")).ok()?;
            let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let transfers: Vec<_> = entries.filter(|it| it["type"] == "transfer").collect();
            (transfers.len() == count).then_some(transfers)
        })
    }
}

/// Returns data that is several windows long, and no multiple of a chunk.
fn noise() -> Vec<u8> {
    let mut bytes = vec![0; 2_000_003];
    fastrand::Rng::with_seed(7).fill(&mut bytes);
    bytes
}

const SHA256_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
