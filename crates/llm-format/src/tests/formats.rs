//! Tests edits, errors, model lists and media.

use greenroom_protocol::Json;

use super::{assert_json, json, meta, object};
use crate::ApiFormat::{Anthropic, Gemini, OpenAi};
use crate::{edit, errors, media, models};

const FORM: &str = "multipart/form-data; boundary=\"B\"";

fn form(fields: &[(&str, &str)]) -> String {
    let part = |(name, value): &(&str, &str)| {
        format!("--B\r\nContent-Disposition: form-data; {name}\r\n\r\n{value}\r\n")
    };
    fields.iter().map(part).collect::<String>() + "--B--\r\n"
}

#[test]
fn setting_a_member_keeps_every_other_byte() {
    let set = |body: &str| {
        let body = Json::parse(&body.into()).unwrap();
        Some(edit::set_member(&body, "model", &Json::of("m"))?.text().to_owned())
    };
    assert_eq!(
        set(r#" {"a":{"model":1.0}, "mod\u0065l" : "p/m" } "#).unwrap(),
        r#"{"a":{"model":1.0}, "mod\u0065l" : "m" }"#
    );
    assert_eq!(set("{\"a\":\"}\" }\n").unwrap(), "{\"a\":\"}\" ,\"model\":\"m\"}");
    assert_eq!(set("{ }").unwrap(), r#"{ "model":"m"}"#);
    for ambiguous in
        [r#"{"model":1,"model":2}"#, r#"{"model":1,"Model":2}"#, r#"{"MODEL":1}"#, "[]"]
    {
        assert_eq!(set(ambiguous), None);
    }
}

#[test]
fn a_forms_model_is_found_past_a_file_that_mimics_it() {
    let file = "\r\n--Bx\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\nno";
    let body = form(&[(r#"filename="a; name=model"; name="file""#, file), ("name=model", "p/m")]);
    let (model, place) = edit::form_model(FORM, body.as_bytes()).unwrap();
    assert_eq!((&*model, &body[place]), ("p/m", "p/m"));
}

#[test]
fn a_form_that_could_be_read_two_ways_is_refused() {
    let model = (r#"name="model""#, "a");
    for body in [
        form(&[("name=file", "x")]),
        form(&[model, ("name=Model", "b")]),
        form(&[model, (r#"name="x"; name*=utf-8''model"#, "b")]),
        form(&[model, (r#"name="mo\del""#, "b")]),
        form(&[model, ("name=x", "\n--B\nContent-Disposition: form-data; name=model\n\nb")]),
        form(&[("name=model\r\nContent-Transfer-Encoding: quoted-printable", "=61")]),
        form(&[model]).repeat(2),
        form(&[model]).replace("--B--", ""),
    ] {
        assert_eq!(edit::form_model(FORM, body.as_bytes()).unwrap_err().param, "model", "{body}");
    }
}

#[test]
fn errors_have_each_apis_shape() {
    for (format, expected) in [
        (OpenAi, r#"{"error":{"message":"No","type":"rate_limit_error","param":null,"code":"c"}}"#),
        (Anthropic, r#"{"type":"error","error":{"type":"rate_limit_error","message":"No"}}"#),
        (Gemini, r#"{"error":{"code":429,"message":"No","status":"RESOURCE_EXHAUSTED"}}"#),
    ] {
        assert_json(&errors::body(format, 429, "No", Some("c"), None), expected);
        assert_eq!(errors::message(expected.as_bytes()).unwrap(), "No");
    }
    assert_eq!(errors::message(b"<html>"), None);
}

#[test]
fn model_lists_are_paged_and_filtered() {
    let claude =
        json(r#"{"data":[{"id":"a"},{"id":"b"}],"has_more":true,"first_id":"a","last_id":"b"}"#);
    let ids = vec!["a".to_owned(), "b".to_owned()];
    assert_eq!(models::page(Anthropic, &claude), Ok((ids.clone(), Some(("after_id", "b".into())))));
    let last = json(r#"{"data":[{"id":"c"}],"has_more":false,"first_id":"c","last_id":"c"}"#);
    assert_json(
        &models::retain(Anthropic, &[claude, last], |id| id == "a").unwrap(),
        r#"{"data":[{"id":"a"}],"has_more":false,"first_id":"a","last_id":"a"}"#,
    );
    let gemini =
        json(r#"{"models":[{"name":"models/a"},{"name":"models/b"}],"nextPageToken":"t"}"#);
    assert_eq!(models::page(Gemini, &gemini), Ok((ids, Some(("pageToken", "t".into())))));
    assert!(models::page(OpenAi, &Json::EMPTY).is_err());
}

#[test]
fn embeddings_go_both_ways() {
    let asked = object(r#"{"input":"hi","dimensions":2,"encoding_format":"base64"}"#);
    assert_json(
        &media::embeddings_request(&asked, "e").unwrap(),
        r#"{"requests":[{"model":"models/e","content":{"parts":[{"text":"hi"}]},"outputDimensionality":2}]}"#,
    );
    let reply = json(r#"{"embeddings":[{"values":[1,-0.5]}]}"#);
    assert_json(
        &media::embeddings_response(&reply, &asked, &meta()).unwrap(),
        r#"{"object":"list","data":[{"object":"embedding","index":0,"embedding":"AACAPwAAAL8="}],
        "model":"p/m","usage":{"prompt_tokens":1,"total_tokens":1}}"#,
    );
    assert!(
        media::embeddings_response(&reply, &object(r#"{"input":["a","b"]}"#), &meta()).is_err()
    );
    assert_eq!(
        media::embeddings_request(&object(r#"{"input":[1]}"#), "e").unwrap_err().param,
        "input"
    );
}

#[test]
fn images_go_both_ways() {
    assert_json(
        &media::images_request(&object(r#"{"prompt":"cat","size":"1792x1024"}"#), "imagen-4")
            .unwrap(),
        r#"{"instances":[{"prompt":"cat"}],"parameters":{"sampleCount":1,"aspectRatio":"16:9"}}"#,
    );
    let as_url = object(r#"{"prompt":"cat","response_format":"url"}"#);
    assert_eq!(media::images_request(&as_url, "imagen-4").unwrap_err().param, "response_format");
    let reply =
        json(r#"{"predictions":[{"raiFilteredReason":"x"},{"bytesBase64Encoded":"AAAA"}]}"#);
    assert_json(
        &media::images_response(&reply, &meta()).unwrap(),
        r#"{"created":7,"data":[{"b64_json":"AAAA"}]}"#,
    );
    assert!(media::images_response(&Json::EMPTY, &meta()).is_err());
}

#[test]
fn gemini_draws_through_generate_content() {
    let model = "gemini-3-pro-image";
    assert_eq!(media::images_method(model), "generateContent");
    assert_json(
        &media::images_request(&object(r#"{"prompt":"cat","size":"1536x1024"}"#), model).unwrap(),
        r#"{"contents":[{"role":"user","parts":[{"text":"cat"}]}],
        "generationConfig":{"responseModalities":["TEXT","IMAGE"],"imageConfig":{"aspectRatio":"3:2"}}}"#,
    );
    let several = object(r#"{"prompt":"cat","n":2}"#);
    assert_eq!(media::images_request(&several, model).unwrap_err().param, "n");
    let reply = json(
        r#"{"candidates":[{"content":{"parts":[{"text":"Here."},{"inlineData":{"data":"draft"},"thought":true},
        {"inlineData":{"mimeType":"image/jpeg","data":"AAAA"}}]}}]}"#,
    );
    assert_json(
        &media::images_response(&reply, &meta()).unwrap(),
        r#"{"created":7,"data":[{"b64_json":"AAAA"}],"output_format":"jpeg"}"#,
    );
}
