//! Tests that the gateway's files are hidden from a server, and the files beside them are not.

use std::os::unix::fs::symlink;

use super::*;

/// Writes a config that names a file of every kind, and gives those that are secret.
fn launch_with_every_file(setup: &mut Setup, entry: Value) -> [&'static str; 7] {
    setup.write("more.json", r#"{"mcpServers": {}}"#);
    setup.write("env", "PROVIDER_KEY=sk-0123456789abcdef\n");
    setup.write("keys/dan.key", &key_of("dan"));
    setup.write("vault/real.key", &key_of("erin"));
    setup.write("logs/audit.jsonl", "");
    symlink("vault/real.key", setup.gateway.path("erin.key")).unwrap();
    setup.launch(&json!({
        "include": ["more.json"],
        "envFile": "env",
        "mcpServers": {"fx": entry},
        "groups": {"all": {}},
        "users": [
            user("dan", "all").with(json!({"apiKey": "file:keys/dan.key"})),
            user("erin", "all").with(json!({"apiKey": "${file:erin.key}"})),
        ],
        "telemetry": {"auditLog": "logs/audit.jsonl"},
    }));
    [
        "greenroom.yaml",
        "more.json",
        "env",
        "keys/dan.key",
        "erin.key",
        "vault/real.key",
        "data/admin.key",
    ]
}

#[test]
fn a_server_cannot_read_or_change_any_file_of_the_gateways() {
    let cases = Machine::all().into_iter().flat_map(|machine| [(machine, false), (machine, true)]);
    each(cases, |(machine, names_the_folder)| {
        let mut setup = Setup::new(machine);
        setup.write("greenroom.yaml~", "a copy that an editor left");
        let entry = if names_the_folder { setup.entry_on_config_folder() } else { setup.entry() };
        for name in launch_with_every_file(&mut setup, entry) {
            setup.assert_hidden(name);
        }
        setup.assert_cannot("cat greenroom.yaml~");
        setup.assert_cannot("cat logs/audit.jsonl");
        setup.assert_cannot("touch data/new");
        for folder in ["keys", "data", "$PWD"] {
            setup.assert_cannot(&format!("mv {folder} {folder}-moved"));
        }
    });
}

#[test]
fn with_sandbox_false_a_server_has_the_gateways_rights() {
    each([Machine::Unprivileged, Machine::Neither], |machine| {
        let setup = Setup::ready(machine, json!({"sandbox": false}));
        assert_eq!(setup.run("cat data/admin.key"), Ok(setup.gateway.admin_key()));
        setup.assert_can(&format!("cat /proc/{}/environ && kill -0 {0}", setup.gateway.pid()));
        setup.assert_can("echo >> greenroom.yaml");
    });
}

#[test]
fn the_tls_key_is_hidden_and_the_certificates_can_be_read_but_not_changed() {
    each(Machine::all(), |machine| {
        let mut setup = Setup::new(machine);
        let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        setup.write("cert.pem", &made.cert.pem());
        setup.write("key.pem", &made.signing_key.serialize_pem());
        setup.launch(&json!({"mcpServers": {"fx": setup.entry()}}));
        // The listener keeps speaking plain HTTP until a restart, which lets this test go on calling it.
        let config = json!({"mcpServers": {"fx": setup.entry()}, "tls": {"cert": "cert.pem", "key": "key.pem"}});
        setup.write("greenroom.yaml", &config.to_string());
        setup.reload();
        setup.assert_hidden("key.pem");
        setup.assert_can("cat cert.pem");
        setup.assert_cannot("echo >> cert.pem");
    });
}

#[test]
fn a_server_that_keeps_looking_never_sees_a_file_that_is_being_replaced() {
    each(Machine::all(), |machine| {
        let setup = Setup::ready(machine, json!({}));
        let config = json!({"mcpServers": {"fx": setup.entry()}}).to_string();
        let [looking, done] = ["looking", "done"].map(|name| setup.fixture_dir().join(name));
        let command = format!(
            "touch {}; until [ -e {} ]; do for file in greenroom.yaml draft; do \
             read -r text < $file; [ -z \"$text\" ] || exit 1; done 2>/dev/null; done",
            looking.display(),
            done.display(),
        );
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| setup.run(&command));
            eventually("the server is looking", || looking.exists());
            (0..300).for_each(|_| setup.write("greenroom.yaml", &config));
            fs::write(&done, "").unwrap();
            assert_eq!(reader.join().unwrap(), Ok(String::new()));
        });
        setup.assert_hidden("greenroom.yaml");
    });
}

#[test]
fn the_files_beside_the_config_can_be_used_and_follow_their_changes() {
    on_each(Machine::with_namespaces(), |machine| {
        let mut setup = Setup::new(machine);
        setup.write("notes.txt", "first");
        setup.write("work/.keep", "");
        setup.launch(&json!({"mcpServers": {"fx": setup.entry()}}));
        setup.assert_can("echo ' and more' >> notes.txt && echo new > work/new && mkdir ~/.npm/_npx && mktemp -u");
        assert_eq!(
            fs::read_to_string(setup.gateway.path("notes.txt")).unwrap(),
            "first and more\n"
        );
        assert!(setup.gateway.path("work/new").exists());

        setup.write("notes.txt", "second");
        setup.write("later.txt", "third");
        eventually("both changes show", || {
            setup.run("cat notes.txt later.txt") == Ok("secondthird".into())
        });
        fs::remove_file(setup.gateway.path("notes.txt")).unwrap();
        eventually("the removal shows", || setup.run("test -e notes.txt").is_err());
    });
}

#[test]
fn a_server_that_is_given_the_configs_folder_works_in_it_as_usual() {
    on_each(Machine::with_namespaces(), |machine| {
        let mut setup = Setup::new(machine);
        let config = json!({"mcpServers": {"fx": setup.entry_on_config_folder()}});
        setup.launch(&config);
        let pid = setup.gateway.server_pid("fx");
        setup.assert_can(
            "echo text > a && mkdir sub && mv a sub/b && ln sub/b c && rm -r sub && ls",
        );
        assert_eq!(fs::read_to_string(setup.gateway.path("c")).unwrap(), "text\n");

        setup.write("greenroom.yaml", &config.to_string());
        assert_eq!(setup.reload()["restarted"], json!([]));
        setup.assert_hidden("greenroom.yaml");
        assert_eq!(setup.gateway.server_pid("fx"), pid);
    });
}

#[test]
fn a_server_cannot_supply_a_key_file_that_was_deleted() {
    each(Machine::all(), |machine| {
        let mut setup = Setup::new(machine);
        setup.write("dan.key", &key_of("dan"));
        setup.write("notes.txt", "");
        let dan = user("dan", "all").with(json!({"apiKey": "file:dan.key"}));
        setup.launch(&json!({"mcpServers": {"fx": setup.entry_on_config_folder()}, "groups": {"all": {}}, "users": [dan]}));
        let pid = setup.gateway.server_pid("fx");
        fs::remove_file(setup.gateway.path("dan.key")).unwrap();
        if machine != Machine::NoNamespaces {
            setup.gateway.wait_for_server("fx", |it| it["state"] == "ready" && it["pid"] != pid);
        }
        setup.assert_cannot("echo a-key-that-the-server-chose > dan.key");

        setup.write("dan.key", &key_of("dan"));
        setup.reload();
        assert_eq!(setup.run("rm notes.txt").is_ok(), machine != Machine::NoNamespaces);
    });
}

#[test]
fn the_files_that_a_reload_names_are_hidden_once_it_has_answered() {
    each(Machine::all(), |machine| {
        let mut setup = Setup::new(machine);
        setup.write("keys/erin.key", &key_of("erin"));
        setup.launch(&json!({"mcpServers": {"fx": setup.entry()}}));
        setup.assert_can("cat keys/erin.key");
        let with_key = |name: &str, file: &str| {
            user(name, "all").with(json!({"apiKey": format!("file:{file}")}))
        };
        let reload_with = |users: Value| {
            let config =
                json!({"mcpServers": {"fx": setup.entry()}, "groups": {"all": {}}, "users": users});
            setup.write("greenroom.yaml", &config.to_string());
            setup.reload()
        };

        // One more file in a folder that is protected already needs no restart.
        setup.write("dan.key", &key_of("dan"));
        assert_eq!(reload_with(json!([with_key("dan", "dan.key")]))["restarted"], json!([]));
        setup.assert_hidden("dan.key");

        assert_eq!(
            reload_with(json!([with_key("erin", "keys/erin.key")]))["restarted"],
            json!(["fx"])
        );
        setup.assert_hidden("keys/erin.key");
        setup.write("keys/erin.key", &key_of("erin-anew"));
        setup.assert_hidden("keys/erin.key");
    });
}

#[test]
fn a_server_cannot_replace_the_gateways_binary() {
    each(Machine::all(), |machine| {
        let setup = Setup::ready(machine, json!({}));
        let folder = setup.programs.path().join("tools");
        let (folder, spare) = (folder.display(), setup.fixture_dir().join("spare"));
        setup.assert_can(&format!("{folder}/greenroom --version"));
        setup.assert_cannot(&format!("rm {folder}/greenroom"));
        setup.assert_cannot(&format!("echo > {0} && mv {0} {folder}/greenroom", spare.display()));
        setup.assert_cannot(&format!("mv {folder} {folder}-moved"));
    });
}

#[test]
fn a_server_under_attach_is_kept_from_its_config_its_key_and_a_local_gateways_files() {
    each(Machine::all(), |machine| {
        let mut setup = Setup::new(machine);
        let config = json!({"mcpServers": {"fx": slot("alice")}, "groups": {"all": {}}, "users": [user("alice", "all")]});
        setup.write("greenroom.yaml", &config.to_string());
        setup.write("mine/mcp.json", &json!({"mcpServers": {"fx": setup.entry()}}).to_string());
        setup.gateway.launch();
        let attach =
            setup.gateway.attach("alice", &["--config", "mine/mcp.json", "--data-dir", "data"]);
        setup.gateway.wait_for_state("fx", "ready");
        setup.assert_hidden("mine/mcp.json");
        setup.assert_hidden("data/admin.key");
        setup.assert_hidden("greenroom.yaml");
        setup.assert_cannot(&format!("cat /proc/{}/environ", attach.pid()));
    });
}

#[test]
fn a_server_cannot_supply_a_folder_of_the_config_that_was_removed() {
    each(Machine::all(), |machine| {
        let mut setup = Setup::new(machine);
        setup.write("deep/conf/more.json", r#"{"mcpServers": {}}"#);
        setup.launch(
            &json!({"include": ["deep/conf/more.json"], "mcpServers": {"fx": setup.entry()}}),
        );
        let pid = setup.gateway.server_pid("fx");
        fs::remove_file(setup.gateway.path("deep/conf/more.json")).unwrap();
        eventually("the reload is refused", || setup.gateway.log().contains("was not reloaded"));
        fs::remove_dir(setup.gateway.path("deep/conf")).unwrap();
        if machine != Machine::NoNamespaces {
            setup.gateway.wait_for_server("fx", |it| it["state"] == "ready" && it["pid"] != pid);
        }
        setup.assert_cannot("mkdir deep/conf");
    });
}

#[test]
fn the_files_of_a_disabled_server_and_of_a_refused_config_are_hidden_too() {
    on_each(Machine::with_namespaces(), |machine| {
        let mut setup = Setup::new(machine);
        setup.write("other.env", "TOKEN=0123456789abcdef\n");
        setup.write("new.key", &key_of("dan"));
        let other = json!({"command": "true", "envFile": "other.env", "disabled": true});
        let config = json!({"mcpServers": {"fx": setup.entry(), "other": other}});
        setup.launch(&config);
        setup.assert_hidden("other.env");
        setup.assert_can("cat new.key");

        let dan = user("dan", "all").with(json!({"apiKey": "file:new.key"}));
        let faulty = json!({"groups": {"all": {}}, "users": [dan], "secretKey": "too short"});
        setup.write("greenroom.yaml", &config.with(faulty).to_string());
        setup.gateway.admin().post("/admin/api/reload").assert_status(400);
        setup.assert_hidden("new.key");
    });
}

#[test]
fn saving_the_config_again_and_again_does_not_end_a_server_that_shares_its_folder() {
    on_each(Machine::with_namespaces(), |machine| {
        let mut setup = Setup::new(machine);
        let config = json!({"mcpServers": {"fx": setup.entry_on_config_folder()}});
        setup.launch(&config);
        let pid = setup.gateway.server_pid("fx");
        (0..2000).for_each(|_| setup.write("greenroom.yaml", &config.to_string()));
        setup.reload();
        setup.assert_hidden("greenroom.yaml");
        assert_eq!(setup.gateway.server_pid("fx"), pid);
    });
}

#[test]
fn what_a_server_creates_beside_the_config_reaches_the_real_folder() {
    on_each(Machine::with_namespaces(), |machine| {
        let mut setup = Setup::ready(machine, json!({}));
        let dir = setup.gateway.dir().to_owned();
        let text = |name: &str| fs::read_to_string(dir.join(name)).unwrap_or_default();
        setup.assert_can("echo one > log && echo old > state && echo x > gone && mkdir -p out/deep && echo a > out/deep/a");
        eventually("the files arrive", || {
            ["log", "state", "gone", "out/deep/a"].map(text) == ["one\n", "old\n", "x\n", "a\n"]
        });

        setup.assert_can("echo two >> log && echo new > state.next && mv state.next state && rm gone && echo b > out/b");
        assert_eq!([text("log"), text("out/b")], ["one\ntwo\n", "b\n"]);
        eventually("the changes arrive", || {
            text("state") == "new\n"
                && ["gone", "state.next"].iter().all(|it| !dir.join(it).exists())
        });

        setup.write("log", "the operator's");
        eventually("the operator's version shows", || {
            setup.run("cat log") == Ok("the operator's".into())
        });

        setup.assert_can("mkdir last && echo c > last/c");
        setup.gateway.stop(Signal::KILL);
        eventually("the last folder arrives", || text("last/c") == "c\n");
        let names = || fs::read_dir(dir.join("data")).unwrap().map(|it| it.unwrap().file_name());
        eventually("no mirror is left", || {
            !names().any(|it| it.to_string_lossy().contains("mirror"))
        });
    });
}

#[test]
fn a_server_cannot_plant_the_file_that_an_editor_will_rename_over_the_config() {
    on_each(Machine::with_namespaces(), |machine| {
        let mut setup = Setup::ready(machine, json!({}));
        setup.assert_can("touch greenroom.yaml.tmp .greenroom.yaml.swp && touch marker");
        eventually("the marker arrives", || setup.gateway.path("marker").exists());
        assert!(
            ["greenroom.yaml.tmp", ".greenroom.yaml.swp"]
                .iter()
                .all(|it| !setup.gateway.path(it).exists())
        );

        setup.gateway.stop(Signal::TERM);
        let names = || fs::read_dir(setup.gateway.dir()).unwrap().map(|it| it.unwrap().file_name());
        eventually("the server's file is kept under another name", || {
            names().any(|it| it.to_string_lossy().starts_with("greenroom.yaml.tmp.conflict-"))
        });
    });
}

#[test]
fn secrets_stay_hidden_when_their_folder_is_moved() {
    on_each(Machine::with_namespaces(), |machine| {
        let mut setup = Setup::new(machine);
        let entry = setup.entry();
        launch_with_every_file(&mut setup, entry);
        fs::rename(setup.gateway.path("keys"), setup.gateway.path("moved")).unwrap();
        setup.gateway.admin().post("/admin/api/servers/fx/restart").ok();
        setup.assert_can("test -d moved");
        setup.assert_hidden("moved/dan.key");
    });
}
