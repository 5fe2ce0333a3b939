//! Finds AWS keys by the standard chain, and signs requests with them (SigV4).
//!
//! The chain stops at the first step that is set up, also if that step fails. Going on would run the
//! calls under another identity, such as the machine's.

use std::collections::HashMap;
use std::sync::LazyLock;

use actix_web::http::Method;
use actix_web::http::header::{HeaderMap, HeaderName, HeaderValue};
use greenroom_config::AwsChain;
use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider,
    ECSCredentialProvider, EnvCredentialProvider, IMDSv2CredentialProvider, PercentEncodingMode,
    ProcessCredentialProvider, RequestSigner, SharedConfig,
};
use reqsign_core::{Context, ProvideCredential, SignRequest, StaticEnv};
use ring::digest::{SHA256, digest};

use super::context::Commands;
use super::crypto::Ring;
use super::token::{CredentialError, Proof, Token};

const NOT_FOUND: &str =
    "there are no AWS credentials; set `apiKey`, or give the gateway keys or a role";

/// Finds the keys.
pub async fn obtain(
    chain: &AwsChain,
    region: &str,
    context: Context,
) -> Result<Token, CredentialError> {
    let mut variables: HashMap<String, String> = chain.variables.clone().into_iter().collect();
    if let Some(profile) = &chain.profile {
        variables.insert("AWS_PROFILE".into(), profile.clone());
    }
    // These say which of STS's addresses a role is assumed at.
    for (name, value) in [("AWS_REGION", region), ("AWS_STS_REGIONAL_ENDPOINTS", "regional")] {
        variables.entry(name.into()).or_insert_with(|| value.into());
    }
    let environment = StaticEnv { home_dir: chain.home.clone(), envs: variables };
    let keys = find(chain, &context.with_env(environment).with_command_execute(Commands)).await?;
    let expires_at = keys.expires_in.map(|at| at.as_second().try_into().unwrap_or(0));
    // The cache judges when they have expired.
    Ok(Token { proof: Proof::Aws(Credential { expires_in: None, ..keys }), expires_at })
}

async fn find(chain: &AwsChain, context: &Context) -> Result<Credential, CredentialError> {
    if chain.profile.is_none() {
        if let Some(keys) = step("the AWS variables", EnvCredentialProvider::new(), context).await?
        {
            return Ok(keys);
        }
        let web_identity = AssumeRoleWithWebIdentityCredentialProvider::new();
        if let Some(keys) = step("the AWS web identity", web_identity, context).await? {
            return Ok(keys);
        }
    }
    if let Some(keys) = from_profile(context).await? {
        return Ok(keys);
    } else if let Some(name) = context.env_var("AWS_PROFILE").filter(|name| name != "default") {
        return Err(CredentialError::refused(format!(
            "the AWS profile `{name}` has no credentials"
        )));
    }
    let container = ECSCredentialProvider::new();
    if let Some(keys) = step("the container's AWS role", container, context).await? {
        return Ok(keys);
    }
    match step("the instance's role", IMDSv2CredentialProvider::new(), context).await {
        Ok(found) => found.ok_or_else(|| CredentialError::refused(NOT_FOUND)),
        Err(error) => {
            Err(CredentialError { message: format!("{NOT_FOUND} ({})", error.message), ..error })
        }
    }
}

async fn from_profile(context: &Context) -> Result<Option<Credential>, CredentialError> {
    const SOURCE: &str = "the AWS profile";
    let profile = SharedConfig::new().load(context).await;
    let profile = profile.map_err(|error| CredentialError::of(SOURCE, &error))?;
    if let Some((role, file)) = profile.get("role_arn").zip(profile.get("web_identity_token_file"))
    {
        let provider =
            AssumeRoleWithWebIdentityCredentialProvider::with_config(role.into(), file.into());
        return step(SOURCE, provider, context).await;
    }
    // This leaves a profile's keys, its single sign-on and its roles.
    let shared = DefaultCredentialProvider::builder().no_env().no_web_identity().no_process();
    match step(SOURCE, shared.no_ecs().no_imds().build(), context).await? {
        None => step("AWS's `credential_process`", ProcessCredentialProvider::new(), context).await,
        found => Ok(found),
    }
}

async fn step(
    source: &str,
    provider: impl ProvideCredential<Credential = Credential>,
    context: &Context,
) -> Result<Option<Credential>, CredentialError> {
    provider.provide_credential(context).await.map_err(|error| CredentialError::of(source, &error))
}

/// Adds the headers that sign a request to Bedrock. `url` has the host that the request names.
///
/// The signature covers the method, the URL and the body. It leaves out the other headers, which a
/// proxy on the way may change.
pub async fn sign(
    keys: &Credential,
    region: &str,
    (method, url, body): (&Method, &str, &[u8]),
    headers: &mut HeaderMap,
) -> Result<(), CredentialError> {
    static CONTEXT: LazyLock<Context> = LazyLock::new(|| Context::new().with_crypto(Ring));
    let unsignable = || CredentialError::refused("the request cannot be signed with the AWS keys");
    let request = http::Request::builder().method(method.as_str()).uri(url);
    let request = request.header("x-amz-content-sha256", hex::encode(digest(&SHA256, body)));
    let (mut head, ()) = request.body(()).map_err(|_| unsignable())?.into_parts();
    // Every service but S3 encodes the path a second time, which matters for the `:` in a model's id.
    let signer = RequestSigner::new("bedrock", region)
        .with_percent_encoding_mode(PercentEncodingMode::Double);
    signer.sign_request(&CONTEXT, &mut head, Some(keys), None).await.map_err(|_| unsignable())?;
    for (name, value) in &head.headers {
        let name = HeaderName::try_from(name.as_str()).map_err(|_| unsignable())?;
        headers.insert(name, HeaderValue::from_bytes(value.as_bytes()).map_err(|_| unsignable())?);
    }
    Ok(())
}
