//! Root runs a command on the data directory of a service that has a user of its own.

use std::os::unix::fs::{MetadataExt, chown};

use super::*;
use crate::approval;

const SERVICE: u32 = 4242;

fn owned_by_others(dir: &Path) -> Vec<PathBuf> {
    let is_others = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| (file.uid(), file.gid()) != (SERVICE, SERVICE))
    };
    contents(dir).into_keys().filter(is_others).collect()
}

#[test]
fn every_file_that_root_makes_is_the_services_even_if_root_is_killed() {
    let mut gateway = Gateway::prepare();
    fs::create_dir(gateway.path("logs")).unwrap();
    fs::create_dir(gateway.data_dir()).unwrap();
    if chown(gateway.data_dir(), Some(SERVICE), Some(SERVICE)).is_err() {
        return eprintln!("skipped: not root");
    }
    let (pinned, bulk) = (approval::fixture(), Fixture::stdio(bulky(200_000)));
    let config = approval::config(pinned.entry()).with(json!({
        "mcpServers": {"bulk": bulk.entry()},
        "telemetry": {"auditLog": "logs/audit.jsonl"},
    }));
    gateway.write_config(&config);
    gateway.launch();
    gateway.wait_until_ready();
    let (url, key) = (gateway.url(), gateway.admin_key());
    let mut backup = gateway.command(&["backup", "saved.tar.gz", "--url", &url, "--key", &key]);
    assert!(backup.output().unwrap().status.success());
    for folder in ["logs", "data/pinned", "data/store/blobs"] {
        eventually(folder, || !contents(&gateway.path(folder)).is_empty());
    }
    gateway.stop(Signal::KILL);
    assert_eq!(owned_by_others(&gateway.data_dir()), [""; 0].map(PathBuf::from));
    assert_eq!(owned_by_others(&gateway.path("logs")), [""; 0].map(PathBuf::from));

    let mut restore =
        gateway.command(&["restore", "saved.tar.gz", "--force", "--data-dir", "data"]);
    assert!(restore.output().unwrap().status.success());
    gateway.launch();
    gateway.stop(Signal::TERM);
    assert_eq!(owned_by_others(&gateway.data_dir()), [""; 0].map(PathBuf::from));
}
