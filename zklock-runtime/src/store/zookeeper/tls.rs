//! TLS: loading the certificates, and finding out why a handshake failed.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use zookeeper_client::TlsOptions;

use crate::config::{Host, Tls, read_text};
use crate::error::{ErrorKind, LockError};

pub(super) fn options(tls: &Tls) -> Result<TlsOptions, LockError> {
    // The crate would report a bad file as a failed connection, without its name.
    client_config(tls)?;
    let options = TlsOptions::new().with_pem_ca(&read_text(&tls.ca_file)?).map_err(|_| unusable(&tls.ca_file, CERT))?;
    match &tls.identity {
        Some((cert, key)) => {
            options.with_pem_identity(&read_text(cert)?, &read_text(key)?).map_err(|_| unusable(key, KEY))
        }
        None => Ok(options),
    }
}

/// Repeats a failed handshake, since the crate hides its cause. Gives that cause if it is one that no retry will mend.
pub(super) async fn diagnose(tls: &Tls, host: &Host, addresses: Vec<SocketAddr>, patience: Duration) -> Option<String> {
    let (tls, name) = (tls.clone(), ServerName::try_from(host.name.clone()).ok()?);
    let probe = tokio::task::spawn_blocking(move || {
        let config = Arc::new(client_config(&tls).ok()?);
        let socket = addresses.iter().find_map(|address| TcpStream::connect_timeout(address, patience).ok())?;
        socket.set_read_timeout(Some(patience)).ok()?;
        let mut stream = StreamOwned::new(ClientConnection::new(config, name).ok()?, socket);
        // Under TLS 1.3 the verdict on our own certificate comes after the handshake, so there has to be a read.
        let error = stream.write_all(b"srvr").and_then(|()| stream.read(&mut [0])).err()?;
        let cause = error.get_ref()?.downcast_ref::<rustls::Error>()?;
        Some(format!(
            "the TLS handshake failed ({cause}); check the client's `tls` files and the server's name and port"
        ))
    });
    // Once each for the files, the connection and the answer.
    tokio::time::timeout(patience * 3, probe).await.ok()?.ok()?
}

const CERT: &str = "PEM certificate";
const KEY: &str = "unencrypted PEM private key that matches `cert_file`";

fn client_config(tls: &Tls) -> Result<ClientConfig, LockError> {
    // With two providers compiled in and none installed, rustls panics. An application's own choice stands.
    let _ = aws_lc_rs::default_provider().install_default();
    let provider = CryptoProvider::get_default().cloned().unwrap_or_else(|| aws_lc_rs::default_provider().into());
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder
        .map_err(|error| LockError::new(ErrorKind::Config, format!("the rustls provider is unusable ({error})")))?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(&tls.ca_file)?);
    let builder = builder.with_root_certificates(roots);
    let Some((cert, key_file)) = &tls.identity else { return Ok(builder.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_slice(read_text(key_file)?.as_bytes()).map_err(|_| unusable(key_file, KEY))?;
    builder.with_client_auth_cert(certificates(cert)?, key).map_err(|_| unusable(key_file, KEY))
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, LockError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read_text(file)?.as_bytes()).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| unusable(file, CERT))
}

/// Leaves out the parser's own message, which may quote a key.
fn unusable(file: &Path, expected: &str) -> LockError {
    LockError::new(ErrorKind::Config, format!("{} holds no {expected}", file.display()))
}
