//! Tests which values count as credentials, and how they are masked.

use proptest::prelude::*;

use super::*;

const HEX: &str = "9f86d081884c7d659a2feaa0c55ad015";
const UUID: &str = "3f2b8c1e-9d4a-4b7e-8c21-5a6f7e8d9c0b";
const RANDOM: &str = "q7Lm2Xv9Rt4Kp8Zw3Nc6Hy1B";

#[test]
fn a_secret_is_found_however_it_is_escaped() {
    let redactor = Redactor::new(["p@ss/w+rd \"é\"&1"]);
    for spelled in [
        "p@ss/w+rd \"é\"&1",
        r#"p@ss\/w\u002Brd \"\u00e9\"\u00261"#,
        r#"p@ss/w+rd \\\"\\u00e9\\\"&1"#,
        "p%40ss%2Fw%2Brd%20%22%C3%A9%22%261",
        "p%40ss/w%2brd+%22%c3%a9%22%261",
        "p%2540ss%252Fw%252Brd%2520%2522%25C3%25A9%2522%25261",
    ] {
        assert_eq!(redactor.text(&format!("<{spelled}> <{spelled}>")), "<***> <***>", "{spelled}");
    }
}

#[test]
fn secrets_that_overlap_leave_no_part_showing() {
    assert_eq!(Redactor::new(["abcdef", "defghi", "cd", ""]).text("-abcdefghi-"), "-***-");
}

#[test]
fn a_payload_with_no_secret_is_not_copied() {
    let payload = Bytes::from(r#"{"text": "hunter"}"#.to_owned());
    assert_eq!(Redactor::new(["hunter2"]).json_bytes(payload.clone()).as_ptr(), payload.as_ptr());
}

#[test]
fn only_the_strings_of_json_change() {
    let json = Json::literal(r#"{"n": 1234.50, "a1234": "x\nope 1234 é"}"#);
    let masked = Redactor::new(["1234", "nope"]).json(json);
    assert_eq!(masked.text(), r#"{"n": 1234.50, "a***": "x*** *** é"}"#);
}

#[test]
fn credentials_are_picked_out_of_settings() {
    let in_path = format!("https://mcp.example.com/s/{RANDOM}/mcp?team=platform-1");
    for (name, value, expected) in [
        ("authorization", "Bearer tok-123456", &["tok-123456"][..]),
        ("authorization", "Bearer test", &["Bearer test"]),
        ("authorization", "Basic YW5uOmh1bnRlcjI=", &["YW5uOmh1bnRlcjI=", "hunter2"]),
        ("x-api-key", "0123456789abcdef", &["0123456789abcdef"]),
        ("PGPASSWORD", "hunter2", &["hunter2"]),
        ("--apiKey", "hunter2", &["hunter2"]),
        ("", "--token=hunter2", &["hunter2"]),
        ("--header", "Authorization: Bearer tok-123456", &["tok-123456"]),
        ("", "sk_live_abcdefghijklmnop", &["sk_live_abcdefghijklmnop"]),
        ("ACME", RANDOM, &[RANDOM]),
        ("DB_PASSWORD", "/Xk9mP2vL.q8Zr4Tn7Bw1Yc", &["/Xk9mP2vL.q8Zr4Tn7Bw1Yc"]),
        ("DB_PASSWORD", "/Xk9mP2v", &["/Xk9mP2v"]),
        ("DB_PASSWORD", "winter24.zip", &["winter24.zip"]),
        ("API_KEY_PROD", "hunter2", &["hunter2"]),
        ("TOKEN_FOR_ACME", HEX, &[HEX]),
        ("S3_KEY", "AKIAIOSFODNN7EXAMPLE", &["AKIAIOSFODNN7EXAMPLE"]),
        ("DB_URL", "postgres://ann:p%40ss1word@db/app", &["YW5uOnBAc3Mxd29yZA==", "p@ss1word"]),
        ("", "postgres://app:app@db/app", &["YXBwOmFwcA==", "app:app"]),
        ("", "https://example.com/mcp?api_key=hunter2&region=eu-west-1", &["hunter2"]),
        ("", &in_path, &[RANDOM]),
        ("DSN", "Server=db-1.internal;Password=hunter2", &["hunter2"]),
        ("DSN", "host=db-1.internal password=hunter2 dbname=app", &["hunter2"]),
        (
            "HEADERS",
            r#"{"Authorization": "Bearer tok-123456", "V": "2022-06-28"}"#,
            &["tok-123456"],
        ),
    ] {
        assert_eq!(credentials_in(name, value), expected, "{name}: {value}");
    }
}

#[test]
fn credentials_are_picked_out_of_arguments() {
    let script = r#"srv --key "$API_KEY" --password 'hunter3' -H "Authorization: Bearer hunter4""#;
    let args = ["--token", "hunter2", "--no-auth", "server.js", "-c", script].map(String::from);
    assert_eq!(Vec::from_iter(classify_args(&args).credentials), ["hunter2", "hunter3", "hunter4"]);
}

#[test]
fn ordinary_values_are_no_credentials() {
    for (name, value) in [
        ("NODE_ENV", "production"),
        ("DB_HOST", "db-1.eu-west-1.example.com"),
        ("GIT_AUTHOR", "Ann O'Neil"),
        ("MAX_TOKENS", "100000"),
        ("PGPASSWORD", "postgres"),
        ("AUTH_MODE", "client-credentials"),
        ("JIRA_PROJECT_KEY", "PLATFORM-2"),
        ("TOKEN_URL", "https://login.example.com/oauth2/token"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/gcp/service-account-1.json"),
        ("TENANT", UUID),
        ("TOKEN_ENCODING", "cl100k_base"),
        ("JIRA_PROJECT_KEYS", "PROJ,OPS"),
        ("AUTH_STRATEGY", "azure-cli"),
        ("S3_KEY", "reports/2025.csv"),
        ("SSH_KEY", "id_ed25519"),
        ("TLS_KEY", "/tmp/.tmpXk9mP2/q8Zr4Tn7Bw1Yc.pem"),
        ("SPREADSHEET", "1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74OgvE2upms"),
        ("DRIVE_FOLDER_ID", RANDOM),
        ("", "@modelcontextprotocol/server-filesystem@2025.8.21"),
        ("", "QuarterlyReportArchive2024"),
        ("", "git+ssh://git@github.com/acme/tools"),
    ] {
        let found = classify(name, value);
        assert!(found.credentials.is_empty() && found.ambiguous.is_empty(), "{name}: {value}");
    }
}

#[test]
fn the_value_of_dash_p_is_a_password_unless_it_is_a_port_a_path_or_a_package() {
    let found =
        |value: &str| Vec::from_iter(classify_args(&["-p".into(), value.into()]).credentials);
    for password in ["Hunter2Secret9", "hunter2", "p@ssw0rd", "Winter-2024", "123456789", UUID] {
        assert_eq!(found(password), [password]);
    }
    let others = "8080 8080:80 127.0.0.1:8080:80/tcp /srv/Docs2024 ./app Reports/2025.csv \
        @scope/server@1.2.3 mcp-remote typescript typescript@latest ruff==0.5.0 python3.12";
    for other in others.split(' ') {
        assert_eq!(found(other), [""; 0]);
    }
}

#[test]
fn a_value_that_could_be_either_is_ambiguous() {
    for (name, value) in [("ACME", HEX), ("TOKEN_FOR_ACME", "hunter2"), ("-p", "opensesame")] {
        let found = classify(name, value);
        assert!(found.credentials.is_empty(), "{name}");
        assert_eq!(Vec::from_iter(found.ambiguous), [value]);
    }
}

#[test]
fn hex_tokens_are_found_inside_values_but_not_in_paths() {
    for (value, expected) in [
        (HEX.to_owned(), &[HEX][..]),
        (format!("live-{UUID}"), &[UUID]),
        (format!("https://example.com/{UUID}/mcp/{HEX}"), &[UUID, HEX]),
        (format!("/srv/cache/{HEX}"), &[]),
        ("2024-11-05 deadbeef".to_owned(), &[]),
    ] {
        assert_eq!(Vec::from_iter(hex_tokens_in(&value)), expected, "{value}");
    }
}

proptest! {
    #[test]
    fn json_stays_valid_and_loses_the_secret(
        secret in r#"[a-bnu0é😀"\\/%,: \n]{1,8}"#,
        around in r#"[a-bnu0é😀"\\/%,: \n\x01]{0,8}"#,
    ) {
        let text = format!("{around}{secret}{around}");
        let redactor = Redactor::new([&secret]);
        let masked = redactor.json(Json::of(&[&text, &around]));
        let strings: Vec<String> = masked.decode().expect("valid JSON");
        prop_assert_eq!(strings.len(), 2);
        prop_assert!(strings[0].contains(MASK) && redactor.text(&text).contains(MASK));
    }
}
