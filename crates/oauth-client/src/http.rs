//! Sends requests to the URLs that a server has supplied, which cannot be trusted.

use std::time::Duration;

use awc::http::{Method, header};
use bytes::Bytes;
use greenroom_net::CallError;
use greenroom_net::http::{BodyReader, EgressPolicy, Origin, Response, Target};
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use url::Url;

use crate::error::OAuthError;

/// How long one request to a server or a provider may take.
pub const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_BODY_BYTES: usize = 256 << 10;
/// How many redirects a request without secrets follows.
pub const MAX_REDIRECTS: usize = 3;
/// The media type of JSON.
pub const JSON: &str = "application/json";

/// An HTTP client that reaches no address more private than the server's own. Each method takes `what`,
/// which names the other party in errors.
#[derive(Clone, Copy)]
pub struct GuardedClient<'a> {
    /// The origin of the server that supplied the URLs.
    pub origin: &'a Origin,
    /// The text of `caFile`.
    pub roots: Option<&'a str>,
}

/// An HTTP response that has been read whole.
pub struct BufferedResponse {
    pub status: u16,
    pub body: Bytes,
    location: Option<String>,
}

/// Runs one request within [`TIMEOUT`].
pub async fn with_timeout<T>(
    what: &'static str,
    work: impl Future<Output = Result<T, CallError>>,
) -> Result<T, OAuthError> {
    let result = timeout(TIMEOUT, work).await.unwrap_or(Err(CallError::TimedOut));
    result.map_err(|error| OAuthError::NoResponse(what, error))
}

impl GuardedClient<'_> {
    /// Returns which addresses a request to this URL may reach, or an error if the URL is not allowed.
    pub fn check(self, what: &'static str, url: &Url) -> Result<EgressPolicy, OAuthError> {
        self.origin.egress_policy(url).ok_or(OAuthError::Insecure(what))
    }

    /// Prepares a request to a URL that passes [`Self::check`].
    pub fn target(
        self,
        what: &'static str,
        url: &Url,
        headers: &[(&str, &str)],
    ) -> Result<Target, OAuthError> {
        let policy = self.check(what, url)?;
        let target = Target::new(url, headers.iter().copied(), self.roots);
        Ok(target.map_err(|it| OAuthError::NoResponse(what, CallError::Down(it)))?.within(policy))
    }

    /// Posts a body. The request carries secrets, so it follows no redirect.
    pub async fn post(
        self,
        what: &'static str,
        url: &Url,
        headers: &[(&str, &str)],
        body: Vec<u8>,
    ) -> Result<BufferedResponse, OAuthError> {
        let request = self.target(what, url, headers)?.request(Method::POST);
        // On a pooled connection that is just closing, a refresh token would be spent or not, unknowably.
        let request = request.force_close();
        with_timeout(what, async { read(request.send_body(body).await?).await })
            .await?
            .unless_unavailable(what)
    }

    /// Fetches a JSON document. Returns None if there is none or it cannot be parsed, since many sites
    /// answer any path with a page.
    pub async fn document<T: DeserializeOwned>(
        self,
        what: &'static str,
        mut url: Url,
    ) -> Result<Option<T>, OAuthError> {
        for _ in 0..=MAX_REDIRECTS {
            let request = self.target(what, &url, &[("accept", JSON)])?.request(Method::GET);
            let reply = with_timeout(what, async { read(request.send().await?).await }).await?;
            match reply.unless_unavailable(what)? {
                BufferedResponse { status: 200, body, .. } => {
                    return Ok(serde_json::from_slice(&body).ok());
                }
                BufferedResponse { status: 300..400, location: Some(location), .. } => {
                    url = url.join(&location).map_err(|_| OAuthError::Unreadable(what))?;
                }
                _ => break,
            }
        }
        Ok(None)
    }
}

async fn read(response: Response) -> Result<BufferedResponse, CallError> {
    let location = response.headers().get(header::LOCATION).and_then(|it| it.to_str().ok());
    let (status, location) = (response.status().as_u16(), location.map(Into::into));
    Ok(BufferedResponse {
        status,
        location,
        body: BodyReader::new(response, MAX_BODY_BYTES).whole().await?,
    })
}

impl BufferedResponse {
    /// Turns a status that means "try later" into an error, whatever the body says.
    fn unless_unavailable(self, what: &'static str) -> Result<Self, OAuthError> {
        match self.status {
            408 | 429 | 500.. => Err(OAuthError::Status(what, self.status)),
            _ => Ok(self),
        }
    }
}
