//! Signs the assertions by which an OAuth client proves itself with a key (`private_key_jwt`, RFC
//! 7523).

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use greenroom_util::clock;
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, RSA_PKCS1_SHA256, RsaKeyPair,
};
use serde_json::json;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

/// The `client_assertion_type` that goes with a signed assertion.
pub const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const LIFETIME_SECONDS: u64 = 120;

/// A client's private key.
pub enum SigningKey {
    Ec(EcdsaKeyPair),
    Rsa(RsaKeyPair),
}

impl SigningKey {
    /// Reads an RSA key, or a P-256 key as PKCS #8, from PEM.
    pub fn read(pem: &str) -> Option<Self> {
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()?;
        let der = key.secret_der();
        EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, der, &SystemRandom::new())
            .map(Self::Ec)
            .or_else(|_| RsaKeyPair::from_pkcs8(der).map(Self::Rsa))
            .or_else(|_| RsaKeyPair::from_der(der).map(Self::Rsa))
            .ok()
    }

    /// Returns a signed JWT for the client. Its audience is the issuer, which discovery has
    /// checked, and not the token endpoint, since any provider can name another's endpoint.
    pub fn assertion(&self, client: &str, issuer: &str) -> Option<String> {
        let (now, id) = (clock::now(), hex::encode(greenroom_util::random::<16>()));
        let header = json!({"alg": if matches!(self, Self::Ec(_)) { "ES256" } else { "RS256" }});
        let claims = json!({
            "iss": client, "sub": client, "aud": issuer, "jti": id, "iat": now, "exp": now + LIFETIME_SECONDS,
        });
        let text =
            [header, claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string())).join(".");
        let signature = self.sign(text.as_bytes())?;
        Some(format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }

    /// Returns the signature of a message, by ES256 or RS256.
    pub fn sign(&self, message: &[u8]) -> Option<Vec<u8>> {
        let random = SystemRandom::new();
        Some(match self {
            Self::Ec(key) => key.sign(&random, message).ok()?.as_ref().to_vec(),
            Self::Rsa(key) => {
                let mut signature = vec![0; key.public().modulus_len()];
                key.sign(&RSA_PKCS1_SHA256, &random, message, &mut signature).ok()?;
                signature
            }
        })
    }
}
