//! The data directory through kills, full disks, damage, backups and upgrades.

mod backup;
mod damage;
mod directory;
mod full_disk;
mod kills;
mod owners;
mod reopening;
mod upgrades;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::support::*;

/// Returns the content of every file beneath a folder, and `None` for each folder.
fn contents(dir: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let paths = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| !path.is_symlink());
    let with_inner = |path: PathBuf| {
        let own = (path.clone(), fs::read(&path).ok());
        contents(&path).into_iter().chain([own])
    };
    paths.flat_map(with_inner).collect()
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

fn requests_today(gateway: &Gateway, user: &str) -> u64 {
    gateway.usage()["users"][user]["requestsToday"].as_u64().unwrap_or(0)
}

fn for_two_users(servers: Value) -> Value {
    json!({
        "mcpServers": servers,
        "groups": {"all": {}},
        "users": [user("alice", "all"), user("bob", "all")],
    })
}

/// Returns the script of a server whose catalog takes about this much of the store.
fn bulky(bytes: usize) -> Script {
    let tools = vec![tool("bulk").with(json!({"description": "x".repeat(bytes)}))];
    Script { tools: Some(tools), ..Script::default() }
}

fn ended_session(caller: &Caller) -> Client {
    let client = caller.connect(Kind::Legacy);
    assert!(client.http("DELETE").start().status() < 300);
    client
}

fn ping(client: &Client) -> u16 {
    client.request("ping", json!({})).start().status()
}
