//! Tests `search_tools` and `call_tool` in place of a catalog, and what a catalog costs.

use crate::passthrough::test_env::*;
use crate::support::*;

fn offering(tools: &[(&str, &str)]) -> Fixture {
    let described = |(name, text): &(&str, &str)| tool(name).with(json!({"description": text}));
    Fixture::stdio(Script {
        tools: Some(tools.iter().map(described).collect()),
        ..Script::default()
    })
}

fn office() -> Fixture {
    offering(&[
        ("getInvoice", "Fetches one bill"),
        ("send-mail", "Delivers messages"),
        ("send_mail_later", "Send mail, send mail later"),
        ("shred", "Destroys a letter"),
    ])
}

fn config(entry: Value, rules: Value) -> Value {
    json!({
        "mcpServers": {"fx": entry},
        "groups": {"eng": json!({"toolSearch": true}).with(rules)},
        "users": [user("alice", "eng")],
    })
}

fn alice(gateway: &Gateway, kind: Kind) -> Client {
    gateway.user("alice").capabilities(all_capabilities()).connect(kind)
}

#[track_caller]
fn found(client: &Client, query: &str) -> Vec<String> {
    let tools = client.call("search_tools", json!({"query": query})).structured()["tools"].take();
    tools.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().into()).collect()
}

fn wrap(name: &str, arguments: Value) -> Value {
    json!({"name": name, "arguments": arguments})
}

#[track_caller]
fn complaint(client: &Client, tool: &str, arguments: Value) -> String {
    let result = client.call(tool, arguments).result();
    assert_eq!(result["isError"], true, "{result}");
    result["content"][0]["text"].as_str().unwrap().into()
}

#[test]
fn the_list_is_two_tools_and_those_always_listed_whatever_the_servers() {
    let fixture = office();
    let rules = json!({"alwaysTools": ["fx/get*", "fx/shred"], "denyTools": ["fx/shred"]});
    let config = config(fixture.entry(), rules);
    let gateway = Gateway::ready(config.clone());
    let client = alice(&gateway, Kind::Modern);
    assert_eq!(client.tool_names(), ["call_tool", "fx_getInvoice", "search_tools"]);
    let before = client.list_tools().result();
    assert_eq!(gateway.user("alice").at("/mcp/fx").connect(Kind::Bare).tool_names().len(), 3);

    let more = offering(&[("juggle", "")]);
    gateway.write_config(&config.with(json!({"mcpServers": {"more": more.entry()}})));
    gateway.admin().post("/admin/api/reload").ok();
    eventually("the new server is searched", || found(&client, "juggling") == ["more_juggle"]);
    assert_eq!(client.list_tools().result(), before);
}

#[test]
fn words_are_split_and_stemmed_and_an_exact_name_comes_first() {
    let fixture = office();
    let gateway = Gateway::ready(config(fixture.entry(), json!({})));
    let client = alice(&gateway, Kind::Bare);
    assert_eq!(found(&client, "invoices"), ["fx_getInvoice"]);
    assert_eq!(found(&client, "delivering"), ["fx_send-mail"]);
    assert_eq!(found(&client, "send mail")[0], "fx_send_mail_later");
    for name in ["send-mail", " fx_send-mail "] {
        assert_eq!(found(&client, name)[0], "fx_send-mail");
    }
    assert!(found(&client, "zebra").is_empty());
    let limited = |limit| json!({"query": "mail", "limit": limit});
    for (limit, count) in [(json!(1), 1), (json!(1.0), 1), (json!("1"), 1), (json!(null), 2)] {
        let found = client.call("search_tools", limited(limit)).structured()["tools"].take();
        assert_eq!(found.as_array().unwrap().len(), count);
    }
    for bad in [json!({}), json!({"query": " "}), limited(json!(51)), limited(json!(1.5))] {
        complaint(&client, "search_tools", bad);
    }
}

#[test]
fn a_search_gives_curated_definitions_as_they_would_be_listed() {
    let fixture = office();
    let overrides =
        json!({"overrides": {"shred": {"name": "bin", "description": "Recycles mail"}}});
    let gateway = Gateway::ready(config(fixture.entry().with(overrides), json!({})));
    for kind in Kind::ALL {
        let asked = json!({"query": "recycle bin mail", "limit": 1});
        let reply = alice(&gateway, kind).call("search_tools", asked);
        let listed = gateway.client(kind).list_tools().result()["tools"][0].take();
        assert_eq!(reply.structured(), json!({"tools": [listed]}));
        assert_eq!(serde_json::from_str::<Value>(&reply.text()).unwrap(), reply.structured());
    }
}

#[test]
fn a_denied_tool_is_not_found_called_or_suggested() {
    let fixture = office();
    let gateway = Gateway::ready(config(fixture.entry(), json!({"denyTools": ["fx/shred"]})));
    let client = alice(&gateway, Kind::Legacy);
    assert_eq!(found(&client, "shred bill"), ["fx_getInvoice"]);
    let said = ["fx_shred", "fx_shrek"]
        .map(|name| complaint(&client, "call_tool", wrap(name, json!({}))).replacen(name, "", 1));
    assert!(said[0] == said[1] && !said[1].contains("shred"), "{said:?}");
    assert!(fixture.received("tools/call").is_empty());
}

#[test]
fn slips_are_explained_and_arguments_may_be_a_string() {
    let fixture = office();
    let gateway = Gateway::ready(config(fixture.entry(), json!({})));
    let client = alice(&gateway, Kind::Bare);
    for (arguments, words) in [
        (wrap("fx_get_invoice", json!({})), "Did you mean: fx_getInvoice"),
        (wrap("shred", json!({})), "Did you mean: fx_shred"),
        (wrap("call_tool", wrap("fx_shred", json!({}))), "cannot call itself"),
        (wrap("fx_shred", json!("[1]")), "must be a JSON object"),
        (json!({"name": "fx_shred", "id": 1}), "put the tool's own in `arguments`"),
    ] {
        let said = complaint(&client, "call_tool", arguments);
        assert!(said.contains(words), "{said}");
    }
    assert!(fixture.received("tools/call").is_empty());
    let reply = client.call("call_tool", wrap("fx_shred", json!("{\n \"id\": 7\n}\n")));
    assert_eq!(reply.structured()["arguments"], json!({"id": 7}));
}

#[test]
fn a_search_wakes_no_server_and_finds_its_placeholder() {
    let fixture = office();
    let gateway = Gateway::start(config(fixture.entry().with(json!({"start": "lazy"})), json!({})));
    let client = alice(&gateway, Kind::Legacy);
    assert_eq!(client.tool_names(), ["call_tool", "search_tools"]);
    assert_eq!(found(&client, "fx"), ["fx_connect"]);
    assert!(fixture.starts().is_empty());
    assert!(client.call("call_tool", json!({"name": "fx_connect"})).text().contains("is running"));
    assert_eq!(found(&client, "invoice"), ["fx_getInvoice"]);
}

#[test]
fn progress_questions_mirrors_and_cancellation_pass_through() {
    each(SERVER_KINDS, |(transport, era)| {
        let fixture = Fixture::new(transport, era);
        let test_env =
            TestEnv { gateway: Gateway::ready(config(fixture.entry(), json!({}))), fixture };
        for kind in STREAMING {
            let client = alice(&test_env.gateway, kind);
            let reply = tracked(&client, "call_tool", wrap("fx_progress", json!({}))).send();
            assert_eq!(reply.notifications(PROGRESS).len(), 3);
            let ask = client.call_request("call_tool", wrap("fx_ask", json!({"rounds": 2})));
            assert_eq!(answers_in(&converse(&client, &ask, &accept("me")).1).len(), 2);
            let regional = wrap("fx_regional", json!({"region": "north"}));
            assert_eq!(client.call("call_tool", regional).text(), "north");
        }
        let client = alice(&test_env.gateway, Kind::Legacy);
        let hang = client.call_request("call_tool", wrap("fx_hang", json!({})));
        cancel(&client, test_env.begin(&hang));
        test_env.wait_for_cancelled_call();
    });
}

#[test]
fn a_wrapped_call_may_be_a_task_unless_a_hook_must_see_its_result() {
    let tasks = json!({"tasks": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}});
    let hook = Stub::new(|_, reply| reply.json(200, &json!({"action": "allow"})));
    each([(Era::Legacy, Kind::Legacy), (Era::Modern, Kind::Modern)], |(era, kind)| {
        let fixture = Fixture::new(Transport::Stdio, era);
        let hooks = json!([{"url": hook.url(), "phase": "after", "tools": ["seen/*"]}]);
        let more = json!({"mcpServers": {"seen": fixture.entry()}, "hooks": hooks});
        let gateway = Gateway::ready(config(fixture.entry(), json!({})).with(more));
        let client = gateway.user("alice").capabilities(tasks.clone()).connect(kind);
        let run = |name| {
            let arguments = wrap(name, json!({"text": "done"}));
            client.send("tools/call", wrap("call_tool", arguments).with(json!({"task": {}})))
        };
        assert_eq!(run("seen_job").text(), "done");
        let begun = run("fx_job").result();
        let task = json!({"taskId": begun.get("task").unwrap_or(&begun)["taskId"]});
        let collect = if era == Era::Legacy { "tasks/result" } else { "tasks/get" };
        eventually("it completes", || client.send(collect, task.clone()).body.contains("done"));
        gateway.client(kind).send(collect, task).assert_error(200, -32602);
    });
}

#[test]
fn a_questions_state_is_good_for_one_inner_tool() {
    let fixture = Fixture::new(Transport::Stdio, Era::Modern);
    let gateway = Gateway::ready(config(fixture.entry(), json!({})));
    let client = alice(&gateway, Kind::Modern);
    let asked = client.call("call_tool", wrap("fx_ask", json!({}))).result();
    let other = client.call_request("call_tool", wrap("fx_echo", json!({})));
    returning(&other, &asked, |_| accept("me")).send().assert_says("requestState is not valid");
}

#[test]
fn a_wrapped_call_is_one_request_recorded_under_its_tool() {
    avoid_end_of(DAY);
    let fixture = office();
    let gateway = Gateway::ready(config(fixture.entry(), json!({"limits": {"requestsPerDay": 2}})));
    let call = || alice(&gateway, Kind::Bare).call("call_tool", wrap("fx_shred", json!({})));
    assert_eq!([(); 3].map(|()| call().has_result()), [true, true, false]);
    let calls = gateway.admin().get("/admin/api/calls").ok().to_string();
    assert!(calls.contains(r#""tool":"shred""#) && !calls.contains("call_tool"), "{calls}");
}

#[test]
fn a_wrapped_call_meets_its_tools_limit_and_hooks() {
    avoid_end_of(DAY);
    let (fixture, hook) = (office(), Stub::new(|_, reply| reply.json(500, &json!({}))));
    let limits = json!({"toolLimits": {"fx/shred": {"requestsPerDay": 1}}});
    let hooks =
        json!({"hooks": [{"url": hook.url(), "tools": ["fx/getInvoice"], "phase": "before"}]});
    let gateway = Gateway::ready(config(fixture.entry(), limits).with(hooks));
    let call = |name| alice(&gateway, Kind::Bare).call("call_tool", wrap(name, json!({})));
    assert_eq!([(); 2].map(|()| call("fx_shred").has_result()), [true, false]);
    call("fx_getInvoice");
    assert_eq!((hook.hits().len(), fixture.received("tools/call").len()), (1, 1));
}

#[test]
fn a_model_finds_what_words_cannot_and_words_stand_in_while_it_is_down() {
    let stub = Stub::new(|hit, reply| {
        let texts: Vec<String> = serde_json::from_value(hit.json()["input"].take()).unwrap();
        let embed = |(index, text): (usize, &String)| {
            let near = text.contains("Destroys") || text == "obliterate";
            json!({"index": index, "embedding": if near { [2, 0] } else { [0, 3] }})
        };
        let data: Vec<Value> = texts.iter().enumerate().map(embed).rev().collect();
        reply.json(if texts == ["invoice"] { 500 } else { 200 }, &json!({"data": data}));
    });
    let fixture = office();
    let provider = json!({"type": "openai", "baseUrl": stub.url(), "models": ["m"]});
    let models = json!({"providers": {"p": provider}, "toolSearchModel": "p/m"});
    let gateway = Gateway::ready(config(fixture.entry(), json!({})).with(models));
    let client = alice(&gateway, Kind::Bare);
    eventually("the model is used", || found(&client, "obliterate") == ["fx_shred"]);

    fixture.rescript(|script| script.tools.as_mut().unwrap().push(tool("juggle")));
    gateway.admin().post("/admin/api/servers/fx/restart").ok();
    eventually("the new tool is embedded", || found(&client, "juggle").len() > 1);
    let sent = stub.hits().into_iter().filter(|hit| hit.json().to_string().contains("Destroys"));
    assert_eq!(sent.count(), 1);
    assert_eq!(found(&client, "invoice"), ["fx_getInvoice"]);
}

#[test]
fn the_model_may_be_geminis() {
    let stub = Stub::new(|hit, reply| {
        let embed = |request: &Value| {
            let text = request["content"]["parts"][0]["text"].as_str().unwrap();
            let near = text.contains("Destroys") || text == "obliterate";
            json!({"values": if near { [2, 0] } else { [0, 3] }})
        };
        let all: Vec<_> = hit.json()["requests"].as_array().unwrap().iter().map(embed).collect();
        reply.json(200, &json!({"embeddings": all}));
    });
    let fixture = office();
    let provider =
        json!({"type": "gemini", "baseUrl": stub.url(), "apiKey": "its-key", "models": ["m"]});
    let config = config(fixture.entry(), json!({"toolSearchModel": "p/m"}));
    let gateway = Gateway::ready(config.with(json!({"providers": {"p": provider}})));
    let client = alice(&gateway, Kind::Bare);
    eventually("the model is used", || {
        found(&client, "obliterate").starts_with(&["fx_shred".into()])
    });
    let hit = stub.hits().remove(0);
    assert_eq!(hit.path, "/v1beta/models/m:batchEmbedContents");
    assert_eq!(hit.header("x-goog-api-key"), Some("its-key"));
}

#[test]
fn the_cost_of_each_server_is_shown() {
    let (fixture, wordy) = (office(), offering(&[("talk", &"word ".repeat(800))]));
    let more = json!({"mcpServers": {"wordy": wordy.entry()}});
    let gateway = Gateway::ready(config(fixture.entry(), json!({})).with(more));
    let (url, key) = (gateway.url(), key_of("alice"));
    let mut command = gateway.command(&["tools", "--cost", "--json", "--url", &url]);
    let output = command.env("GREENROOM_KEY", key).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).expect("a report");
    let tokens = |cost: &Value| cost["tokens"].as_u64().unwrap();
    let [first, second] = [0, 1].map(|row| tokens(&report["servers"][row]));
    assert_eq!(report["servers"][0]["name"], "wordy");
    assert_eq!(report["total"], json!({"tools": 5, "tokens": first + second}));
    assert_eq!(report["listed"]["tools"], 2);
    for estimate in [first, tokens(&gateway.server("wordy"))] {
        assert!((1000..1050).contains(&estimate), "{estimate}");
    }
}
