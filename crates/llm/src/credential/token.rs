//! Describes a short-lived credential, and the failure to obtain one.

use actix_web::http::header::HeaderValue;
use reqsign_core::ErrorKind;

/// A credential that a cloud has issued. It has no `Debug`, because it holds secrets.
pub struct Token {
    pub proof: Proof,
    /// The time at which it expires, in seconds since 1970. Long-lived AWS keys have none.
    pub expires_at: Option<u64>,
}

/// The part of a token that goes on a request.
pub enum Proof {
    Bearer {
        /// The value of the `Authorization` header.
        authorization: HeaderValue,
        /// The project that Google is to count a person's calls against.
        quota_project: Option<HeaderValue>,
    },
    /// These keys sign each request.
    Aws(reqsign_aws_v4::Credential),
}

impl Token {
    /// Makes a bearer token.
    pub(super) fn bearer(
        text: &str,
        expires_at: Option<u64>,
        quota_project: Option<&str>,
    ) -> Result<Self, CredentialError> {
        let authorization = HeaderValue::try_from(format!("Bearer {text}")).ok();
        let authorization = authorization
            .filter(|_| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()))
            .ok_or_else(|| CredentialError::unavailable("the token cannot be put in a header"))?;
        let quota_project = quota_project.and_then(|project| project.try_into().ok());
        Ok(Self { proof: Proof::Bearer { authorization, quota_project }, expires_at })
    }

    /// Returns the values to mask.
    pub(super) fn secrets(&self) -> Vec<String> {
        match &self.proof {
            Proof::Bearer { authorization, .. } => {
                let text = authorization.to_str().ok().and_then(|it| it.strip_prefix("Bearer "));
                Vec::from_iter(text.map(Into::into))
            }
            Proof::Aws(keys) => [keys.secret_access_key.clone()]
                .into_iter()
                .chain(keys.session_token.clone())
                .collect(),
        }
    }
}

/// The reason why there is no token. Clients read it, so it names no address and quotes no reply.
#[derive(Clone, Debug, PartialEq)]
pub struct CredentialError {
    pub message: String,
    /// True if the credential is wrong or missing, so that asking again soon will not help.
    pub is_refusal: bool,
}

impl CredentialError {
    pub(super) fn refused(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_refusal: true }
    }

    pub(super) fn unavailable(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_refusal: false }
    }

    /// Describes the failure of one `source` of credentials.
    pub(super) fn of(source: &str, error: &reqsign_core::Error) -> Self {
        // What follows a colon is a path, an address, or the words of a server or a command.
        let text = error.to_string();
        let cause = text.split([':', '\n']).next().unwrap_or_default();
        let code = error.context().iter().find_map(|entry| {
            let code = entry.strip_prefix("oauth_error: ").or(entry.strip_prefix("error_code: "));
            code.filter(|code| is_code(code))
        });
        let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
        Self {
            message: format!("{source}: {cause}{code}"),
            is_refusal: !matches!(error.kind(), ErrorKind::Unexpected | ErrorKind::RateLimited),
        }
    }
}

/// Whether a text is the name of an error, and so safe to show.
pub(super) fn is_code(text: &str) -> bool {
    text.len() <= 40 && text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_')
}
