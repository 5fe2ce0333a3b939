//! Tests `login` and `logout`, and what `status` says of them.

use std::io::Write;

use super::*;
use crate::login::test_env::*;

fn printed_url(command: &Running) -> String {
    let is_url = |line: &&str| line.starts_with("  http") && line.ends_with('\n');
    eventually("it prints a URL", || {
        command.so_far().out.split_inclusive('\n').find(is_url).map(|url| url.trim().to_owned())
    })
}

#[test]
fn login_waits_for_the_browser_and_status_names_who_made_it() {
    let hosted = Protected::start();
    let gateway = Gateway::start(config_of(&hosted, "shared"));
    gateway.wait_for_state("fx", "unauthorized");
    gateway.cli(&["status", "--check"]).exits(1).prints("`greenroom login fx`");
    gateway.cli_as("alice", &["login", "fx"]).exits(4).complains("ask an admin");
    gateway.cli(&["login", "other"]).exits(5);
    // The second must not take the first's login for its own.
    for account in ["first", "second"] {
        let mut login = Running::new(gateway.admin_command(&["login", "fx"]).stdin(Stdio::piped()));
        // It stays open, as a terminal does.
        let mut keyboard = login.process.stdin.take().unwrap();
        let callback = {
            let mut browser = Browser::default();
            let link = printed_url(&login);
            let provider = if account == "first" {
                writeln!(keyboard, "oops\n{}", browser.code(&link)).unwrap();
                eventually("it takes the code", || login.so_far().err.contains("is accepted"));
                browser.press(&link)
            } else {
                browser.enter_key(&link, &gateway.admin_key()).header("location").unwrap().into()
            };
            let callback = hosted.authorize(&provider, account);
            browser.request("GET", &callback)
        };
        assert!(!login.so_far().out.contains("Logged in"));
        callback.send().assert_status(200);
        login.finish().exits(0).prints("Logged in to fx, for everybody");
    }
    gateway.wait_for_state("fx", "ready");
    gateway.cli(&["status", "--check"]).exits(0).prints("shared, made by admin");
    gateway.cli(&["logout", "fx"]).exits(0).prints("Logged out of fx");
    assert_eq!(gateway.cli(&["logout", "fx", "--json"]).exits(0).json()["loggedOut"], false);
}

#[test]
fn a_refusal_at_the_provider_ends_the_wait() {
    let hosted = Protected::start();
    let gateway = Gateway::start(config_of(&hosted, "user"));
    let (login, mut browser) =
        (Running::new(&mut gateway.admin_command(&["login", "fx"])), Browser::default());
    let callback = hosted.authorize(&browser.confirm(&gateway.admin(), &printed_url(&login)), "a");
    browser.get(&format!("{callback}&error=access_denied")).shows("access_denied");
    login.finish().exits(1).complains("access_denied");

    let link = gateway.cli(&["login", "fx", "--no-wait", "--json"]).exits(0).json();
    assert!(link["expiresAt"].is_u64());
    assert_eq!(gateway.admin().get(LOGIN).ok()["lastError"], Value::Null);
    let link = link["url"].as_str().unwrap();
    let code = browser.code(link);
    gateway.cli_as("alice", &["login", "fx", "--code", &code]).complains("not the code");
    gateway.cli(&["login", "fx", "--code", &code]).exits(0).prints("is accepted");
    browser.press(link);
}

#[test]
fn paste_needs_no_browser_to_reach_the_gateway() {
    let hosted = Protected::start();
    let gateway = Gateway::start(config_of(&hosted, "user"));
    let status = gateway.cli(&["status", "--check"]).exits(0).prints("`greenroom login fx`");
    assert_eq!(status.row("fx")[1], "unauthorized");
    let start = |typed: &str| {
        let mut command = gateway.admin_command(&["login", "fx", "--paste"]);
        let mut login =
            Running::new(command.env("GREENROOM_KEY", key_of("alice")).stdin(Stdio::piped()));
        let mut keyboard = login.process.stdin.take().unwrap();
        writeln!(keyboard, "{typed}").unwrap();
        (login, keyboard)
    };
    let declined = start("").0.finish().exits(1).complains("the Greenroom user alice");
    assert_eq!(declined.out, "");

    let (login, mut keyboard) = start("y");
    let callback = hosted.authorize(&printed_url(&login), "a");
    write!(keyboard, "oops\r\n{callback}\r\n").unwrap();
    login.finish().exits(0).complains("no `state=`").prints("Logged in to fx");
    assert_eq!(account_of(&gateway.user("alice")), "a");
    gateway.cli(&["status"]).exits(0).prints("1 user");
    gateway.cli_as("bob", &["logout", "fx", "--user", "alice"]).exits(4);
    gateway.cli(&["logout", "fx", "--user", "alice"]).exits(0).prints("Logged out");
}
