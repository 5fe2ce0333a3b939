//! What a provider stores belongs to the user who made it.

use parking_lot::Mutex;

use super::*;

/// A provider that stores what it is sent, and shows it to anybody. It gives ids by the hit's number.
fn storing() -> Stub {
    let files = Mutex::new(Vec::<Value>::new());
    Stub::new(move |hit, reply| {
        let (path, query) = hit.path.split_once('?').unwrap_or((&hit.path, ""));
        let id = |prefix: &str| format!("{prefix}{}", hit.number);
        let cited = json!([{"annotations": [{"type": "file_citation", "file_id": "file-cited"}]}]);
        let item = json!({"id": id("ci_"), "container_id": id("cntr_"), "content": cited});
        let response = json!({"id": id("resp_"), "output": [item]});
        let answer = match (hit.verb.as_str(), path) {
            ("POST", "/v1/responses" | "/v1beta/interactions") if hit.json()["stream"] == true => {
                reply.head(200, &[("content-type", "text/event-stream")]);
                let event = match path {
                    "/v1/responses" => json!({"type": "response.created", "response": response}),
                    _ => json!({"interaction": {"id": "streamed"}}),
                };
                reply.chunk(format!("data: {event}\n\n"));
                return reply.wait_for_hang_up();
            }
            ("POST", "/v1/responses") => response,
            ("POST", "/v1/chat/completions") => completion().with(json!({"id": id("chatcmpl-")})),
            ("POST", "/v1/messages") => {
                let result = json!({"content": {"content": [{"file_id": id("file_")}]}});
                json!({"id": id("msg_"), "container": {"id": id("container_")}, "content": [result]})
            }
            ("POST", "/v1/files") => {
                files.lock().push(json!({"id": id("file-")}));
                json!({"id": id("file-")})
            }
            ("GET", "/v1/files") => {
                let value = |name| query.split('&').find_map(|pair| pair.strip_prefix(name));
                let files = files.lock();
                let after =
                    value("after=").and_then(|id| files.iter().position(|it| it["id"] == id));
                let rest = &files[after.map_or(0, |at| at + 1)..];
                let page = &rest[..rest.len().min(value("limit=").unwrap().parse().unwrap())];
                let [first, last] = [page.first(), page.last()].map(|it| it.map(|it| &it["id"]));
                json!({"data": page, "first_id": first, "last_id": last, "has_more": rest.len() > page.len()})
            }
            ("POST", "/v1/batches" | "/v1/conversations" | "/v1/vector_stores") => {
                json!({"id": id("made_")})
            }
            ("GET", _) if path.starts_with("/v1/batches/") => json!({"output_file_id": "file-out"}),
            ("POST", "/v1beta/cachedContents") => json!({"name": id("cachedContents/c")}),
            ("GET", "/v1beta/cachedContents") if query.is_empty() => {
                json!({"cachedContents": [{"name": "cachedContents/other"}], "nextPageToken": "t"})
            }
            ("GET", "/v1beta/cachedContents") => {
                json!({"cachedContents": [{"name": "cachedContents/c0"}]})
            }
            _ => gemini_answer(),
        };
        reply.json(200, &answer);
    })
}

fn config(stub: &Stub, shared: &[&str]) -> Value {
    let provider =
        |kind| provider(kind, stub, &["m"]).with(json!({"paths": ["*"], "shared": shared}));
    json!({
        "providers": {"p": provider("openai"), "a": provider("anthropic"), "g": provider("gemini")},
        "groups": {"eng": {}},
        "users": [user("alice", "eng"), user("bob", "eng")],
    })
}

fn send(caller: &Caller, path: &str, body: Value) -> Reply {
    caller.http("POST", path).body(body.to_string()).send()
}

fn respond(caller: &Caller, more: Value) -> Reply {
    send(caller, "/v1/responses", json!({"model": "p/m"}).with(more))
}

fn id_of(reply: Reply) -> String {
    reply.ok()["id"].as_str().unwrap().into()
}

fn upload(caller: &Caller, purpose: &str) -> String {
    let fields = [("purpose", purpose), ("file", r#"{"body":{"model":"m"}}"#)];
    id_of(multipart(caller.http("POST", "/p/v1/files"), &fields).send())
}

#[test]
fn another_users_id_looks_like_one_that_does_not_exist_wherever_it_stands() {
    let stub = storing();
    let gateway = Gateway::start(config(&stub, &[]));
    let (alice, bob) = (gateway.user("alice"), gateway.user("bob"));
    respond(&alice, json!({})).ok();
    send(&alice, "/a/v1/messages", json!({"model": "m", "thread": {"type": "create"}})).ok();
    send(&alice, "/g/v1beta/cachedContents", json!({})).ok();
    send(&alice, "/p/v1/conversations", json!({})).ok();
    send(&alice, "/p/v1/chat/completions", json!({"model": "m", "store": true})).ok();
    upload(&alice, "user_data");
    let (responses, messages) = ("POST /p/v1/responses", "POST /a/v1/messages");
    for (id, route, body) in [
        ("resp_0", responses, r#""previous_response_id":"$""#),
        ("resp_0", responses, r#""Previous_Response_ID":"$","previous_response_id":null"#),
        ("ci_0", responses, r#""input":[{"type":"item_reference","id":"$"}]"#),
        ("ci_0", responses, r#""input":[{"id":"$"}]"#),
        ("cntr_0", responses, r#""tools":[{"container":"$"}]"#),
        ("made_3", responses, r#""conversation":{"id":"$"}"#),
        ("file-5", responses, r#""input":[{"role":"user","content":[{"file_id":"$"}]}]"#),
        ("file-5", responses, r#""tools":[{"container":{"type":"auto","file_ids":["$"]}}]"#),
        (
            "file-5",
            "POST /p/v1/chat/completions",
            r#""messages":[{"content":[{"file":{"file_id":"$"}}]}]"#,
        ),
        ("file-5", "POST /p/v1/vector_stores", r#""file_ids":["$"]"#),
        ("msg_1", messages, r#""thread":{"previous_message_id":"$"}"#),
        ("container_1", messages, r#""container":"$""#),
        ("file_1", messages, r#""messages":[{"content":[{"source":{"file_id":"$"}}]}]"#),
        ("c2", "POST /g/v1beta/models/m:generateContent", r#""cached_content":"cachedContents/$""#),
        ("c2", "PATCH /g/v1beta/cachedContents/$", r#""ttl":"1s""#),
        ("resp_0", "GET /p/v1/responses/$/input_items", ""),
        ("chatcmpl-4", "GET /p/v1/chat/completions/$", ""),
        ("file_1", "GET /a/v1/files/$/content", ""),
        ("file-5", "GET /p/v1/%46iles/$", ""),
        ("file-5", "DELETE /p/v1/files/$", ""),
    ] {
        let call = |caller: &Caller, id: &str| {
            let (verb, path) = route.split_once(' ').unwrap();
            let body =
                if body.is_empty() { body.into() } else { format!(r#"{{"model":"m",{body}}}"#) };
            caller.http(verb, &path.replace('$', id)).body(body.replace('$', id)).send()
        };
        let before = stub.hits().len();
        let (foreign, absent) = (call(&bob, id), call(&bob, "absent"));
        assert_eq!((foreign.status, stub.hits().len()), (404, before), "{route} {body}");
        assert_eq!(foreign.body.replace(id, "absent"), absent.body);
        assert_eq!(call(&alice, id).status, 200, "{route} {body}");
    }
    assert_eq!(alice.get("/p/v1/files/file-5").status, 404, "a deleted file is forgotten");
    assert_eq!(alice.get("/p/v1/files/file-cited").status, 404, "a citation gives no right");
    assert_eq!(bob.get("/p/v1/files?limit=1&after=file_1").status, 404);

    let replay = |id: &str| respond(&bob, json!({"input": [{"type": "reasoning", "id": id}]}));
    assert_eq!([replay("ci_0").status, replay("never-stored").status], [404, 200]);
    let look_at = |url: &str| {
        let content = json!([{"type": "image_url", "image_url": {"url": url}}]);
        chat(&gateway, "g/m", json!({"messages": [{"role": "user", "content": content}]})).send()
    };
    assert_eq!(look_at("https://generativelanguage.googleapis.com/v1beta/files/x").status, 404);
    assert_eq!(look_at("https://pictures.example/files/x.png").status, 200);
}

#[test]
fn an_id_works_as_soon_as_a_stream_shows_it_and_after_a_restart() {
    let stub = storing();
    let mut gateway = Gateway::start(config(&stub, &[]));
    let statuses = |gateway: &Gateway| {
        ["alice", "bob"].map(|name| {
            let caller = gateway.user(name);
            let response = respond(&caller, json!({"previous_response_id": "resp_0"}));
            [response.status, caller.get("/g/v1beta/interactions/streamed").status]
        })
    };
    let streams = ["/p/v1/responses", "/g/v1beta/interactions"].map(|path| {
        let mut stream = post(&gateway, path, json!({"model": "m", "stream": true})).start();
        stream.next_event().unwrap();
        stream
    });
    assert_eq!(statuses(&gateway), [[200, 200], [404, 404]]);
    drop(streams);
    gateway.relaunch(Signal::TERM);
    assert_eq!(statuses(&gateway), [[200, 200], [404, 404]]);
}

#[test]
fn every_node_knows_the_owner_and_none_guesses_in_an_outage() {
    let stub = storing();
    let mut nodes = Nodes::start(2, config(&stub, &[]));
    let next = json!({"previous_response_id": id_of(respond(&nodes[0].user("alice"), json!({})))});
    assert_eq!(respond(&nodes[1].user("alice"), next.clone()).status, 200);
    assert_eq!(respond(&nodes[1].user("bob"), next.clone()).status, 404);
    nodes.redis.stop(Signal::KILL);
    assert_eq!(respond(&nodes[1].user("bob"), next).status, 503);
    assert_eq!(respond(&nodes[1].user("bob"), json!({})).status, 200);
}

#[test]
fn a_list_shows_only_the_callers_objects_and_pages_past_the_rest() {
    let stub = storing();
    let gateway = Gateway::start(config(&stub, &[]));
    let (alice, bob) = (gateway.user("alice"), gateway.user("bob"));
    send(&alice, "/g/v1beta/cachedContents", json!({})).ok();
    let own = json!({"cachedContents": [{"name": "cachedContents/c0"}]});
    assert_eq!(alice.get("/g/v1beta/cachedContents").ok(), own);
    assert_eq!(bob.get("/g/v1beta/cachedContents").ok(), json!({"cachedContents": []}));

    let ids = [&bob, &bob, &alice, &alice, &bob].map(|caller| upload(caller, "user_data"));
    let page = |query: &str| alice.get(&format!("/p/v1/files?limit=1{query}")).ok();
    let of =
        |id: &str| json!({"data": [{"id": id}], "first_id": id, "last_id": id, "has_more": true});
    assert_eq!(page(""), of(&ids[2]));
    assert_eq!(page(&format!("&after={}", ids[2])), of(&ids[3]));
    let end = json!({"data": [], "first_id": null, "last_id": null, "has_more": false});
    assert_eq!(page(&format!("&after={}", ids[3])), end);
    assert_refused(&send(&bob, "/g/v1beta/files?$httpMethod=GET", json!({})), 400, "$httpMethod");
}

#[test]
fn what_was_made_elsewhere_is_for_admins_unless_it_is_shared() {
    let stub = storing();
    let gateway = Gateway::start(config(&stub, &["vs_handbook", "resp_*"]));
    let (alice, bob) = (gateway.user("alice"), gateway.user("bob"));
    let search =
        |caller, id| respond(caller, json!({"tools": [{"vector_store_ids": [id]}]})).status;
    assert_eq!([search(&bob, "vs_handbook"), search(&bob, "vs_payroll")], [200, 404]);
    assert_eq!(search(&gateway.admin(), "vs_payroll"), 200);
    send(&bob, "/p/v1/vector_stores/vs_handbook/search", json!({})).ok();
    assert_refused(&bob.http("DELETE", "/p/v1/vector_stores/vs_handbook").send(), 403, "shared");

    let follow = |caller, id: &str| respond(caller, json!({"previous_response_id": id})).status;
    let (new, admin) = (id_of(respond(&alice, json!({}))), gateway.admin());
    assert_eq!(
        [follow(&bob, "resp_older"), follow(&bob, &new), follow(&admin, &new)],
        [200, 404, 404]
    );
}

#[test]
fn a_batch_runs_only_a_checked_file_and_its_output_is_its_owners() {
    let stub = storing();
    let gateway = Gateway::start(config(&stub, &[]));
    let (alice, bob) = (gateway.user("alice"), gateway.user("bob"));
    let run = |caller, file: &str| send(caller, "/p/v1/batches", json!({"input_file_id": file}));
    assert_refused(&run(&alice, &upload(&alice, "user_data")), 400, "the purpose `batch`");
    let file = upload(&alice, "batch");
    assert_eq!(run(&bob, &file).status, 404);
    alice.get(&format!("/p/v1/batches/{}", id_of(run(&alice, &file)))).ok();
    assert_eq!([alice, bob].map(|it| it.get("/p/v1/files/file-out/content").status), [200, 404]);
}
