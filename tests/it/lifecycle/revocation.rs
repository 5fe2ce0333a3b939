//! A key that the operator takes away stops working, however they do it and however busy the gateway is.

use std::fs;

use super::*;

fn status_of(gateway: &Gateway, name: &str) -> u16 {
    gateway.user(name).get("/v1/mcp/servers").status
}

#[test]
fn a_key_stops_when_its_file_or_variable_is_gone_and_the_rest_applies() {
    // How the key is written, the file that holds it, and what becomes of that file.
    let cases = [
        ("file:dan.key", "dan.key", None),
        ("file:dan.key", "dan.key", Some("")),
        ("${file:dan.key}", "dan.key", None),
        ("${file:dan.key}", "dan.key", Some("\n")),
        ("env:DAN", "env", Some("OTHER=1\n")),
        ("${DAN}", "env", Some("DAN=\n")),
        ("${DAN}", "env", Some("")),
    ];
    each(cases, |(form, file, text)| {
        let dan = user("dan", "all").with(json!({"apiKey": [form, key_of("dans-other")]}));
        let config = |users| json!({"envFile": "env", "groups": {"all": {}}, "users": users});
        let mut gateway = Gateway::prepare();
        gateway.write("dan.key", &key_of("dan"));
        gateway.write("env", &format!("DAN={}\n", key_of("dan")));
        gateway.write_config(&config(json!([dan])));
        gateway.launch();
        assert_eq!(status_of(&gateway, "dan"), 200);

        match text {
            Some(text) => gateway.write(file, text),
            None => fs::remove_file(gateway.path(file)).unwrap(),
        }
        eventually("the watcher stops the key", || status_of(&gateway, "dan") == 401);
        let report = reload(&gateway, &config(json!([dan, user("eve", "all")])));
        assert!(report["warnings"][0].as_str().unwrap().contains("this key of `dan`"), "{report}");
        assert!(!gateway.command(&["check"]).output().unwrap().status.success());
        gateway.relaunch(Signal::TERM);
        let statuses = ["dan", "dans-other", "eve"].map(|name| status_of(&gateway, name));
        assert_eq!(statuses, [401, 200, 200]);

        gateway.write("dan.key", &key_of("dan"));
        gateway.write("env", &format!("DAN={}\n", key_of("dan")));
        eventually("the key is back", || status_of(&gateway, "dan") == 200);
    });
}

#[test]
fn so_does_every_other_key_and_a_users_secret() {
    let fixture = Fixture::http(Script::default());
    let entry = fixture.entry().with(json!({"headers": {"X-Token": "{user.secrets.TOKEN}"}}));
    let keyed = |name, key| user(name, "all").with(json!({"apiKey": key}));
    let users = json!([
        user("ann", "all").with(json!({"secrets": {"TOKEN": "file:token"}})),
        keyed("bob", "file:bob.key"),
        keyed("cy", "${CY}"),
        keyed("dan", "key-of-dan-0123456789abcdef${file:dan.key}"),
    ]);
    let mut gateway = Gateway::prepare();
    gateway.write("token", "token-of-ann");
    gateway.write("metrics.key", &key_of("scraper"));
    gateway.write("bob.key", &key_of("bob"));
    gateway.write("env", &format!("CY={}", key_of("cy")));
    gateway.write("dan.key", "0123456789abcdef");
    let rest =
        json!({"envFile": "env", "users": users, "telemetry": {"metricsKey": "file:metrics.key"}});
    gateway.write_config(&for_users(entry, &[]).with(rest));
    gateway.launch();
    let ann = gateway.user("ann").connect(Kind::Bare);
    ann.assert_echoes("fx_echo");
    gateway.user("scraper").get("/metrics").assert_status(200);
    assert_eq!(["bob", "cy", "dan"].map(|name| status_of(&gateway, name)), [200; 3]);

    for file in ["token", "metrics.key", "env"] {
        fs::remove_file(gateway.path(file)).unwrap();
    }
    gateway.write("bob.key", "revoked");
    gateway.write("dan.key", "");
    gateway.admin().post("/admin/api/reload").ok();
    ann.call("fx_echo", json!({})).assert_error(200, -32602);
    gateway.user("scraper").get("/metrics").assert_status(401);
    assert_eq!(["bob", "cy", "dan"].map(|name| status_of(&gateway, name)), [401; 3]);
    gateway.keyless().key("key-of-dan-0123456789abcdef").get("/v1/mcp/servers").assert_status(401);
}

#[test]
fn a_missing_provider_key_stops_that_provider_and_keeps_no_revoked_key_alive() {
    let cases = [
        ("file:provider.key", "file:dan.key", &["provider.key", "dan.key"][..]),
        ("${PROVIDER}", "${DAN}", &["env"][..]),
    ];
    each(cases, |(provider_key, dans_key, files)| {
        let stub = Stub::new(|_, out| out.json(200, &json!({"choices": []})));
        let provider =
            |key| json!({"type": "openai", "baseUrl": stub.url(), "apiKey": key, "models": ["m"]});
        let dan = user("dan", "all").with(json!({"apiKey": dans_key}));
        let config = |users| {
            let providers = json!({"lost": provider(provider_key), "kept": provider("kept-key")});
            json!({"envFile": "env", "providers": providers, "groups": {"all": {}}, "users": users})
        };
        let write_secrets = |gateway: &Gateway| {
            gateway.write("provider.key", "provider-key");
            gateway.write("dan.key", &key_of("dan"));
            gateway.write("env", &format!("PROVIDER=provider-key\nDAN={}\n", key_of("dan")));
        };
        let mut gateway = Gateway::prepare();
        write_secrets(&gateway);
        gateway.write_config(&config(json!([user("ann", "all"), user("bob", "all"), dan])));
        gateway.launch();
        let chat = |model: &str| {
            let body = json!({"model": model, "messages": [{"role": "user", "content": "hi"}]});
            let request = gateway.user("ann").http("POST", "/v1/chat/completions");
            request.body(body.to_string()).send().status
        };
        assert_eq!([chat("lost/m"), status_of(&gateway, "dan")], [200, 200]);

        files.iter().for_each(|file| fs::remove_file(gateway.path(file)).unwrap());
        eventually("the watcher stops the key", || status_of(&gateway, "dan") == 401);
        let report = reload(&gateway, &config(json!([user("ann", "all"), dan])));
        assert!(report["warnings"].to_string().contains("the provider `lost`"), "{report}");
        assert_eq!(status_of(&gateway, "bob"), 401);
        assert_eq!([chat("lost/m"), chat("kept/m")], [502, 200]);
        assert_eq!(stub.hits().len(), 2);

        write_secrets(&gateway);
        eventually("both are back", || status_of(&gateway, "dan") == 200 && chat("lost/m") == 200);
    });
}

#[test]
fn a_hook_whose_secret_is_missing_denies_calls_and_keeps_no_removed_user() {
    let fixture = Fixture::stdio(Script::default());
    let stub = Stub::new(|_, out| out.json(200, &json!({"action": "allow"})));
    let hook = json!({"url": stub.url(), "phase": "before", "headers": {"X-Key": "${file:key}"}});
    let config = |users: &[&str]| for_users(fixture.entry(), users).with(json!({"hooks": [hook]}));
    let mut gateway = Gateway::prepare();
    gateway.write("key", "hook-key");
    gateway.write_config(&config(&["ann", "bob"]));
    gateway.launch();
    let ann = gateway.user("ann").connect(Kind::Bare);
    ann.assert_echoes("fx_echo");

    fs::remove_file(gateway.path("key")).unwrap();
    reload(&gateway, &config(&["ann"]));
    assert_eq!(status_of(&gateway, "bob"), 401);
    let denial = ann.call("fx_echo", json!({"text": "hi"})).text();
    assert_eq!(denial, "The call was denied: it could not be checked");
    assert_eq!([stub.hits().len(), fixture.received("tools/call").len()], [1, 1]);
}

#[test]
fn a_reload_that_found_no_descriptor_is_retried_and_revokes_nothing_else() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    each(["watcher", "signal", "api"], |trigger| {
        let ann = user("ann", "all").with(json!({"apiKey": "file:ann.key"}));
        let config = |users| json!({"groups": {"all": {}}, "users": users});
        let mut gateway = Gateway::prepare();
        gateway.set_rlimit("--nofile=512");
        gateway.write("ann.key", &key_of("ann"));
        gateway.write_config(&config(json!([ann, user("dan", "all")])));
        gateway.launch();
        let allow_files = |files| {
            let limit = Rlimit { current: Some(files), maximum: Some(512) };
            prlimit(Pid::from_raw(gateway.pid().try_into().unwrap()), Resource::Nofile, limit)
                .unwrap();
        };
        let status = gateway.admin().http("GET", "/admin/api/status");
        let mut kept = status.start();
        kept.finish();

        allow_files(3);
        match trigger {
            "watcher" => gateway.write_config(&config(json!([ann]))),
            "signal" => gateway.signal(Signal::HUP),
            _ => {
                let refusal =
                    kept.then(&gateway.admin().http("POST", "/admin/api/reload")).unwrap();
                assert!(refusal.assert_status(503).body.contains("is retried"));
            }
        }
        let mut last_reload = || kept.then(&status).unwrap().ok()["reload"].take();
        eventually("the reload fails", || last_reload()["error"].is_string());
        allow_files(512);
        eventually("it is retried", || last_reload()["error"].is_null());
        assert_eq!(status_of(&gateway, "ann"), 200);
        assert_eq!(status_of(&gateway, "dan"), if trigger == "watcher" { 401 } else { 200 });
        assert_eq!(gateway.log().matches("the config was not reloaded").count(), 1);
    });
}
