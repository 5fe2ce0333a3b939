//! Reads the listeners' certificate. It is read as part of the config, so its files are watched,
//! and a pair that cannot serve is refused like any other fault.

use std::path::PathBuf;
use std::sync::Arc;

use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::{Error, InconsistentKeys};

use super::error::Result;
use super::field::Field;
use super::section::Section;

/// Reads the `tls` section, and checks that the key belongs to the certificate.
pub fn read(field: Field) -> Result<Arc<CertifiedKey>> {
    let section = Section::new(field, &["cert", "key"])?;
    let (Some(cert), Some(key)) = (section.field("cert"), section.field("key")) else {
        return Err(field.error("needs both `cert` and `key`, each the path of a PEM file"));
    };
    let (cert_path, chain) = pem_file(cert)?;
    field.scope.context.note_certificates(&cert_path, &chain);
    let (key_path, private) = pem_file(key)?;
    let (cert_name, key_name) = (cert_path.display(), key_path.display());
    let no_certificate =
        || cert.error(format!("must hold a PEM certificate; {cert_name} does not"));

    let chain = CertificateDer::pem_slice_iter(chain.as_bytes());
    let chain =
        chain.collect::<std::result::Result<Vec<_>, pem::Error>>().map_err(|_| no_certificate())?;
    if chain.is_empty() {
        return Err(no_certificate());
    }
    // The parser's own errors are not shown, since they can quote the key.
    let private = PrivateKeyDer::from_pem_slice(private.as_bytes()).map_err(|_| {
        key.error(format!("must hold a PEM private key with no passphrase; {key_name} does not"))
    })?;
    let provider = greenroom_net::http::crypto_provider();
    let explain = |error: Error| match error {
        Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => key.error(format!(
            "in {key_name} does not match the first certificate in {cert_name}, \
             which must be the gateway's own"
        )),
        Error::InvalidCertificate(cause) => {
            cert.error(format!("in {cert_name} is not a valid X.509 v3 certificate: {cause}"))
        }
        _ => key.error(format!(
            "in {key_name} must be RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519"
        )),
    };
    let identity = CertifiedKey::from_der(chain, private, &provider).map_err(explain)?;
    Ok(Arc::new(identity))
}

/// Returns a PEM file's path and text. PEM in place of a path is refused, since it would be shown,
/// key and all, as the name of a missing file.
fn pem_file(field: Field) -> Result<(PathBuf, String)> {
    if field.text()?.contains("-----BEGIN") {
        return Err(field.error("takes the path of a PEM file, in place of its text"));
    }
    field.file()
}
