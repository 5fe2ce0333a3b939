//! Seals the state that a client carries for the gateway, so that the client can neither read nor
//! change it.
//!
//! A seal is the key's id, a nonce and the encrypted JSON, in base64url. It opens only with the same
//! binding, which names its purpose and its user.

use std::sync::Arc;

use arc_swap::ArcSwap;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use greenroom_config as config;
use greenroom_storage::{Store, StoreError};
use parking_lot::Mutex;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};
use serde::Serialize;
use serde::de::DeserializeOwned;

const KEY_ID_LEN: usize = 4;

/// Encrypts and authenticates values. Its first key seals, and all of its keys open.
pub struct Sealer(ArcSwap<Vec<Arc<Key>>>);

struct Key {
    id: [u8; KEY_ID_LEN],
    cipher: LessSafeKey,
}

fn associated(binding: &[&str]) -> Aad<Vec<u8>> {
    let mut bytes = Vec::with_capacity(64);
    for part in binding {
        bytes.extend((part.len() as u64).to_be_bytes());
        bytes.extend(part.as_bytes());
    }
    Aad::from(bytes)
}

impl Key {
    fn new(secret: &str) -> Arc<Self> {
        let material = Salt::new(HKDF_SHA256, b"greenroom seal").extract(secret.as_bytes());
        let key =
            material.expand(&[], &CHACHA20_POLY1305).expect("one key is within HKDF's output");
        let [a, b, c, d, ..] = config::digest(&format!("greenroom key id {secret}"));
        Arc::new(Self { id: [a, b, c, d], cipher: LessSafeKey::new(UnboundKey::from(key)) })
    }
}

impl Sealer {
    /// Makes a sealer with a key for each secret. There must be at least one.
    pub fn new(secrets: &[String]) -> Self {
        let sealer = Self(ArcSwap::default());
        sealer.rekey(secrets);
        sealer
    }

    /// Replaces the keys with those of these secrets. There must be at least one.
    pub fn rekey(&self, secrets: &[String]) {
        self.0.store(Arc::new(secrets.iter().map(|secret| Key::new(secret)).collect()));
    }

    /// Seals a value as JSON, and returns the seal in base64url.
    pub fn seal(&self, binding: &[&str], contents: &impl Serialize) -> String {
        let contents = greenroom_protocol::Json::of(contents).text().into();
        URL_SAFE_NO_PAD.encode(self.seal_bytes(binding, contents))
    }

    /// Returns the value in a seal, if a known key made it under this binding and it is unchanged.
    pub fn open<T: DeserializeOwned>(&self, binding: &[&str], seal: &[u8]) -> Option<T> {
        serde_json::from_slice(&self.open_bytes(binding, URL_SAFE_NO_PAD.decode(seal).ok()?)?).ok()
    }

    /// Returns true if the first key made the seal.
    pub fn is_current(&self, seal: &str) -> bool {
        URL_SAFE_NO_PAD.decode(seal).is_ok_and(|seal| seal.starts_with(&self.0.load()[0].id))
    }

    /// Returns true if the seal names a key that this sealer does not have.
    pub fn lacks_key_of(&self, seal: &[u8]) -> bool {
        let seal = URL_SAFE_NO_PAD.decode(seal).unwrap_or_default();
        seal.len() > KEY_ID_LEN + NONCE_LEN
            && !self.0.load().iter().any(|key| seal.starts_with(&key.id))
    }

    /// Seals bytes, and returns the seal without encoding it.
    pub fn seal_bytes(&self, binding: &[&str], mut contents: Vec<u8>) -> Vec<u8> {
        let (Key { id, cipher }, nonce) =
            (&*self.0.load()[0].clone(), greenroom_util::random::<NONCE_LEN>());
        cipher
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                associated(binding),
                &mut contents,
            )
            .expect("a message is far below the cipher's limit");
        [&id[..], &nonce, &contents].concat()
    }

    /// Opens a seal that [`Self::seal_bytes`] made.
    pub fn open_bytes(&self, binding: &[&str], mut seal: Vec<u8>) -> Option<Bytes> {
        let (id, rest) = seal.split_first_chunk_mut::<KEY_ID_LEN>()?;
        let (nonce, sealed) = rest.split_first_chunk_mut::<NONCE_LEN>()?;
        let keys = self.0.load();
        let key = keys.iter().find(|key| key.id == *id)?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let length = key.cipher.open_in_place(nonce, associated(binding), sealed).ok()?.len();
        Some(Bytes::from(seal).slice(KEY_ID_LEN + NONCE_LEN..).split_to(length))
    }
}

/// The sealer of sessions and other state that clients carry, with the secrets that it is keyed by.
///
/// `secretKey` comes first and the data directory's own secret after it, so that adding a `secretKey`
/// ends no session. Last come the secrets of the data directories that were migrated into the cluster.
pub struct SessionKeys {
    pub sealer: Sealer,
    secrets: Mutex<Secrets>,
}

struct Secrets {
    configured: Vec<String>,
    own: String,
    migrated: Vec<String>,
}

impl Secrets {
    fn all(&self) -> Vec<String> {
        [&self.configured[..], std::slice::from_ref(&self.own), &self.migrated].concat()
    }
}

impl SessionKeys {
    /// Makes the keys from the config's `secretKey` and the data directory's secret.
    pub fn open(configured: &[String], store: &Store) -> Result<Self, StoreError> {
        let secrets = Secrets {
            configured: configured.into(),
            own: Self::stored_secret(store)?,
            migrated: Vec::new(),
        };
        Ok(Self { sealer: Sealer::new(&secrets.all()), secrets: secrets.into() })
    }

    /// Returns the data directory's own secret, and creates it if there is none.
    pub fn stored_secret(store: &Store) -> Result<String, StoreError> {
        store.secret("seal", || hex::encode(greenroom_util::random::<32>()))
    }

    /// Puts a new `secretKey` in force.
    pub fn rekey(&self, configured: &[String]) {
        let mut secrets = self.secrets.lock();
        secrets.configured = configured.into();
        self.sealer.rekey(&secrets.all());
    }

    /// Opens from now on what these secrets of other data directories have sealed. Returns those that
    /// were added before and are not among them.
    pub fn add_migrated(&self, mut added: Vec<String>) -> Vec<String> {
        let mut secrets = self.secrets.lock();
        let missing = secrets.migrated.iter().filter(|it| !added.contains(it)).cloned().collect();
        added.retain(|secret| !secrets.migrated.contains(secret));
        secrets.migrated.extend(added);
        self.sealer.rekey(&secrets.all());
        missing
    }
}

#[cfg(test)]
mod tests {
    use greenroom_fuzz::{damaged, seeded};
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// Sessions outlast an upgrade, so every release must open this.
    const SEAL: &str = "ofB6fAABAgMEBQYHCAkKC-tEDBMJC3yxNXedB_-NSiTdRw";

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_other_text_opens_as_a_seal_does(text in prop_oneof![damaged(Just(SEAL.into()), 2), Just(SEAL.into())]) {
            let opened = Sealer::new(&["one".into()]).open(&["session", "alice"], text.as_bytes());
            prop_assert_eq!(opened, (text == SEAL).then_some(77));
        }

        #[test]
        fn any_bytes_open_under_their_binding_alone(
            contents in vec(any::<u8>(), 0..40),
            bindings in [vec("[a\0]{0,2}", 0..3), vec("[a\0]{0,2}", 0..3)],
        ) {
            let [own, other] = bindings.each_ref().map(|it| Vec::from_iter(it.iter().map(|part| &**part)));
            let sealer = Sealer::new(&["one".into()]);
            let seal = sealer.seal_bytes(&own, contents.clone());
            prop_assert_eq!(sealer.open_bytes(&other, seal.clone()).is_some(), own == other);
            prop_assert_eq!(sealer.open_bytes(&own, seal).unwrap(), contents);
        }
    }

    #[test]
    fn a_seal_opens_only_whole_and_with_its_own_key_and_binding() {
        let sealer = Sealer::new(&["one".into()]);
        let seal = sealer.seal(&["ab", "c"], &7);
        assert_eq!(sealer.open(&["ab", "c"], seal.as_bytes()), Some(7));
        assert_eq!(sealer.open::<u8>(&["a", "bc"], seal.as_bytes()), None);
        let open_with =
            |secrets: &[String]| Sealer::new(secrets).open(&["ab", "c"], seal.as_bytes());
        assert_eq!(open_with(&["two".into()]), None);
        assert_eq!(open_with(&["two".into(), "one".into()]), Some(7));
        for position in 0..seal.len() {
            let mut damaged = seal.clone().into_bytes();
            damaged[position] = if damaged[position] == b'A' { b'B' } else { b'A' };
            assert_eq!(sealer.open::<u8>(&["ab", "c"], &damaged), None);
            assert_eq!(sealer.open::<u8>(&["ab", "c"], &seal.as_bytes()[..position]), None);
        }
    }
}
