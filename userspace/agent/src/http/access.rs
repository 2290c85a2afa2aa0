//! The token that requests must bear, and the certificate for TLS.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::Error;

const TOKEN_BYTES: std::ops::RangeInclusive<usize> = 16..=1024;

pub(super) fn read_token(path: &Path) -> Result<String, Error> {
    let (bad, mut text) =
        (|cause: &dyn ToString| Error::Token(path.into(), cause.to_string()), String::new());
    let file = File::open(path).map_err(|cause| bad(&cause))?;
    if file.metadata().is_ok_and(|about| about.mode() & 0o004 != 0) {
        return Err(bad(&"every user can read it, so it needs `chmod o-r`"));
    }
    file.take(4096).read_to_string(&mut text).map_err(|cause| bad(&cause))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    let is_valid =
        TOKEN_BYTES.contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic());
    is_valid
        .then(|| token.into())
        .ok_or_else(|| bad(&"it must be one word of 16 to 1,024 ASCII characters"))
}

pub(super) fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor, Error> {
    let bad = |path: &Path, cause: &dyn ToString| Error::Tls(path.into(), cause.to_string());
    let certificates = CertificateDer::pem_file_iter(chain)
        .and_then(Iterator::collect)
        .map_err(|cause| bad(chain, &cause))?;
    let private = PrivateKeyDer::from_pem_file(key).map_err(|cause| bad(key, &cause))?;
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, and the provider that has it is a large C library"
    )]
    let builder = ServerConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions();
    let config = builder
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, private));
    Ok(Arc::new(config.map_err(|cause| bad(chain, &cause))?).into())
}
