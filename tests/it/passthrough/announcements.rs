//! Tests changes to lists and resources, on the legacy GET stream and on `subscriptions/listen`.

use super::TOPOLOGY;
use super::test_env::*;
use crate::support::*;

const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
const NOTE: &str = "fixture://notes/1";

/// Gives the server a new entry in one list, and has it say so.
fn change(fixture: &Fixture, announcer: &Client, tool: &str, list: &str) {
    fixture.wait_for_event(|event| *event == Event::Listening);
    fixture.rescript(|script| {
        let entries = Some(vec![crate::support::tool("new").with(json!({"uri": "a://new"}))]);
        match list {
            "tools" => script.tools = entries,
            "prompts" => script.prompts = entries,
            _ => script.resources = entries,
        }
    });
    announcer.call(tool, json!({"list": list})).result();
}

#[track_caller]
fn update(test_env: &TestEnv, user: &str, uri: &str) {
    test_env.client(user, Kind::Modern).call("fx_announce", json!({"uri": uri})).result();
}

#[test]
fn a_changed_list_is_announced_once_it_can_be_fetched() {
    each_pair(json!({}), |test_env, kind| {
        let client = test_env.client("alice", kind);
        let mut stream = client.listen(&[]);
        for (list, name) in [("prompts", "fx_new"), ("resources", "new"), ("tools", "fx_new")] {
            change(&test_env.fixture, &client, "fx_announce", list);
            // The gateway's own instance may hear of it before the user's, so a notice can come early.
            // One must still come once the list is there, or the wait fails.
            let changed = format!("notifications/{list}/list_changed");
            stream.until(&changed);
            while client.send(&format!("{list}/list"), json!({})).names(list) != [name] {
                stream.until(&changed);
            }
        }
    });
}

#[test]
fn a_change_on_a_server_that_the_stream_does_not_cover_is_not_announced() {
    each(STREAMING, |kind| {
        let [open, closed] = [(); 2].map(|()| Fixture::stdio(Script::default()));
        let gateway = TOPOLOGY.ready(json!({
            "mcpServers": {"open": open.entry(), "closed": closed.entry()},
            "groups": {"narrow": {"mcpServers": ["open"]}},
            "users": [user("bob", "narrow")],
        }));
        let admin = gateway.client(kind);
        let mut everything = admin.listen(&[]);
        let narrow = [gateway.user("bob"), gateway.admin().at("/mcp/open")];
        let narrow = narrow.map(|caller| caller.connect(kind).listen(&[]));
        change(&closed, &admin, "closed_announce", "tools");
        everything.until(TOOLS_CHANGED);
        change(&open, &admin, "open_announce", "prompts");
        for mut stream in narrow {
            assert_eq!(
                stream.next_message().unwrap()["method"],
                "notifications/prompts/list_changed"
            );
        }
    });
}

#[test]
fn a_subscriber_hears_of_its_own_resources_alone() {
    each_pair(json!({"isolation": "shared"}), |test_env, kind| {
        let mut streams = [("alice", README), ("bob", NOTE)]
            .map(|(user, uri)| (test_env.client(user, kind).listen(&[uri]), uri));
        [README, NOTE, README, NOTE].into_iter().for_each(|uri| update(test_env, "alice", uri));
        for (stream, uri) in &mut streams {
            assert_eq!([(); 2].map(|()| stream.until(UPDATED)["params"]["uri"].take()), [*uri; 2]);
        }
    });
}

#[test]
fn the_server_is_unsubscribed_only_when_the_last_subscriber_leaves() {
    let test_env = TestEnv::on_a_pipe(Era::Legacy);
    let alice = test_env.client("alice", Kind::Legacy);
    let mut hers = alice.listen(&[README, NOTE]);
    let mut his = test_env.client("bob", Kind::Modern).listen(&[README]);
    alice.send("resources/unsubscribe", json!({"uri": README})).result();
    [README, NOTE].into_iter().for_each(|uri| update(&test_env, "bob", uri));
    assert_eq!(his.until(UPDATED)["params"]["uri"], README);
    assert_eq!(hers.until(UPDATED)["params"]["uri"], NOTE);
    assert_eq!(test_env.fixture.received("resources/unsubscribe"), []);

    drop(his);
    assert_eq!(
        test_env.fixture.wait_for(1, "resources/unsubscribe")[0].json()["params"]["uri"],
        README
    );
    alice.http("DELETE").send();
    assert_eq!(
        test_env.fixture.wait_for(2, "resources/unsubscribe")[1].json()["params"]["uri"],
        NOTE
    );
}

#[test]
fn a_subscription_outlives_a_restart_of_its_server() {
    each(ERAS.map(|era| STREAMING.map(|kind| (era, kind))).concat(), |(era, kind)| {
        let test_env = TestEnv::on_a_pipe(era);
        let mut stream = test_env.client("alice", kind).listen(&[README]);
        test_env.gateway.admin().post("/admin/api/servers/fx/restart").ok();
        let pid = test_env.fixture.running().pop().unwrap();
        eventually("the new process is subscribed to", || {
            test_env.fixture.event_log().iter().any(|entry| {
                entry.pid == pid
                    && matches!(&entry.event, Event::Received(it) if it.text.contains(README))
            })
        });
        // A server misses an update that comes between its receiving a subscription and accepting it.
        std::thread::scope(|scope| {
            let listener = scope.spawn(|| stream.until(UPDATED));
            eventually("an update arrives", || {
                update(&test_env, "alice", README);
                listener.is_finished()
            });
            assert_eq!(listener.join().unwrap()["params"]["uri"], README);
        });
    });
}

#[test]
fn a_modern_subscription_gets_only_what_it_asked_for_marked_with_its_own_id() {
    each(ERAS, |era| {
        let test_env = TestEnv::on_a_pipe(era);
        let client = test_env.client("alice", Kind::Modern);
        let filter = json!({"promptsListChanged": true, "resourceSubscriptions": [README]});
        let listen = client.request("subscriptions/listen", json!({"notifications": filter}));
        let mut stream = with_id(listen, "mine").start();
        let mut expect = |method: &str| {
            let message = stream.next_message().unwrap();
            assert_eq!(message["method"], method);
            assert_eq!(message["params"]["_meta"][SUBSCRIPTION_ID], "mine");
            message
        };
        let acknowledgement = expect("notifications/subscriptions/acknowledged");
        assert_eq!(acknowledgement["params"]["notifications"], filter);
        let mut everything = client.listen(&[]);
        change(&test_env.fixture, &client, "fx_announce", "tools");
        everything.until(TOOLS_CHANGED);
        change(&test_env.fixture, &client, "fx_announce", "prompts");
        expect("notifications/prompts/list_changed");
        update(&test_env, "alice", README);
        expect(UPDATED);
    });
}
