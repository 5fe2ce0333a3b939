//! Checks the messages on a tunnel's streams. A node passes on what it reads, so that must lose
//! nothing.

use greenroom_fuzz::{damaged, mutated, one_of};
use proptest::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Json;
use crate::tunnel::files::{Message, Status};
use crate::tunnel::{Control, Report, StreamHeader};

const HEADERS: &[&str] = &[
    r#"{"errand":{"a":1}}"#,
    r#"{"fill":{"slot":"a","process":"p","returning":false}}"#,
    r#"{"file":{"write":{"to":{"slot":"a","path":"b"},"replace":true,"file":{"name":"b","size":1,"mode":420}}}}"#,
    r#"{"relay":{"server":"a","ask":{"call":{
        "client":{"principal":"p","session":340282366920938463463374607431768211455,"capabilities":{},
            "info":{"name":"n"},"logs":{"from":"info"},"headers":[["a","b"]]},
        "request":{"method":"tools/call","params":{"name":"t","arguments":{"n":1.10}},"meta":{},"wantsProgress":true}}}}}"#,
];
const REPORTS: &[&str] = &[
    r#"{"question":{"id":1,"asks":{"a":{"method":"roots/list"}},"checkpoint":null}}"#,
    r#"{"outcome":{"Ok":{"content":[123456789012345678901234567890]}}}"#,
    r#"{"listed":[{"name":"a"},{"name":"b"}]}"#,
    r#"{"held":{"hello":{"era":"legacy","version":"2025-11-25","sse":false,"info":null,
        "capabilities":{"tools":{}},"instructions":"i"},"isolation":"Shared"}}"#,
    r#"{"failed":{"other":"why"}}"#,
];
const CONTROLS: &[&str] = &[r#"{"answer":{"id":1,"answers":{"Ok":{"a":{"roots":[]}}}}}"#];
const NOTES: &[&str] = &[
    r#"{"progress":{"done":1,"size":2}}"#,
    r#"{"done":{"to":"a:b","size":2,"sha256":"ab"}}"#,
    r#"{"failed":{"io":{"file":"a","cause":"b"}}}"#,
];

fn malformed(texts: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop_oneof![3 => mutated(one_of(texts)), 1 => damaged(one_of(texts), 2)]
}

fn passed_on<T: Serialize + DeserializeOwned>(text: &str) -> Option<Json> {
    serde_json::from_str::<T>(text).ok().map(|message| Json::of(&message))
}

fn survives<T: Serialize + DeserializeOwned>(text: &str) -> bool {
    passed_on::<T>(text).is_none_or(|once| passed_on::<T>(once.text()) == Some(once))
}

#[test]
fn the_messages_of_version_1_are_read_and_written_as_they_were() {
    fn check<T: Serialize + DeserializeOwned>(texts: &[&'static str]) {
        for text in texts {
            assert_eq!(passed_on::<T>(text), Some(Json::literal(text).compact()));
        }
    }
    check::<StreamHeader>(HEADERS);
    check::<Report>(REPORTS);
    check::<Control>(CONTROLS);
    check::<Status>(NOTES);
}

proptest! {
    #![proptest_config(greenroom_fuzz::seeded())]

    #[test]
    fn a_message_that_is_read_can_be_passed_on(
        header in malformed(HEADERS),
        report in malformed(REPORTS),
        control in malformed(CONTROLS),
    ) {
        prop_assert!(survives::<StreamHeader>(&header) && survives::<Report>(&report) && survives::<Control>(&control));
    }

    #[test]
    fn a_chunk_is_never_taken_for_a_note(text in malformed(NOTES)) {
        let chunk = Message::Chunk(text.clone().into());
        for message in Message::decode(text.into()).into_iter().chain([chunk]) {
            prop_assert_eq!(Message::decode(message.encode()), Some(message));
        }
    }
}
