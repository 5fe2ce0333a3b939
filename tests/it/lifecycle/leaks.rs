//! Tests that nothing is left behind, whichever process dies. These tests read Linux's `/proc`.

use super::*;

#[test]
fn two_hundred_crashes_leave_no_zombie_descriptor_or_process() {
    const SERVERS: usize = 10;
    const CRASHES: usize = 20;
    let fixture =
        Fixture::stdio(Script::default().quirk(Quirk::Grandchild).quirk(Quirk::Unrecorded));
    let servers: serde_json::Map<_, _> =
        (0..SERVERS).map(|n| (format!("s{n}"), fixture.entry())).collect();
    let gateway = Gateway::ready(json!({"mcpServers": servers}));
    let (pid, client) = (gateway.pid(), gateway.client(Kind::Bare));
    let before = descriptors(pid);

    each(servers.keys(), |name| {
        for crash in 1..=CRASHES {
            // An answered call resets the backoff.
            client.assert_echoes(&format!("{name}_echo"));
            if crash % 2 == 0 {
                signal(gateway.server_pid(name), Signal::KILL);
            } else {
                client.call(&format!("{name}_crash"), json!({})).assert_error(200, -32603);
            }
            gateway.wait_for_server(name, |it| it["state"] == "ready" && it["restarts"] == crash);
        }
    });
    assert_eq!(fixture.starts().len(), SERVERS + 200);
    assert_eq!((children(pid), fixture.running().len()), (SERVERS, SERVERS));
    eventually("each has one grandchild", || fixture.running_grandchildren().len() == SERVERS);
    eventually("no more descriptors are open than at first", || descriptors(pid) <= before);
}

#[test]
fn a_bursts_connections_close_though_a_stream_stays_open_and_another_server_is_busy() {
    const CALLS: usize = 40;
    each([Era::Legacy, Era::Modern], |era| {
        let (fixture, busy) =
            (Fixture::new(Transport::Http, era), Fixture::http(Script::default()));
        let servers = json!({"fx": fixture.entry(), "busy": busy.entry()});
        let gateway = Gateway::ready(json!({"mcpServers": servers}));
        let client = gateway.client(Kind::Bare);
        ["fx_echo", "busy_echo"].into_iter().for_each(|tool| client.assert_echoes(tool));
        let before = descriptors(gateway.pid());

        let call = client.call_request("fx_barrier", json!({"count": CALLS}));
        let calls: Vec<_> = (0..CALLS).map(|_| call.start()).collect();
        calls.into_iter().for_each(|mut call| drop(call.finish().result()));
        // One connection stays with one worker, and so with one of its pools.
        let echo = client.call_request("busy_echo", json!({}));
        let mut kept = echo.start();
        kept.finish().result();
        eventually("the connections are closed", || {
            kept.then(&echo).unwrap().result();
            descriptors(gateway.pid()) <= before + 1
        });
    });
}

#[test]
fn no_server_outlives_a_killed_gateway_whatever_it_does_to_get_away() {
    each([true, false], |sandbox| {
        let fixture = Fixture::stdio(stubborn().quirk(Quirk::Grandchild));
        let wrapper = json!(["--wait", "--fork", "env", "-i", Fixture::program()]);
        let args: Vec<String> = [serde_json::from_value(wrapper).unwrap(), fixture.args()].concat();
        let mut gateway =
            Gateway::ready(only(json!({"command": "setsid", "args": args, "sandbox": sandbox})));
        let alive = || fixture.running().len() + fixture.running_grandchildren().len();
        eventually("both processes run", || alive() == 2);
        gateway.stop(Signal::KILL);
        eventually("both are gone", || alive() == 0);
    });
}

#[test]
fn what_a_killed_launcher_left_running_is_ended_by_the_next_gateway_and_nothing_else_is() {
    let [ours, theirs] = [(); 2].map(|()| Fixture::stdio(stubborn().quirk(Quirk::Grandchild)));
    let (mut gateway, mut neighbour) = (Gateway::serving(&ours), Gateway::serving(&theirs));
    let alive = |fixture: &Fixture| fixture.running().len() + fixture.running_grandchildren().len();
    eventually("all four processes run", || alive(&ours) + alive(&theirs) == 4);
    gateway.kill_with_launcher("fx");
    neighbour.kill_with_launcher("fx");
    eventually("only the grandchildren are left", || (alive(&ours), alive(&theirs)) == (1, 1));

    gateway.write_config(&json!({}));
    gateway.launch();
    eventually("ours is gone", || alive(&ours) == 0);
    assert_eq!(alive(&theirs), 1);
}
