//! Decides which certificates outgoing connections trust.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustls_native_certs::ErrorKind;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

/// Returns a TLS config that trusts the system's roots and `extra_roots`. Loading them is slow, so
/// it is cached.
pub fn config(extra_roots: Option<&str>) -> Result<Arc<ClientConfig>, String> {
    static CONFIGS: Mutex<BTreeMap<String, Arc<ClientConfig>>> = Mutex::new(BTreeMap::new());

    let extra = extra_roots.unwrap_or_default();
    let mut configs = CONFIGS.lock();
    if let Some(config) = configs.get(extra) {
        return Ok(config.clone());
    }
    let system = rustls_native_certs::load_native_certs();
    // Kept, a list that was cut short would distrust good servers for ever.
    if let Some(error) = system.errors.iter().find(|error| is_shortage(&error.kind)) {
        return Err(error.to_string());
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(system.certs);
    for certificate in CertificateDer::pem_slice_iter(extra.as_bytes()) {
        let certificate = certificate.map_err(|error| format!("caFile is not PEM: {error}"))?;
        roots
            .add(certificate)
            .map_err(|error| format!("caFile holds a bad certificate: {error}"))?;
    }
    let builder = ClientConfig::builder_with_provider(provider());
    let builder =
        builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    let config = Arc::new(builder.with_root_certificates(roots).with_no_client_auth());
    configs.insert(extra.to_owned(), config.clone());
    Ok(config)
}

fn is_shortage(error: &ErrorKind) -> bool {
    let ErrorKind::Io { inner, .. } = error else { return false };
    matches!(Errno::from_io_error(inner), Some(Errno::MFILE | Errno::NFILE))
}

/// Returns the cryptography that all TLS connections use.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds with only a C compiler"
)]
pub fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}
