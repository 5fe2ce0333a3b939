//! Decides which certificates outgoing connections trust.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustls_native_certs::ErrorKind;
use tokio::sync::OnceCell;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

/// The certificates that a connection trusts.
pub struct Trust {
    extra_roots: RootCertStore,
    /// The TLS config, which the first connection makes, since the system's roots are slow to read.
    config: OnceCell<Arc<ClientConfig>>,
}

impl Trust {
    /// Returns the shared trust in the system's roots and `extra_roots`.
    pub fn with_roots(extra_roots: Option<&str>) -> Result<Arc<Self>, String> {
        static KNOWN: Mutex<BTreeMap<String, Arc<Trust>>> = Mutex::new(BTreeMap::new());

        let extra = extra_roots.unwrap_or_default();
        let mut known = KNOWN.lock();
        if let Some(trust) = known.get(extra) {
            return Ok(trust.clone());
        }
        let mut extra_roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(extra.as_bytes()) {
            let certificate = certificate.map_err(|error| format!("caFile is not PEM: {error}"))?;
            extra_roots
                .add(certificate)
                .map_err(|error| format!("caFile holds a bad certificate: {error}"))?;
        }
        let trust = Arc::new(Self { extra_roots, config: OnceCell::new() });
        known.insert(extra.to_owned(), trust.clone());
        Ok(trust)
    }

    /// Returns a trust in whatever this config accepts, and in no roots.
    pub fn of(config: Arc<ClientConfig>) -> Arc<Self> {
        Arc::new(Self { extra_roots: RootCertStore::empty(), config: config.into() })
    }

    /// Returns the TLS config. The system's roots are read on a thread that may block.
    pub async fn config(&self) -> io::Result<Arc<ClientConfig>> {
        let make = async || {
            let roots = self.extra_roots.clone();
            tokio::task::spawn_blocking(move || with_system_roots(roots)).await?
        };
        self.config.get_or_try_init(make).await.cloned()
    }
}

fn with_system_roots(mut roots: RootCertStore) -> io::Result<Arc<ClientConfig>> {
    let system = rustls_native_certs::load_native_certs();
    // Kept, a list that was cut short would distrust good servers for ever.
    if let Some(errno) = system.errors.iter().find_map(|error| shortage(&error.kind)) {
        return Err(errno.into());
    }
    roots.add_parsable_certificates(system.certs);
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
}

fn shortage(error: &ErrorKind) -> Option<Errno> {
    let ErrorKind::Io { inner, .. } = error else { return None };
    Errno::from_io_error(inner).filter(|errno| matches!(*errno, Errno::MFILE | Errno::NFILE))
}

/// Returns the cryptography that all TLS connections use.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds with only a C compiler"
)]
pub fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}
