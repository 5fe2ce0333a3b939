//! Tests that resources keep links that work.

use super::test_env::*;
use crate::support::*;

/// Starts two servers that both list the readme and the notes. Alice may use both, and bob only `one`.
fn two_servers(era: Era) -> ([Fixture; 2], Gateway) {
    let servers = ["one", "two"].map(|label| {
        let resource = |uri: &str| json!({"name": uri, "uri": uri});
        let template = |uri: &str| json!({"name": uri, "uriTemplate": uri});
        let script = Script {
            resources: Some([README, &format!("file:///{label}.md")].map(resource).into()),
            templates: Some(["notes://{id}", &format!("db://{label}/{{id}}")].map(template).into()),
            ..Script::default()
        };
        Fixture::scripted(Transport::Stdio, era, script.labelled(label))
    });
    let gateway = Gateway::ready(json!({
        "mcpServers": {"one": servers[0].entry(), "two": servers[1].entry()},
        "groups": {"all": {}, "narrow": {"mcpServers": ["one"]}},
        "users": [user("alice", "all"), user("bob", "narrow")],
    }));
    (servers, gateway)
}

fn with_two_servers(test: impl Fn(&[Fixture; 2], &Gateway, Kind) + Sync) {
    each(ERAS, |era| {
        let (servers, gateway) = two_servers(era);
        for kind in Kind::ALL {
            each([(era, kind)], |_| test(&servers, &gateway, kind));
        }
    });
}

#[track_caller]
fn uris(client: &Client) -> Vec<String> {
    let list = client.send("resources/list", json!({})).result();
    let entries = list["resources"].as_array().unwrap().iter();
    let mut uris: Vec<String> =
        entries.map(|entry| entry["uri"].as_str().unwrap().into()).collect();
    uris.sort();
    uris
}

/// Checks that the content comes back under the URI that was asked for, without which a client cannot match
/// it.
#[track_caller]
fn assert_reads(client: &Client, uri: &str, label: &str) {
    let result = client.send("resources/read", json!({"uri": uri})).result();
    assert_eq!(result["contents"], json!([{"uri": uri, "mimeType": "text/plain", "text": label}]));
}

#[test]
fn resources_are_listed_and_read_under_their_own_uris() {
    across(&Kind::ALL, Script::default().labelled("fx"), |test_env, kind| {
        for (path, _) in ROUTES {
            let client = test_env.gateway.user("alice").at(path).connect(kind);
            assert_eq!(uris(&client), [README]);
            assert_reads(&client, README, "fx");
            assert_reads(&client, "fixture://notes/a b é", "fx");
        }
    });
}

#[test]
fn only_a_uri_that_two_servers_offer_takes_a_distinct_form() {
    with_two_servers(|_, gateway, kind| {
        let client = gateway.user("alice").connect(kind);
        let expected = [
            ("file:///one.md", "one"),
            ("file:///two.md", "two"),
            ("greenroom://one/fixture://readme", "one"),
            ("greenroom://two/fixture://readme", "two"),
        ];
        assert_eq!(uris(&client), expected.map(|(uri, _)| uri));
        expected.into_iter().for_each(|(uri, label)| assert_reads(&client, uri, label));
    });
}

#[test]
fn a_uri_made_from_a_template_goes_to_that_templates_server() {
    with_two_servers(|[one, _], gateway, kind| {
        let client = gateway.user("alice").connect(kind);
        let list = client.send("resources/templates/list", json!({})).result();
        let entries = list["resourceTemplates"].as_array().unwrap();
        for template in ["db://two/{id}", "greenroom://two/notes://{id}"] {
            assert!(entries.iter().any(|entry| entry["uriTemplate"] == template), "{list}");
            assert_reads(&client, &template.replace("{id}", "7"), "two");
        }
        assert_eq!(one.received("resources/read"), []);
    });
}

#[test]
fn a_uri_that_shows_only_in_a_result_or_in_meta_can_be_read() {
    with_two_servers(|_, gateway, kind| {
        let client = gateway.user("alice").connect(kind);
        for label in ["two", "one"] {
            let (link, app) =
                (format!("unlisted://{label}/link"), format!("unlisted://{label}/app"));
            let result = json!({
                "content": [{"type": "resource_link", "name": "link", "uri": link}],
                "_meta": {"ui": {"resourceUri": app}},
            });
            let seen = client.call(&format!("{label}_result"), json!({"result": result})).result();
            for uri in [&seen["content"][0]["uri"], &seen["_meta"]["ui"]["resourceUri"]] {
                assert_reads(&client, uri.as_str().unwrap(), label);
            }
        }
    });
}

#[test]
fn a_link_in_a_result_leads_to_its_own_server_even_when_another_lists_the_same_uri() {
    with_two_servers(|_, gateway, kind| {
        let client = gateway.user("alice").connect(kind);
        for label in ["two", "one"] {
            let result =
                json!({"content": [{"type": "resource_link", "name": "a", "uri": README}]});
            let seen = client.call(&format!("{label}_result"), json!({"result": result})).result();
            assert_reads(&client, seen["content"][0]["uri"].as_str().unwrap(), label);
        }
    });
}

#[test]
fn an_app_that_only_a_tools_entry_names_can_be_read_before_any_call() {
    each(ERAS, |era| {
        let [one, two] = ["one", "two"].map(|label| {
            let meta = json!({"_meta": {"ui": {"resourceUri": format!("unlisted://{label}/app")}}});
            let script = Script { tools: Some(vec![tool("show").with(meta)]), ..Script::default() };
            Fixture::scripted(Transport::Stdio, era, script.labelled(label))
        });
        let gateway =
            Gateway::ready(json!({"mcpServers": {"one": one.entry(), "two": two.entry()}}));
        for kind in Kind::ALL {
            assert_reads(&gateway.client(kind), "unlisted://two/app", "two");
        }
    });
}

#[test]
fn a_forbidden_server_causes_no_clash_and_is_never_read() {
    with_two_servers(|[_, two], gateway, kind| {
        let client = gateway.user("bob").connect(kind);
        assert_eq!(uris(&client), ["file:///one.md", README]);
        assert_reads(&client, README, "one");
        let refusal = |uri: &str| {
            let reply = client.send("resources/read", json!({"uri": uri}));
            reply.error().to_string().replace("two", "six")
        };
        for uri in ["file:///two.md", "db://two/7", "unlisted://two/a", "greenroom://two/notes://7"]
        {
            assert_eq!(refusal(uri), refusal(&uri.replace("two", "six")));
        }
        assert_eq!(two.received("resources/read"), []);
    });
}

#[test]
fn a_missing_resource_is_named_in_an_error_that_the_clients_era_knows() {
    each(ERAS, |era| {
        let (_servers, gateway) = two_servers(era);
        for kind in Kind::ALL {
            let relayed = if kind != Kind::Modern && era == Era::Legacy { -32002 } else { -32602 };
            // On the merged route it is no one server's error, but a name that cannot be routed.
            for (path, code) in [("/mcp/one", relayed), ("/mcp", -32602)] {
                let client = gateway.user("alice").at(path).connect(kind);
                let reply = client.send("resources/read", json!({"uri": "absent://a"}));
                assert_eq!(reply.assert_error(200, code).error()["data"]["uri"], "absent://a");
            }
        }
    });
}

#[test]
fn an_update_of_a_clashing_uri_comes_in_the_form_that_was_subscribed_to() {
    each(ERAS, |era| {
        let (_servers, gateway) = two_servers(era);
        for kind in STREAMING {
            let client = gateway.user("alice").connect(kind);
            let mut stream = client.listen(&["greenroom://two/fixture://readme"]);
            client.call("two_announce", json!({"uri": README})).result();
            assert_eq!(stream.until(UPDATED)["params"]["uri"], "greenroom://two/fixture://readme");
        }
    });
}

#[test]
fn when_every_server_is_tried_an_answer_goes_only_to_the_one_that_asked() {
    let asking =
        json!({"resultType": "input_required", "inputRequests": {"pin": {"method": ELICIT}}});
    each([asking.clone(), asking.with(json!({"requestState": "own"}))], |asking| {
        let ([one, two], gateway) = two_servers(Era::Modern);
        let reply = Fault::raw(&format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{asking}}}"#));
        one.rescript(|script| drop(script.faults.insert("resources/read".into(), reply)));
        let client = gateway.user("alice").capabilities(all_capabilities()).connect(Kind::Modern);
        let read = client.request("resources/read", json!({"uri": "unlisted://one/a"}));
        let retry = returning(&read, &read.send().result(), |_| accept("secret"));
        retry
            .clone()
            .edit(|message| message["params"]["requestState"] = Value::Null)
            .send()
            .result();
        two.wait_for(2, "resources/read");

        one.rescript(|script| script.faults.clear());
        assert_eq!(retry.send().result()["contents"][0]["text"], "one");
        let params = one.received("resources/read").pop().unwrap().json()["params"].take();
        assert_eq!(params["inputResponses"]["pin"], accept("secret"));
        assert_eq!(params["requestState"], asking["requestState"]);
        client.assert_echoes("two_echo");
        assert_eq!(two.received("resources/read").len(), 2);
        assert!(two.traffic().iter().all(|it| !it.text.contains("secret")));
    });
}
