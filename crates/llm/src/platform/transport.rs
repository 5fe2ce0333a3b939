//! Sends one HTTP request to a provider's origin, with its headers and its credential.

use std::sync::Arc;
use std::time::Duration;

use actix_web::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use actix_web::http::{Method, StatusCode};
use awc::SendClientRequest;
use bytes::Bytes;
use greenroom_config::{PlatformSpec, ProviderSpec};
use greenroom_llm_format::ApiFormat;
use greenroom_net::CallError;
use greenroom_net::http::{BodyReader, PreparedPost, Response, Target};
use tokio::time::timeout;
use url::{Position, Url};

use super::error::{Refusal, SendError};
use crate::credential::{self, Proof, Token, TokenCache};
use crate::masking::SharedMasks;
use crate::pager::MAX_LIST_BYTES;

const ERROR_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ERROR_BYTES: usize = 64 << 10;
const ANTHROPIC_VERSION: (&str, &str) = ("anthropic-version", "2023-06-01");
const QUOTA_PROJECT: HeaderName = HeaderName::from_static("x-goog-user-project");
/// The codes with which AWS refuses the keys themselves.
const AWS_KEY_ERRORS: [&str; 3] = ["ExpiredToken", "InvalidSignature", "UnrecognizedClient"];

/// An HTTP request that lacks only its credential.
#[derive(Clone)]
pub struct HttpRequest {
    pub method: Method,
    /// The path and the query.
    pub location: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// One origin of a provider.
pub struct Transport {
    /// There is one target for each key.
    targets: Result<Vec<PreparedPost>, String>,
    tokens: Option<Arc<TokenCache>>,
    /// The region that AWS keys sign for, and the origin that they sign.
    signing_scope: (String, String),
    pub masks: Arc<SharedMasks>,
}

impl Transport {
    /// Makes the transport to a provider's `baseUrl`.
    pub fn new(spec: &ProviderSpec) -> Self {
        let masks = Arc::new(SharedMasks::new(spec));
        Self::with(spec, &spec.base_url, credential::token_cache(spec, &masks), masks)
    }

    /// Makes the transport to another of the provider's origins, which shares this one's tokens.
    pub fn at(&self, spec: &ProviderSpec, url: &Url) -> Self {
        Self::with(spec, url, self.tokens.clone(), self.masks.clone())
    }

    fn with(
        spec: &ProviderSpec,
        url: &Url,
        tokens: Option<Arc<TokenCache>>,
        masks: Arc<SharedMasks>,
    ) -> Self {
        let is_vendor = spec.platform == PlatformSpec::Vendor;
        let target = |index: usize| {
            let key = spec.credential.keys().get(index).map(|key| spec.key_header(key));
            let usual =
                (is_vendor && spec.format == ApiFormat::Anthropic).then_some(ANTHROPIC_VERSION);
            let own = spec.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            // On a cloud, `omissions` adds the config's beta flags to the client's.
            let own =
                own.filter(|(name, _)| is_vendor || !name.eq_ignore_ascii_case("anthropic-beta"));
            let key = key.iter().map(|(name, value)| (*name, value.as_str()));
            Target::new(url, usual.into_iter().chain(own).chain(key), spec.extra_roots.as_deref())
                .map(Target::with_long_idle)
        };
        let region = match &spec.platform {
            PlatformSpec::Bedrock { region, .. } => region.clone(),
            _ => String::new(),
        };
        let host = spec.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("host"));
        let host = host.map_or(&url[Position::BeforeHost..Position::AfterPort], |(_, it)| it);
        Self {
            targets: (0..spec.key_count()).map(|key| target(key).map(PreparedPost::from)).collect(),
            signing_scope: (region, format!("{}://{host}", url.scheme())),
            tokens,
            masks,
        }
    }

    /// Returns the number of keys.
    pub fn key_count(&self) -> usize {
        self.targets.as_ref().map_or(1, Vec::len)
    }

    /// Sends a request, and returns the response with its body unread if the status is a success.
    pub async fn send(&self, key: usize, request: HttpRequest) -> Result<Response, SendError> {
        let targets =
            self.targets.as_ref().map_err(|cause| CallError::Unreachable(cause.clone()))?;
        let target =
            targets.get(key).ok_or(CallError::Unreachable("there is no such key".into()))?;
        match &self.tokens {
            None => self.exchange(target, request).await,
            Some(tokens) => Box::pin(self.exchange_with_token(target, tokens, request)).await,
        }
    }

    /// Fetches one page of a list of models.
    pub async fn get(&self, key: usize, location: String) -> Result<Bytes, SendError> {
        let (headers, body) = Default::default();
        let response = self.send(key, HttpRequest { method: Method::GET, location, headers, body });
        Ok(BodyReader::new(response.await?, MAX_LIST_BYTES).whole().await?)
    }

    /// Sends a request with the cached token, and once more with a new one if that is refused.
    async fn exchange_with_token(
        &self,
        target: &PreparedPost,
        tokens: &Arc<TokenCache>,
        request: HttpRequest,
    ) -> Result<Response, SendError> {
        let token = tokens.token().await?;
        match self.exchange(target, self.authorize(request.clone(), &token).await?).await {
            Err(SendError::Refused(refusal))
                if refuses_token(&refusal) && tokens.discard(&token) =>
            {
                let token = tokens.token().await?;
                self.exchange(target, self.authorize(request, &token).await?).await
            }
            outcome => outcome,
        }
    }

    async fn authorize(
        &self,
        mut request: HttpRequest,
        token: &Token,
    ) -> Result<HttpRequest, SendError> {
        let HttpRequest { method, location, headers, body } = &mut request;
        match &token.proof {
            Proof::Bearer { authorization, quota_project } => {
                headers.insert(header::AUTHORIZATION, authorization.clone());
                if let Some(project) = quota_project {
                    headers.insert(QUOTA_PROJECT, project.clone());
                }
            }
            Proof::Aws(keys) => {
                let (region, origin) = &self.signing_scope;
                let url = format!("{origin}{location}");
                credential::sign(keys, region, (method, &url, body), headers).await?;
            }
        }
        Ok(request)
    }

    async fn exchange(
        &self,
        target: &PreparedPost,
        request: HttpRequest,
    ) -> Result<Response, SendError> {
        let response = start(target, request)?.await.map_err(CallError::from)?;
        let status = response.status();
        match status.as_u16() {
            200..=299 => Ok(response),
            400.. => {
                let headers = response.headers().clone();
                let body =
                    timeout(ERROR_TIMEOUT, BodyReader::new(response, MAX_ERROR_BYTES).whole());
                let body = Box::pin(body).await.ok().and_then(Result::ok).unwrap_or_default();
                let body =
                    self.masks.load().errors.text(&String::from_utf8_lossy(&body)).into_owned();
                Err(SendError::Refused(Box::new(Refusal { status, headers, body, fault: None })))
            }
            other => Err(CallError::Status(other).into()),
        }
    }
}

fn start(target: &PreparedPost, request: HttpRequest) -> Result<SendClientRequest, CallError> {
    let HttpRequest { method, location, mut headers, body } = request;
    let is_json = !body.is_empty() && !headers.contains_key(header::CONTENT_TYPE);
    if is_json && method == Method::POST {
        return target.post(Some(&location), headers, body);
    } else if is_json {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    let has_no_body = body.is_empty() && method == Method::GET;
    let mut outgoing = target.request_at(method, location)?;
    headers.keys().for_each(|name| drop(outgoing.headers_mut().remove(name)));
    let outgoing = headers.into_iter().fold(outgoing, awc::ClientRequest::append_header);
    Ok(if has_no_body { outgoing.send() } else { outgoing.send_body(body) })
}

/// Returns the name of an AWS error, such as `ThrottlingException`.
pub fn aws_error_type(refusal: &Refusal) -> &str {
    let value = refusal.headers.get("x-amzn-errortype").and_then(|it| it.to_str().ok());
    let name = value.and_then(|it| it.split(':').next()?.rsplit('#').next());
    name.unwrap_or_default()
}

fn refuses_token(refusal: &Refusal) -> bool {
    refusal.status == StatusCode::UNAUTHORIZED
        || AWS_KEY_ERRORS.iter().any(|code| aws_error_type(refusal).starts_with(code))
}
