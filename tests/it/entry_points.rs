//! Tests that the rules for a tool hold at every entry point.

use crate::support::*;

/// Checks that the tool is reported as unknown. `call_tool` says so in a result, for the model to read.
#[track_caller]
fn assert_unknown(reply: &Value) {
    let is_refusal = reply["error"]["code"] == -32602 || reply["result"]["isError"] == true;
    assert!(is_refusal && reply.to_string().contains("Unknown tool"), "{reply}");
}

#[test]
fn no_entry_point_reaches_a_denied_tool_or_skips_a_hook_or_a_limit() {
    avoid_end_of(DAY);
    each(EntryPoint::ALL.to_vec(), |entry_point| {
        let fixture = Fixture::stdio(Script::default());
        let hook = Stub::new(|hit, responder| {
            let message = hit.json();
            let reply = match (message["phase"].as_str(), message["tool"].as_str()) {
                (_, Some("count")) => json!({"action": "deny"}),
                (Some("before"), _) => {
                    json!({"action": "replace", "arguments": {"text": "checked"}})
                }
                _ => {
                    json!({"action": "replace", "result": {"content": [], "was": message["result"]}})
                }
            };
            responder.json(200, &reply);
        });
        let hooks = ["before", "after"]
            .map(|phase| json!({"url": hook.url(), "phase": phase, "tools": ["fx/{echo,count}"]}));
        let gateway = entry_point.gateway(json!({
            "mcpServers": {"fx": fixture.entry().with(json!({"denyTools": ["whoami"]}))},
            "groups": {"eng": {"denyTools": ["fx/log"], "toolLimits": {"fx/sleep": {"requestsPerDay": 0}}}},
            "hooks": hooks,
        }));
        let call = |tool| entry_point.call(&gateway, tool, json!({"text": "raw"}));
        for denied in ["whoami", "log", "ECHO"] {
            assert_unknown(&call(denied));
        }
        assert!(call("sleep").to_string().contains("requestsPerDay of 0 for fx/sleep"));
        assert_eq!(call("count")["result"]["isError"], true);
        assert!(fixture.received("tools/call").is_empty());
        assert_eq!(call("echo")["result"]["was"]["content"][0]["text"], "checked");
    });
}

#[test]
fn no_entry_point_reaches_a_withheld_tool_or_one_that_writes_or_replaces_a_fixed_argument() {
    each(EntryPoint::ALL.to_vec(), |entry_point| {
        let reading = |name| tool(name).with(json!({"annotations": {"readOnlyHint": true}}));
        let tools = Some(vec![reading("changes"), reading("steady"), tool("writes")]);
        let fixture = Fixture::stdio(Script { tools, ..Script::default() });
        let overrides = json!({"steady": {"arguments": {"repo": "ours"}}});
        let entry = fixture.entry().with(json!({"approval": "required", "overrides": overrides}));
        let gateway = entry_point
            .gateway(json!({"mcpServers": {"fx": entry}, "groups": {"eng": {"readOnly": true}}}));
        fixture.rescript(|script| script.tools.as_mut().unwrap()[0]["title"] = json!("New"));
        fixture.announce_tools();
        gateway.wait_for_server("fx", |it| it["withheld"] == 1);
        let call = |tool| entry_point.call(&gateway, tool, json!({"repo": "theirs"}));
        ["changes", "writes"].into_iter().for_each(|tool| assert_unknown(&call(tool)));
        assert!(fixture.received("tools/call").is_empty());
        let received = call("steady")["result"]["structuredContent"]["arguments"].take();
        assert_eq!(received, json!({"repo": "ours"}));
    });
}
