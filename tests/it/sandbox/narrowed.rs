//! Tests that `sandbox: {read, write, network}` takes away all that is not named.

use super::*;

fn with_landlock() -> Vec<Machine> {
    Machine::all().into_iter().filter(|machine| *machine != Machine::NoLandlock).collect()
}

#[test]
fn a_narrowed_server_has_only_the_system_its_own_home_and_the_named_paths() {
    each(with_landlock(), |machine| {
        let mut setup = Setup::new(machine);
        for name in ["docs/a", "out/b", "private/c"] {
            setup.write(name, "text");
        }
        let sandbox = json!({"read": "docs", "write": ["out", setup.fixture_dir()]});
        setup.launch(
            &json!({"mcpServers": {"fx": setup.entry().with(json!({"sandbox": sandbox}))}}),
        );
        setup.assert_can("cat docs/a out/b /etc/passwd > out/new && echo > /dev/null");
        setup.assert_can("mkdir ~/.npm && mktemp");
        assert!(setup.gateway.path(".cache/greenroom/fx/.npm").is_dir());
        for command in
            ["echo >> docs/a", "touch docs/new", "cat private/c", "ls private", "ls /tmp"]
        {
            setup.assert_cannot(command);
        }

        fs::rename(setup.gateway.path("docs"), setup.gateway.path("old")).unwrap();
        setup.write("docs/a", "new text");
        assert_eq!(setup.reload()["restarted"], json!(["fx"]));
        setup.assert_can("cat docs/a");
    });
}

#[test]
fn naming_the_configs_folder_does_not_reveal_the_gateways_files() {
    each(with_landlock(), |machine| {
        let mut setup = Setup::new(machine);
        setup.write("notes.txt", "text");
        let sandbox = json!({"write": [".", "data", "greenroom.yaml", setup.fixture_dir()]});
        setup.launch(
            &json!({"mcpServers": {"fx": setup.entry().with(json!({"sandbox": sandbox}))}}),
        );
        setup.assert_can("echo >> notes.txt");
        setup.assert_hidden("greenroom.yaml");
        setup.assert_hidden("data/admin.key");
    });
}

#[test]
fn without_network_a_server_reaches_not_even_loopback() {
    let cases = Machine::all().into_iter().flat_map(|machine| [(machine, true), (machine, false)]);
    each(cases, |(machine, network)| {
        let setup = Setup::ready(machine, json!({"sandbox": {"network": network}}));
        let address = setup.gateway.url().replace("http://", "").replace(':', "/");
        for protocol in ["tcp", "udp"] {
            assert_eq!(setup.run(&format!(": > /dev/{protocol}/{address}")).is_ok(), network);
        }
    });
}

#[test]
fn a_mistyped_sandbox_is_refused_and_vs_codes_is_ignored_with_a_warning() {
    let check = |sandbox: Value| {
        let gateway = Gateway::prepare();
        gateway
            .write_config(&json!({"mcpServers": {"fx": {"command": "true", "sandbox": sandbox}}}));
        let ran = gateway.command(&["check"]).output().unwrap();
        (ran.status.success(), String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap())
    };
    for (sandbox, is_valid, words) in [
        (json!({"netwrok": false}), false, "`network`"),
        (json!(["/srv"]), false, "must be false, or a map"),
        (json!({"read": ["/no/such/folder"]}), true, "/no/such/folder does not exist"),
        (json!({"filesystem": {"allowWrite": ["."]}}), true, "VS Code"),
        (json!({"network": {"allowedDomains": ["example.com"]}}), true, "VS Code"),
    ] {
        let (passed, said) = check(sandbox);
        assert!(passed == is_valid && said.contains(words), "{words}: {said}");
    }
}
