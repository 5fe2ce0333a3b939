//! The data directory: its marker, its admin key, and what the gateway refuses to open.

use super::*;

#[test]
fn a_new_directory_gets_a_marker_and_a_private_admin_key_that_lasts() {
    let mut gateway = Gateway::start(json!({}));
    assert_eq!(fs::read_to_string(gateway.data_dir().join("FORMAT")).unwrap(), "greenroom 2\n");
    assert_eq!(mode(&gateway.data_dir().join("admin.key")), 0o600);

    let admin = gateway.admin();
    gateway.relaunch(Signal::TERM);
    admin.get("/admin/api/servers").ok();
    assert_ne!(Gateway::start(json!({})).admin_key(), gateway.admin_key());
}

#[test]
fn a_newer_or_foreign_directory_is_refused_untouched() {
    let cases = [
        ("data/FORMAT", "greenroom 3\n", "newer"),
        ("data/FORMAT", "otherdb 1\n", "FORMAT"),
        ("data/FORMAT", "", "FORMAT"),
        ("data/thesis.txt", "Chapter one", "thesis.txt"),
    ];
    each(cases, |(file, text, cause)| {
        let fixture = Fixture::stdio(Script::default());
        let mut gateway = Gateway::prepare();
        gateway.write_config(&json!({"mcpServers": {"fx": fixture.entry()}}));
        gateway.write(file, text);
        let before = contents(&gateway.data_dir());
        assert!(!gateway.try_launch().unwrap_err().success());
        assert_eq!(contents(&gateway.data_dir()), before);
        assert!(gateway.log().contains(cause));
        assert_eq!(fixture.starts(), []);
    });
}

#[test]
fn a_second_gateway_on_the_same_directory_is_refused_and_disturbs_nothing() {
    let fixture = Fixture::stdio(Script::default());
    let gateway = Gateway::serving(&fixture);
    let pid = gateway.server_pid("fx");

    let mut second = Gateway::prepare();
    second.write_config(&json!({"mcpServers": {"fx": fixture.entry()}}));
    std::os::unix::fs::symlink(gateway.data_dir(), second.data_dir()).unwrap();
    assert!(!second.try_launch().unwrap_err().success());
    let dir = second.data_dir().display().to_string();
    assert_says(&second.log(), &[&dir, "another Greenroom is using it", "--data-dir"]);

    gateway.client(Kind::Bare).assert_echoes("fx_echo");
    assert_eq!(fixture.running(), [pid]);
}

#[test]
fn the_catalog_of_a_server_that_was_removed_while_the_gateway_was_down_is_purged() {
    let fixture = Fixture::stdio(Script::default().listing(&["cached"]));
    let servers = |start: &str, names: &[&str]| {
        let entry = |name: &&str| (name.to_string(), fixture.entry().with(json!({"start": start})));
        json!({"mcpServers": names.iter().map(entry).collect::<Value>()})
    };
    let mut gateway = Gateway::ready(servers("background", &["gone", "kept"]));
    for names in [&["kept"][..], &["gone", "kept"]] {
        gateway.stop(Signal::TERM);
        gateway.write_config(&servers("lazy", names));
        gateway.launch();
    }
    assert_eq!(gateway.client(Kind::Bare).tool_names(), ["gone_connect", "kept_cached"]);
}
