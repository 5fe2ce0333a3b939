//! Tests uploads, speech, embeddings and images.

use super::*;

fn form(model: &str, file: &[u8]) -> Vec<u8> {
    let head = "--cut\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.wav\"\r\n\r\n";
    let tail = format!(
        "\r\n--cut\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\n{model}\r\n--cut--\r\n"
    );
    [head.as_bytes(), file, tail.as_bytes()].concat()
}

#[test]
fn an_upload_of_25_mib_arrives_intact_with_the_bare_model() {
    let stub = Stub::new(|_, reply| reply.json(200, &json!({"text": "hello"})));
    let gateway = one_provider(&stub, json!({}));
    let upload = |model: &str, file: &[u8]| {
        let request =
            gateway.user("alice").http("POST", "/v1/audio/transcriptions").body(form(model, file));
        request.header("Content-Type", "multipart/form-data; boundary=cut").send()
    };
    let decoy =
        b"\x00\xff\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\np/m\r\n".to_vec();
    for (model, file) in [("p/m", decoy.clone()), ("m", decoy), ("p/m", vec![7; 25 << 20])] {
        assert_eq!(upload(model, &file).ok()["text"], "hello");
        let hit = stub.hits().pop().unwrap();
        assert!(hit.body == form("m", &file));
        assert_eq!(hit.header("content-type"), Some("multipart/form-data; boundary=cut"));
    }
    upload("m", &vec![7; 26 << 20]).assert_status(413);
}

#[test]
fn speech_keeps_its_bytes_and_its_type_and_starts_before_it_ends() {
    let stub = Stub::new(|hit, reply| {
        reply.head(200, &[("content-type", "audio/mpeg")]);
        reply.chunk("ID3\0first");
        if hit.number == 0 { reply.wait_for_hang_up() } else { reply.end() }
    });
    let gateway = one_provider(&stub, json!({}));
    let speak =
        post(&gateway, "/v1/audio/speech", json!({"model": "p/m", "input": "hello", "voice": "v"}));
    assert_eq!(speak.start().header("content-type"), Some("audio/mpeg"));
    assert_eq!(speak.send().body, "ID3\0first");
}

#[test]
fn gemini_embeddings_and_images_come_back_in_openais_form() {
    let stub = Stub::new(|hit, reply| match hit.path.as_str() {
        "/v1beta/models/m:batchEmbedContents" => {
            reply.json(200, &json!({"embeddings": [{"values": [0.5]}, {"values": [0.25]}]}))
        }
        "/v1beta/models/imagen-4:predict" => reply.json(
            200,
            &json!({"predictions": [{"bytesBase64Encoded": "aGk=", "mimeType": "image/png"}]}),
        ),
        other => panic!("{other}"),
    });
    let gateway = gateway(json!({"g": provider("gemini", &stub, &["m", "imagen-4"])}), json!({}));
    let embedded =
        post(&gateway, "/v1/embeddings", json!({"model": "g/m", "input": ["a", "b"]})).send().ok();
    assert_eq!(
        embedded["data"][1],
        json!({"object": "embedding", "index": 1, "embedding": [0.25]})
    );
    let drawn =
        post(&gateway, "/v1/images/generations", json!({"model": "g/imagen-4", "prompt": "a cat"}))
            .send()
            .ok();
    assert_eq!(drawn["data"][0]["b64_json"], "aGk=");
}
