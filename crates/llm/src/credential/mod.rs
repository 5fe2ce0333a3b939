//! Obtains and keeps the short-lived credentials of a cloud, and puts them on requests.
//!
//! `cache` decides when a token is needed. `entra`, `aws` and `google` each obtain one, through the
//! files, HTTP and cryptography of `context`.

mod aws;
mod cache;
mod context;
mod crypto;
mod entra;
mod google;
mod token;

use std::sync::Arc;

use futures_util::FutureExt;
use greenroom_config::{CredentialSpec, PlatformSpec, ProviderSpec};

pub use self::aws::sign;
pub use self::cache::TokenCache;
pub use self::token::{CredentialError, Proof, Token};
use crate::masking::SharedMasks;

/// Returns the cache of a provider's tokens, unless it has keys. No token is asked for yet.
pub fn token_cache(spec: &ProviderSpec, masks: &Arc<SharedMasks>) -> Option<Arc<TokenCache>> {
    if matches!(spec.credential, CredentialSpec::Keys(_)) {
        return None;
    }
    let (name, spec, masks) = (spec.name.clone(), Arc::new(spec.clone()), masks.clone());
    Some(TokenCache::new(name, move || obtain(spec.clone(), masks.clone()).boxed_local()))
}

/// Obtains a token, and masks it before any request can carry it.
async fn obtain(
    spec: Arc<ProviderSpec>,
    masks: Arc<SharedMasks>,
) -> Result<Token, CredentialError> {
    let context = context::new(spec.extra_roots.clone());
    let obtained = match (&spec.credential, &spec.platform) {
        (CredentialSpec::Entra(client), _) => entra::obtain(client, &context).await,
        (CredentialSpec::Aws(chain), PlatformSpec::Bedrock { region, .. }) => {
            aws::obtain(chain, region, context).await
        }
        (CredentialSpec::Google(source), PlatformSpec::Vertex { project, .. }) => {
            google::obtain(source, project, &context).await
        }
        _ => Err(CredentialError::refused("its credential is not one that its type takes")),
    };
    obtained.inspect(|token| masks.add_token(token.secrets())).map_err(|error| CredentialError {
        message: masks.load().errors.text(&error.message).into_owned(),
        ..error
    })
}
