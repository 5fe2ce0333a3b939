//! Tests a newcomer's first minutes: no config at all, then their MCP client's own file.

use std::process::Command;

use crate::support::*;

/// Has a shell expand the line, and sends what curl would have, so that curl need not be installed.
fn run_curl_line(gateway: &Gateway, line: &str) -> Reply {
    let script = format!("curl() {{ printf '%s\\0' \"$@\"; }}\n{line}");
    let output = Command::new("sh").args(["-c", &script]).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    let words = String::from_utf8(output.stdout).unwrap();
    let words: Vec<_> = words.split_terminator('\0').collect();
    let values = |flag| words.windows(2).filter(move |pair| pair[0] == flag).map(|pair| pair[1]);

    let path = words.iter().find_map(|word| word.strip_prefix(&gateway.url())).expect("our URL");
    let request = gateway.keyless().http("POST", path).body(values("-d").next().expect("a body"));
    let request =
        request.header("accept", "*/*").header("content-type", "application/x-www-form-urlencoded");
    let headers = values("-H").map(|header| header.split_once(':').unwrap());
    headers.fold(request, |request, (name, value)| request.header(name, value.trim())).send()
}

#[test]
fn with_no_config_the_banner_leads_to_a_working_call() {
    let mut gateway = Gateway::prepare();
    gateway.launch();
    let banner = eventually("the banner is whole", || {
        Some(gateway.banner())
            .filter(|banner| banner.contains("tools/call") && banner.ends_with('\n'))
    });
    assert!(banner.contains("sample"), "{banner}");
    assert!(banner.contains(gateway.data_dir().join("admin.key").to_str().unwrap()), "{banner}");
    assert!(!banner.contains(&gateway.admin_key()), "the banner ends up in logs");

    let lines: Vec<_> = banner[banner.find("curl ").unwrap()..].lines().collect();
    let last = lines.iter().position(|line| !line.ends_with('\\')).unwrap();
    let reply = run_curl_line(&gateway, &lines[..=last].join("\n"));
    assert!(!reply.text().is_empty());
    assert_ne!(reply.result()["isError"], true);
    gateway.keyless().connect(Kind::Bare).list_tools().assert_status(401);
}

#[test]
fn an_mcp_clients_own_file_is_served_as_it_stands() {
    each(["mcpServers", "servers"], |root| {
        let (local, remote) = (Fixture::stdio(Script::default()), Fixture::http(Script::default()));
        let stdio = local.entry().with(json!({"type": "stdio", "autoApprove": ["echo"]}));
        let http = json!({"serverUrl": remote.url});
        let off = json!({"command": "./no-such-program", "disabled": true});
        let mut gateway = Gateway::prepare();
        let text = format!(
            "\u{feff}{{\r\n\t// mine\r\n\t\"{root}\": {{\"my local\": {stdio}, \"remote\": {http}, \"off\": {off},}},\r\n}}\r\n"
        );
        gateway.write("greenroom.yaml", &text);
        gateway.launch();
        gateway.client(Kind::Legacy).assert_echoes("my_local_echo");
        gateway.client(Kind::Legacy).assert_echoes("remote_echo");
        gateway.admin().get("/admin/api/servers/off").assert_status(404);
    });
}

#[test]
fn a_port_that_is_taken_is_named() {
    let (first, second) = (Gateway::start(json!({})), Gateway::prepare());
    let address = first.url().replace("http://", "");
    let output =
        second.command(&["serve", "--listen", &address, "--data-dir", "data"]).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains(&address), "{output:?}");
}
