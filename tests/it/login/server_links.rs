//! Tests that a server's own links reach a user only from an instance that no other user shares.

use crate::passthrough::test_env::*;
use crate::support::*;

fn page() -> Value {
    json!({"mode": "url", "message": "Sign in", "url": "https://example.com/in", "elicitationId": "e"})
}

#[test]
fn a_shared_instance_cannot_send_one_of_its_users_to_a_page() {
    each(ERAS, |era| {
        for kind in STREAMING {
            // The refused call is cancelled, and a question that follows on the same pipe might still be its own.
            let test_env = TestEnv::on_a_pipe(era);
            let reply = test_env.client("alice", kind).call("fx_ask", json!({"params": page()}));
            assert!(reply.body.contains("isolation: user"), "{reply:?}");
            assert!(!reply.body.contains("example.com"), "{reply:?}");
        }
    });
}

#[test]
fn an_instance_with_one_user_can() {
    let fixture = Fixture::stdio(Script::default());
    let alone = Gateway::ready(json!({
        "mcpServers": {"fx": fixture.entry()},
        "groups": {"all": {}, "none": {"mcpServers": []}},
        "users": [user("alice", "all"), user("bob", "none")],
    }));
    let apart = Gateway::for_two_users(fixture.entry().with(json!({"isolation": "user"})));
    for gateway in [alone, apart] {
        let client = gateway.user("alice").capabilities(all_capabilities()).connect(Kind::Legacy);
        let call = client.call_request("fx_ask", json!({"params": page()}));
        let accepted = json!({"action": "accept"});
        assert_eq!(answers_in(&converse(&client, &call, &accepted).1), [accepted]);
    }
}
