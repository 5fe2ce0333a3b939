//! Gives `reqsign` its cryptography from `ring`, which the gateway has for TLS.

use greenroom_config::SigningKey;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{Error, Result};
use ring::{digest, hmac};

#[derive(Debug)]
pub struct Ring;

fn sized<const N: usize>(bytes: impl AsRef<[u8]>) -> Result<[u8; N]> {
    bytes.as_ref().try_into().map_err(|_| Error::unexpected("a digest has the wrong length"))
}

impl CryptoProvider for Ring {
    /// AWS names the files of its single sign-on by this hash.
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        sized(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        sized(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }

    fn rsa_pkcs1v15_sha256_sign(&self, private_key_pem: &[u8], message: &[u8]) -> Result<Vec<u8>> {
        let key = str::from_utf8(private_key_pem).ok().and_then(SigningKey::read);
        key.filter(|key| matches!(key, SigningKey::Rsa(_)))
            .and_then(|key| key.sign(message))
            .ok_or_else(|| Error::credential_invalid("the private key is no RSA key"))
    }
}
