//! Tests what an MCP client is told of a server that needs a login.

use super::test_env::*;
use crate::support::*;

const CHANGED: &str = "notifications/tools/list_changed";

#[test]
fn the_login_tool_gives_a_link_and_the_tools_come_and_go_with_the_login() {
    let routes = [("/mcp", "fx_whoami"), ("/mcp/fx", "whoami")];
    let cases = [Kind::Legacy, Kind::Modern].map(|kind| {
        ["user", "shared"].map(|mode| routes.map(|(path, tool)| (kind, mode, path, tool)))
    });
    each(cases.into_iter().flatten().flatten(), |(kind, mode, path, tool)| {
        let hosted = Protected::start();
        let gateway = Gateway::start(config_of(&hosted, mode));
        let client = gateway.admin().at(path).connect(kind);
        assert_eq!(client.tool_names(), ["fx_login"]);
        let mut stream = client.listen(&[]);
        let told = client.call("fx_login", json!({}));
        assert_eq!(told.result()["isError"], false);
        let (text, mut browser) = (told.text(), Browser::default());
        let code = browser.code(link_in(&text));
        client.call("fx_login", json!({"code": code})).shows("is accepted");
        let callback = hosted.authorize(&browser.press(link_in(&text)), "a");
        browser.get(&callback).assert_status(200);
        let mut wait_for_list = |is_right: &dyn Fn(Vec<String>) -> bool| {
            while !(stream.until(CHANGED).is_object() && is_right(client.tool_names())) {}
        };
        wait_for_list(&|names| names.contains(&tool.into()) && !names.contains(&"fx_login".into()));
        assert_eq!(client.call(tool, json!({})).text(), "a");
        assert!(client.call("fx_login", json!({})).text().contains("is connected"));
        gateway.admin().post(LOGOUT).ok();
        wait_for_list(&|names| names == ["fx_login"]);
    });
}

#[test]
fn a_call_without_a_login_fails_with_a_link_that_no_log_holds() {
    let hosted = Protected::start();
    let gateway = Gateway::start(config_of(&hosted, "user"));
    for kind in Kind::ALL {
        let client = gateway.user("alice").capabilities(json!({"elicitation": {}})).connect(kind);
        let told = client.call("fx_whoami", json!({}));
        assert_eq!(told.result()["isError"], true);
        Browser::default().get(link_in(&told.text())).shows("alice");
        let error = client.send("prompts/get", json!({"name": "fx_any"})).error();
        Browser::default().get(link_in(error["message"].as_str().unwrap())).shows("alice");
    }
    let calls = gateway.admin().get("/admin/api/calls").body;
    assert!(calls.contains("fx") && !(calls + &gateway.log()).contains("/oauth/login/"));
}

#[test]
fn a_modern_client_is_sent_to_the_page_and_its_return_waits_for_the_login() {
    each([("fx_login", "is connected"), ("fx_whoami", "her account")], |(tool, answer)| {
        let hosted = Protected::start();
        let gateway = Gateway::start(config_of(&hosted, "user"));
        let alice = gateway.user("alice").capabilities(json!({"elicitation": {"url": {}}}));
        let client = alice.connect(Kind::Modern);
        let call = json!({"name": tool});
        let asked = client.send("tools/call", call.clone()).result();
        let (key, question) = asked["inputRequests"].as_object().unwrap().iter().next().unwrap();
        let page = &question["params"];
        assert_eq!((&page["mode"], &page["elicitationId"]), (&json!("url"), &Value::Null));
        let back = |action: &str| {
            let answers = json!({key: {"action": action}});
            let more = json!({"requestState": asked["requestState"], "inputResponses": answers});
            client.request("tools/call", call.clone().with(more))
        };
        back("decline").send().shows("chose not to");
        let mut waiting = back("accept").start();
        follow(&hosted, &alice, page["url"].as_str().unwrap(), "her account");
        waiting.finish().shows(answer);
    });
}

#[test]
fn a_call_that_needs_another_scope_gives_a_link_that_asks_for_it() {
    let hosted = Protected::start();
    let gateway = Gateway::start(config_of(&hosted, "user"));
    let alice = gateway.user("alice").capabilities(json!({"elicitation": {"url": {}}}));
    follow(&hosted, &alice, &link(&alice), "a");
    assert_eq!(account_of(&alice), "a");
    let client = alice.connect(Kind::Legacy);
    let refused = client.call("fx_write", json!({}));
    refused.assert_error(200, -32042).shows("grants more");
    follow(
        &hosted,
        &alice,
        refused.error()["data"]["elicitations"][0]["url"].as_str().unwrap(),
        "a",
    );
    eventually("it may write", || client.call("fx_write", json!({})).has_result());
}
