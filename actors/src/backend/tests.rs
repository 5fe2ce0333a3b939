//! Tests what the binary cannot be made to do at will: panic in an actor, or be late to see an
//! instance end.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message};
use greenroom_net::CallError;
use greenroom_protocol::spec::{Command, ServerSpec, Transport};
use greenroom_protocol::{Json, Object};
use greenroom_storage::Store;

use super::{Backend, BackendActor, State};
use crate::*;

struct Panic;

impl Message for Panic {
    type Result = ();
}

impl Handler<Panic> for BackendActor {
    type Result = ();

    fn handle(&mut self, _: Panic, _: &mut Context<Self>) {
        panic!("a bug in the actor");
    }
}

const HEX: &str = "9f86d081884c7d659a2feaa0c55ad015";

/// A server that never answers `hang`, answers `fail` with an error, and all else with its pid.
const SERVER: &str = r#"
while read -r line; do
  case $line in *'"hang"'*) continue ;; *'"id":'*) ;; *) continue ;; esac
  id=${line#*\"id\":}
  case $line in *'"fail"'*) echo "{\"id\":${id%%,*},\"error\":{\"message\":\"$ACME\"}}"; continue ;; esac
  echo "{\"id\":${id%%,*},\"result\":{\"tools\":[],\"pid\":$$,\"acme\":\"$ACME\"}}"
done"#;

fn spec(name: &str) -> ServerSpec {
    ServerSpec::new(
        name,
        Transport::Stdio(Command {
            sandbox: None,
            env: [("ACME".into(), HEX.into())].into(),
            ..Command::new("sh", ["-c", SERVER])
        }),
    )
}

fn with_servers<const N: usize>(names: [&str; N], test: impl AsyncFnOnce([&Backend; N])) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    actix::System::new().block_on(async {
        let supervisor = Supervisor::new(&store, Vec::new(), Default::default()).unwrap().start();
        let applied = supervisor.send(Apply(names.map(spec).into())).await.unwrap();
        assert_eq!(applied.backends.len(), N);
        test(std::array::from_fn(|at| &applied.backends[at].1)).await;
        supervisor.send(Shutdown).await.unwrap();
    });
}

fn caller() -> Caller {
    Caller {
        principal: "alice".into(),
        session: None,
        capabilities: Json::EMPTY,
        info: None,
        logs: Logs::None,
        headers: Vec::new(),
        reply: None,
    }
}

async fn call(
    backend: &Backend,
    method: &'static str,
    sending: impl FnOnce(),
) -> Result<Json, CallError> {
    let sink: Sink = Arc::new(drop);
    let outcome =
        backend.call(&caller(), &Request::new(method, Object::default()), &sink, sending).await?;
    Ok(outcome.unwrap().at(&["pid"]).unwrap())
}

#[test]
fn a_panic_costs_only_its_own_server_its_calls_in_flight() {
    with_servers(["bystander", "victim"], async |[bystander, victim]| {
        let bystander_pid = call(bystander, "pid", || {}).await.unwrap();
        let victim_pid = call(victim, "pid", || {}).await.unwrap();

        let in_flight = call(victim, "hang", || victim.actor().do_send(Panic)).await;
        let cause = in_flight.unwrap_err().to_string();
        assert!(cause.contains("panicked"), "{cause}");
        assert_eq!(call(bystander, "pid", || {}).await.unwrap(), bystander_pid);

        loop {
            let changed = victim.0.changed.notified();
            if (victim.status().state, victim.status().restarts) == (State::Ready, 1) {
                break;
            }
            changed.await;
        }
        assert_ne!(call(victim, "pid", || {}).await.unwrap(), victim_pid);
        let old_process = rustix::process::Pid::from_raw(victim_pid.decode().unwrap()).unwrap();
        assert!(rustix::process::test_kill_process(old_process).is_err());
        assert_eq!(bystander.status().restarts, 0);
    });
}

#[test]
fn an_ambiguous_value_is_masked_in_errors_and_left_in_results() {
    with_servers(["server"], async |[backend]| {
        let lease = backend.lease_for(None).await.unwrap();
        let ask = async |method| {
            let (request, sink) = (Request::new(method, Object::default()), Arc::new(drop) as Sink);
            lease.instance.client.call(&caller(), &request, None, &sink).await.unwrap()
        };
        assert_eq!(ask("pid").await.unwrap().at(&["acme"]), Some(Json::of(HEX)));
        assert_eq!(ask("fail").await.unwrap_err().at(&["message"]), Some(Json::of("***")));
    });
}

#[test]
fn an_instance_that_was_replaced_has_not_died_however_late_that_is_asked() {
    with_servers(["server"], async |[backend]| {
        let current = async || backend.lease_for(None).await.unwrap().instance.clone();

        let replaced = current().await;
        assert!(backend.operate(Operation::Restart).await);
        replaced.client.connection.demux.ended().await;
        assert_eq!(replaced.retirement().await, None);

        let broken = current().await;
        broken.client.connection.demux.close("it broke");
        assert_eq!(broken.retirement().await, Some("it broke"));
    });
}
