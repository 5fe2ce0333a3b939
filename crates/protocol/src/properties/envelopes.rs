//! Compares our reading of JSON and of envelopes with serde_json's.

use std::collections::BTreeMap;

use greenroom_fuzz::{damaged, mutated, one_of};
use proptest::prelude::*;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::jsonrpc::{self, Frame, Malformed, Message};
use crate::outline::Outline;
use crate::{Json, Object, mirror, schema, uri};

const MESSAGES: &[&str] = &[
    r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a\\","arguments":{"q":["}\"", 1.10]}}}"#,
    r#"{ "\u0069d" : "a" , "method" : "ping" , "params" : { "_meta" : { "progressToken" : 0 } } }"#,
    r#"{"method":"notifications/cancelled","params":{"requestId":-2e3}}"#,
    r#"[{"id":2,"error":{"code":-1,"message":"é"}},{"id":3,"result":{}},{"method":"m"}]"#,
];
const REPLY: &str = r#"{"jsonrpc":"2.0","note":"x","result":{"id":9,"content":[{"uri":"a"},{"resource":{"uri":"b"}}],
    "_meta":{"ui":{"resourceUri":"c"}},"structuredContent":[1]}}"#;
const TOOL: &str = r##"{"name":"t","inputSchema":{"type":"object","properties":{"a":{"type":"string","x-mcp-header":"A"},
    "b":{"properties":{"c":{"type":["integer","null"],"x-mcp-header":"C"}}}}},
    "outputSchema":{"type":"array","items":{"$ref":"#/$defs/d"},"$defs":{"d":{"anyOf":[{"$ref":"#"}]}}}}"##;

fn malformed() -> impl Strategy<Value = String> {
    prop_oneof![mutated(one_of(MESSAGES)), damaged(mutated(one_of(MESSAGES)), 2)]
}

fn is_json(value: &Json) -> bool {
    serde_json::from_str::<&RawValue>(value.text()).is_ok_and(|raw| raw.get() == value.text())
}

fn assert_read_alike(ours: &Json, theirs: &RawValue, depth: usize) {
    let text = theirs.get();
    assert_eq!(ours.text(), text);
    assert_eq!(ours.string().map(String::from), serde_json::from_str(text).ok());

    let items = serde_json::from_str::<Vec<&RawValue>>(text).ok();
    assert_eq!(ours.items().map(|it| it.len()), items.as_ref().map(Vec::len));
    assert_eq!(ours.items_up_to(2), ours.items().filter(|it| it.len() <= 2));
    let mut within: Vec<_> =
        ours.items().into_iter().flatten().zip(items.unwrap_or_default()).collect();

    let members = serde_json::from_str::<BTreeMap<String, &RawValue>>(text).ok();
    assert_eq!(ours.object().is_some(), members.is_some());
    if let Some((object, members)) = ours.object().zip(members) {
        assert!(object.iter().all(|(key, _)| members.contains_key(&key[..])));
        assert_eq!(object.to_json().object().as_ref(), Some(&object));
        within
            .extend(members.iter().map(|(key, value)| (object.get(key).unwrap().clone(), *value)));
    }
    for (ours, theirs) in within.iter().filter(|_| depth > 0) {
        assert_read_alike(ours, theirs, depth - 1);
    }
}

fn write(message: &Message) -> Json {
    match message {
        Message::Request { id, method, params } => jsonrpc::request(id, method, params),
        Message::Notification { method, params } => jsonrpc::notification(method, params),
        Message::Response { id, outcome: Some(outcome) } => jsonrpc::response(id, outcome),
        Message::Response { id, outcome: None } => {
            Object::default().with("id", id.clone()).to_json()
        }
    }
}

fn outline(text: &str, piece: usize) -> Option<Message> {
    let mut outline = Outline::default();
    text.as_bytes().chunks(piece).for_each(|bytes| outline.feed(bytes));
    outline.finish()
}

proptest! {
    #![proptest_config(greenroom_fuzz::seeded())]

    #[test]
    fn every_value_is_the_one_that_serde_reads(text in malformed()) {
        let (ours, theirs) = (Json::parse(&text.as_str().into()), serde_json::from_str(&text));
        prop_assert_eq!(ours.is_ok(), theirs.is_ok());
        let object = ours.as_ref().ok().and_then(Json::object);
        prop_assert_eq!(Object::parse(&text.as_str().into()).ok(), object);
        if let (Ok(ours), Ok(theirs)) = (ours, theirs) {
            assert_read_alike(&ours, theirs, 8);
            prop_assert!(is_json(&ours.compact()));
            prop_assert_eq!(ours.compact().decode::<Value>(), ours.decode());
        }
    }

    #[test]
    fn a_message_is_written_as_it_was_read_and_a_refusal_has_a_legal_id(text in malformed()) {
        match Frame::parse(text.into()) {
            Ok(frame) => for message in frame.messages() {
                prop_assert!(is_json(&write(&message)));
                prop_assert_eq!(Message::parse(&write(&message)), Ok(message));
            },
            Err(Malformed::Envelope { id, .. } | Malformed::Params { id }) => {
                prop_assert!(is_json(&id) && (id.is_null() || id.is_identifier()));
            }
            Err(Malformed::Syntax(_)) => {}
        }
    }

    #[test]
    fn an_outline_does_not_depend_on_how_its_text_arrives(text in malformed(), piece in 1..9usize) {
        prop_assert_eq!(outline(&text, piece), outline(&text, usize::MAX));
    }

    #[test]
    fn an_outline_has_the_id_of_any_reply(reply in mutated(Just(REPLY.into())), first: bool) {
        let members = Object::parse(&reply.into()).unwrap_or_default();
        let mut members: Vec<_> =
            members.iter().filter(|(key, _)| *key != "id").map(|(key, it)| (key.clone(), it.clone())).collect();
        members.insert(if first { 0 } else { members.len() }, ("id".into(), Json::of(&7)));
        let found = outline(Object::from_iter(members).to_json().text(), 5);
        prop_assert!(matches!(&found, Some(Message::Response { id, .. }) if id.text() == "7"), "{found:?}");
    }

    #[test]
    fn links_that_are_put_back_unchanged_change_nothing(reply in mutated(Just(REPLY.into()))) {
        let result = Json::parse(&reply.into()).unwrap().at(&["result"]).unwrap_or(Json::EMPTY);
        if let Some(relinked) = uri::relink(&result, &mut |uri| Some(uri.to_string())) {
            prop_assert!(is_json(&relinked));
            prop_assert!(result.decode::<Value>().is_none_or(|it| relinked.decode() == Some(it)));
        }
        let fitted = schema::fit_legacy_result(result, || None);
        prop_assert!(is_json(&fitted) && fitted.at(&["structuredContent"]).is_none_or(|it| it.is_object()));
    }

    #[test]
    fn any_tool_is_given_schemas_of_objects(tool in mutated(Just(TOOL.into()))) {
        let mut tool = Object::parse(&tool.into()).unwrap_or_default();
        schema::fit_input(&mut tool);
        schema::fit_legacy_output(&mut tool);
        prop_assert!(is_json(&tool.to_json()));
        for schema in [tool.get("inputSchema").unwrap()].into_iter().chain(tool.get("outputSchema")) {
            prop_assert_eq!(schema.at(&["type"]), Some(Json::of("object")));
        }
    }

    #[test]
    fn a_mirrored_header_agrees_with_its_own_argument_alone(
        tool in prop_oneof![Just(TOOL.into()), mutated(Just(TOOL.into()))],
        params in mutated(Just(r#"{"arguments":{"a":" é","b":{"c":42}}}"#.into())),
    ) {
        let params = Object::parse(&params.into()).unwrap_or_default();
        for param in mirror::params(&Json::parse(&tool.into()).unwrap()).unwrap_or_default() {
            let value = param.value(&params);
            prop_assert!(param.agrees(&params, value.as_deref().map(mirror::encode).as_deref()));
            prop_assert!(!param.agrees(&params, Some("other")));
            prop_assert_eq!(param.agrees(&params, None), value.is_none());
        }
    }
}

#[test]
fn no_depth_of_nesting_overflows_the_stack() {
    for (open, close) in [("[", "]"), (r#"{"properties":"#, "}"), (r#"{"content":["#, "]}")] {
        let core = r#"{"uri":"a","x-mcp-header":"A"}"#;
        let deep = [&open.repeat(5_000), core, &close.repeat(5_000)].concat();
        let members =
            ["inputSchema", "outputSchema", "content"].map(|key| format!(r#""{key}":{deep}"#));
        let text = format!(r#"{{"id":1,"result":{{{}}}}}"#, members.join(","));
        assert!(outline(&text, 4096).is_some());
        let Ok(Frame::One(Message::Response { outcome: Some(Ok(result)), .. })) =
            Frame::parse(text.into())
        else {
            panic!("unreadable")
        };
        assert_eq!(uri::relink(&result, &mut |_| Some("b".into())), None);
        assert_eq!(mirror::params(&result), Ok(Vec::new()));
        let mut tool = result.object().unwrap();
        schema::fit_legacy_output(&mut tool);
        assert!(is_json(&tool.to_json()));
    }
}

#[test]
fn an_outline_takes_no_other_key_for_the_id() {
    let found = outline(r#"{"idé":1,"\"id":2,"id":7}"#, 5);
    assert_eq!(found, Some(Message::Response { id: Json::of(&7), outcome: None }));
}

#[test]
fn an_output_schema_with_a_key_that_is_no_text_is_dropped() {
    let mut tool = Json::literal(r#"{"outputSchema":{"\ud800":1}}"#).object().unwrap();
    schema::fit_legacy_output(&mut tool);
    assert!(tool.is_empty());
}
