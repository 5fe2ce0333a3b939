//! What holds of a tool holds at every entrance.

use crate::support::*;

#[test]
fn no_entrance_reaches_a_denied_tool_or_skips_a_hook_or_a_limit() {
    avoid_end_of(DAY);
    each(Entrance::ALL.to_vec(), |entrance| {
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
        let gateway = entrance.gateway(json!({
            "mcpServers": {"fx": fixture.entry().with(json!({"denyTools": ["whoami"]}))},
            "groups": {"eng": {"denyTools": ["fx/log"], "toolLimits": {"fx/sleep": {"requestsPerDay": 0}}}},
            "hooks": hooks,
        }));
        let call = |tool| entrance.call(&gateway, tool, json!({"text": "raw"}));
        for denied in ["whoami", "log", "ECHO"] {
            assert_eq!(call(denied)["error"]["code"], -32602, "{denied}");
        }
        assert!(call("sleep").to_string().contains("requestsPerDay of 0 for fx/sleep"));
        assert_eq!(call("count")["result"]["isError"], true);
        assert!(fixture.received("tools/call").is_empty());
        assert_eq!(call("echo")["result"]["was"]["content"][0]["text"], "checked");
    });
}
