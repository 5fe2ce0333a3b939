//! Tests the settings of providers and aliases.

use greenroom_llm_format::Api;
use greenroom_protocol::sandbox::Protection;

use super::*;

const USER_FILE: &str = r#"{"type": "authorized_user", "client_id": "id",
    "client_secret": "the-client-secret", "refresh_token": "the-refresh-token"}"#;

fn provider(entry: &str) -> ProviderSpec {
    config(&format!("providers:\n  p: {entry}")).llm.providers.remove(0)
}

fn fault(files: &[(&str, &str)]) -> String {
    try_load(files).1.err().expect("the config is refused").to_string()
}

#[test]
fn each_model_has_the_apis_of_its_platform() {
    let bedrock = "{type: bedrock, region: us-east-1, claudeModels: ['*/abc123']}";
    let vertex = "{type: vertex, project: acme, location: global}";
    let arn = "arn:aws:bedrock:us-east-1:123456789012";
    for (entry, model, apis) in [
        ("{type: openai}", "m", &[Api::Chat, Api::Responses][..]),
        ("{type: openai, api: chat}", "claude-opus-5", &[Api::Chat]),
        ("{type: azure, baseUrl: 'https://h', apiKey: k, api: responses}", "m", &[Api::Responses]),
        ("{type: anthropic}", "m", &[Api::Messages]),
        ("{type: gemini}", "claude", &[Api::Gemini]),
        (bedrock, "amazon.nova-pro-v1:0", &[Api::Converse]),
        (bedrock, "global.anthropic.claude-opus-4-7", &[Api::Messages]),
        (
            bedrock,
            &format!("{arn}:inference-profile/us.anthropic.claude-opus-4-7"),
            &[Api::Messages],
        ),
        (bedrock, &format!("{arn}:application-inference-profile/abc123"), &[Api::Messages]),
        (bedrock, &format!("{arn}:application-inference-profile/xyz789"), &[Api::Converse]),
        (vertex, "gemini-3-pro", &[Api::Gemini]),
        (vertex, "claude-sonnet-4-5@20250929", &[Api::Messages]),
    ] {
        assert_eq!(provider(entry).apis(model), apis, "{entry} {model}");
    }
}

#[test]
fn a_cloud_has_the_address_of_its_region() {
    for (entry, host) in [
        ("bedrock, region: eu-west-1", "bedrock-runtime.eu-west-1.amazonaws.com"),
        ("vertex, project: a, location: global", "aiplatform.googleapis.com"),
        ("vertex, project: a, location: eu", "aiplatform.eu.rep.googleapis.com"),
        ("vertex, project: a, location: us-east5", "us-east5-aiplatform.googleapis.com"),
    ] {
        assert_eq!(provider(&format!("{{type: {entry}}}")).base_url.host_str(), Some(host));
    }
}

#[test]
fn a_wrong_provider_is_refused_with_the_way_to_fix_it() {
    let azure = "azure, baseUrl: 'https://h'";
    for (entry, expected) in [
        ("azure, apiKey: k", "needs a `baseUrl`, such as"),
        (azure, "needs an `apiKey`, or client credentials"),
        (&format!("{azure}, entra: {{tenantId: t, clientId: c}}"), "needs a `clientSecret`"),
        (&format!("{azure}, entra: {{tenantId: a/b}}"), "must be the directory's id"),
        (&format!("{azure}, apiKey: k, entra: {{tenantId: t}}"), "cannot be used with `apiKey`"),
        ("bedrock", "needs a `region`, such as us-east-1"),
        ("bedrock, region: 'example.com/'", "must be an id in lowercase"),
        ("vertex, project: a", "needs a `location`"),
        ("vertex, project: a, region: b", "use `location`"),
        ("vertex, project: a, location: b, apiKey: k", "use `credentialsFile`"),
        ("anthropic, api: chat", "is not for anthropic, but for openai or azure"),
        ("openai, api: messages", "has an unknown value"),
        ("openai, apiKey: []", "a list of 1 to 100 keys"),
        ("openai, apiKey: [good, 'not good']", "must be ASCII with no spaces"),
    ] {
        let error = fault(&[(FILE_NAME, &format!("providers:\n  p: {{type: {entry}}}"))]);
        assert!(error.contains(expected), "{entry}: {error}");
    }
}

#[test]
fn a_wrong_credentials_file_is_refused_and_not_quoted() {
    let text =
        "providers:\n  p: {type: vertex, project: a, location: b, credentialsFile: key.json}";
    let account = r#"{"type": "service_account", "client_email": "a@b", "private_key": "hunter2"}"#;
    for (file, expected) in [
        ("hunter2", "is not JSON"),
        (r#"["hunter2"]"#, "needs a `type`"),
        (r#"{"type": "service_account", "private_key": "hunter2"}"#, "has no `client_email`"),
        (account, "is no RSA key"),
    ] {
        let error = fault(&[(FILE_NAME, text), ("key.json", file)]);
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
    let inline = text.replace("key.json", "'${file:key.json}'");
    let error = fault(&[(FILE_NAME, &inline), ("key.json", account)]);
    assert!(error.contains("takes the path") && !error.contains("hunter2"), "{error}");
}

#[test]
fn a_key_keeps_its_fingerprint_wherever_it_is_in_the_list() {
    let [first, second] = ["[a, b, a]", "[b, c]"]
        .map(|keys| provider(&format!("{{type: openai, apiKey: {keys}}}")).key_fingerprints());
    assert_eq!((first.len(), first[1]), (2, second[0]));
    assert!(!second.contains(&first[0]));
}

#[test]
fn a_reload_goes_on_with_the_keys_that_are_left() {
    let text = "providers:\n  p: {type: openai, apiKey: ['file:a', 'file:b']}";
    let (folder, running) = loaded(&[(FILE_NAME, text), ("a", "key-a"), ("b", "key-b")]);
    fs::remove_file(folder.path().join("a")).unwrap();
    let reloaded = load_to_serve(running.path.as_deref(), LoadReason::Reload(&running)).unwrap();
    assert_eq!(reloaded.llm.providers[0].credential.keys(), ["key-b"]);
    assert!(reloaded.warnings.concat().contains("that key is not used"));
}

#[test]
fn no_credential_is_shown_and_each_changes_the_hash() {
    let text = "
secretKey: 0123456789abcdef0123456789abcdef
providers:
  a: {type: azure, baseUrl: 'https://h', entra: {tenantId: t, clientId: c, clientSecret: the-entra-secret}}
  b: {type: bedrock, region: us-east-1, apiKey: [the-first-key, the-second-key]}
  v: {type: vertex, project: acme, location: global, credentialsFile: key.json}";
    let (_folder, config) = loaded(&[(FILE_NAME, text), ("key.json", USER_FILE)]);
    let shown = config.effective();
    assert_eq!(shown["providers"]["b"]["apiKey"], json!(["***", "***"]));
    assert_eq!(shown["providers"]["v"]["project"], "acme");
    for secret in ["the-entra-secret", "the-second-key", "the-refresh-token"] {
        assert!(!shown.to_string().contains(secret));
        assert!(config.llm.providers.iter().any(|it| it.mask(secret) == "***"), "{secret}");
        let [text, file] = [text, USER_FILE].map(|it| it.replace(secret, "another"));
        assert_ne!(loaded(&[(FILE_NAME, &text), ("key.json", &file)]).1.hash(), config.hash());
    }
}

#[test]
fn servers_are_kept_from_the_files_that_a_credential_may_read() {
    let text = "
envFile: env
providers:
  b: {type: bedrock, region: us-east-1, profile: work}
  d: {type: vertex, project: acme, location: global}
  v: {type: vertex, project: acme, location: global, credentialsFile: key.json}";
    let env = "HOME=/home/gateway\nAWS_WEB_IDENTITY_TOKEN_FILE=/run/token\nAWS_CONFIG_FILE=~/aws.ini\n\
               GOOGLE_APPLICATION_CREDENTIALS=/etc/google.json";
    let (folder, config) = loaded(&[(FILE_NAME, text), ("env", env), ("key.json", USER_FILE)]);
    let others = ["/home/gateway/.aws", "/home/gateway/aws.ini", "/run/token", "/etc/google.json"];
    for path in others.map(PathBuf::from).into_iter().chain([folder.path().join("key.json")]) {
        let mut protected = config.protected().into_iter();
        assert!(
            protected.any(|it| it.path == path && it.protection == Protection::Secret),
            "{path:?}"
        );
    }
}

#[test]
fn an_alias_is_a_list_or_has_weights() {
    let text =
        |alias: &str| format!("providers: {{p: {{type: openai}}}}\nmodelAliases: {{a: {alias}}}");
    let shown = |alias: &str| config(&text(alias)).effective()["modelAliases"]["a"].take();
    assert_eq!(shown("[p/a, p/b]"), json!(["p/a", "p/b"]));
    assert_eq!(
        shown("{targets: [{model: p/a, weight: 3}, p/b]}"),
        json!({"targets": [{"model": "p/a", "weight": 3}, {"model": "p/b", "weight": 1}]})
    );
    for (alias, expected) in [
        ("[{model: p/a, weight: 3}]", "takes weights only as"),
        ("{targets: []}", "needs at least one"),
        ("{targets: [{weight: 3}]}", "needs a `model`"),
        ("{targets: [{model: p/a, weight: 0}]}", "is above 0"),
        ("{targets: [{model: p/a, weight: 0.5}]}", "must be a whole number"),
        ("{targets: [p/a, p/a]}", "has `p/a` twice"),
        ("{targets: [{model: q/a}]}", "is not in `providers`"),
    ] {
        let error = fault(&[(FILE_NAME, &text(alias))]);
        assert!(error.contains(expected), "{alias}: {error}");
    }
}
