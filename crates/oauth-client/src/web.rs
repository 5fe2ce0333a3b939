//! Requests to the URLs that a server has led us to, which are a stranger's.

use std::time::Duration;

use awc::http::{Method, header};
use bytes::Bytes;
use greenroom_net::CallError;
use greenroom_net::http::{BodyReader, EgressPolicy, Origin, Response, Target};
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use url::Url;

use super::OAuthError;

pub const PATIENCE: Duration = Duration::from_secs(20);
const MAX_BODY_BYTES: usize = 256 << 10;
pub const MAX_REDIRECTS: usize = 3;
pub const JSON: &str = "application/json";

#[derive(Clone, Copy)]
pub struct Web<'a> {
    pub site: &'a Origin,
    /// The text of `caFile`.
    pub roots: Option<&'a str>,
}

pub struct Answer {
    pub status: u16,
    pub body: Bytes,
    location: Option<String>,
}

pub async fn bounded<T>(
    what: &'static str,
    work: impl Future<Output = Result<T, CallError>>,
) -> Result<T, OAuthError> {
    let result = timeout(PATIENCE, work).await.unwrap_or(Err(CallError::TimedOut));
    result.map_err(|error| OAuthError::Unanswered(what, error))
}

impl Web<'_> {
    pub fn check(self, what: &'static str, url: &Url) -> Result<EgressPolicy, OAuthError> {
        self.site.reach(url).ok_or(OAuthError::Insecure(what))
    }

    pub fn target(
        self,
        what: &'static str,
        url: &Url,
        headers: &[(&str, &str)],
    ) -> Result<Target, OAuthError> {
        let reach = self.check(what, url)?;
        let target = Target::new(url, headers.iter().copied(), self.roots);
        Ok(target.map_err(|it| OAuthError::Unanswered(what, CallError::Down(it)))?.within(reach))
    }

    /// It carries secrets, so it follows no redirect.
    pub async fn post(
        self,
        what: &'static str,
        url: &Url,
        headers: &[(&str, &str)],
        body: Vec<u8>,
    ) -> Result<Answer, OAuthError> {
        let request = self.target(what, url, headers)?.request(Method::POST);
        // On a pooled connection that is just closing, a refresh token would be spent or not, unknowably.
        let request = request.force_close();
        bounded(what, async { read(request.send_body(body).await?).await }).await?.unless_down(what)
    }

    /// None if there is no such document. Many sites answer any path with a page.
    pub async fn document<T: DeserializeOwned>(
        self,
        what: &'static str,
        mut url: Url,
    ) -> Result<Option<T>, OAuthError> {
        for _ in 0..=MAX_REDIRECTS {
            let request = self.target(what, &url, &[("accept", JSON)])?.request(Method::GET);
            let answer = bounded(what, async { read(request.send().await?).await }).await?;
            match answer.unless_down(what)? {
                Answer { status: 200, body, .. } => return Ok(serde_json::from_slice(&body).ok()),
                Answer { status: 300..400, location: Some(location), .. } => {
                    url = url.join(&location).map_err(|_| OAuthError::Garbled(what))?;
                }
                _ => break,
            }
        }
        Ok(None)
    }
}

async fn read(response: Response) -> Result<Answer, CallError> {
    let location = response.headers().get(header::LOCATION).and_then(|it| it.to_str().ok());
    let (status, location) = (response.status().as_u16(), location.map(Into::into));
    Ok(Answer { status, location, body: BodyReader::new(response, MAX_BODY_BYTES).whole().await? })
}

impl Answer {
    /// Whatever the body of such an answer says, it is no verdict.
    fn unless_down(self, what: &'static str) -> Result<Self, OAuthError> {
        match self.status {
            408 | 429 | 500.. => Err(OAuthError::Status(what, self.status)),
            _ => Ok(self),
        }
    }
}
