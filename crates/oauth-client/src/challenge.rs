//! Reads what a server's `WWW-Authenticate` header asks for.

use awc::http::header::HeaderValue;
use http_auth::ChallengeParser;

/// The parameters of a `Bearer` challenge (RFC 6750 and RFC 9728).
#[derive(Debug, Default, PartialEq)]
pub struct Challenge {
    pub resource_metadata: Option<String>,
    pub scopes: Vec<String>,
    /// True if the error is `insufficient_scope`.
    pub lacks_scope: bool,
}

impl Challenge {
    /// Reads the first `Bearer` challenge in the headers. The result is empty if there is none.
    pub fn read<'a>(headers: impl IntoIterator<Item = &'a HeaderValue>) -> Self {
        let texts = headers.into_iter().filter_map(|header| header.to_str().ok());
        let mut all = texts.flat_map(|text| ChallengeParser::new(text).map_while(Result::ok));
        let Some(bearer) = all.find(|it| it.scheme.eq_ignore_ascii_case("bearer")) else {
            return Self::default();
        };
        let param = |wanted: &str| {
            let found = bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
            found.map(|(_, value)| value.to_unescaped())
        };
        let scope = param("scope").unwrap_or_default();
        Self {
            resource_metadata: param("resource_metadata"),
            scopes: scope.split_whitespace().map(Into::into).collect(),
            lacks_scope: param("error").is_some_and(|error| error == "insufficient_scope"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bearer_challenge_counts() {
        let headers = [
            r#"Basic realm="scope=\"no\"""#,
            r#"DPoP scope="nor", bearer error=insufficient_scope, Scope="a  b", resource_metadata="https://x/a,b""#,
        ];
        let expected = Challenge {
            resource_metadata: Some("https://x/a,b".into()),
            scopes: vec!["a".into(), "b".into()],
            lacks_scope: true,
        };
        assert_eq!(Challenge::read(&headers.map(HeaderValue::from_static)), expected);
    }
}
