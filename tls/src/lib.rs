//! TLS from PEM files that may be replaced while they are in use.
//!
//! A handshake looks at the files if they have not been looked at for a second. Files that cannot be
//! used, as while a certificate is new and its key not yet, leave the last good ones in force.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// PEM files. Start from the default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Files {
    /// This side's certificate chain.
    pub cert: Option<PathBuf>,
    /// Its private key.
    pub key: Option<PathBuf>,
    /// The certificates that vouch for the other side.
    pub ca: Option<PathBuf>,
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(all) if !all.is_empty() => Ok(all),
        Ok(_) => Err(format!("{} holds no PEM certificate", path.display())),
        Err(error) => Err(format!("{}: {error}", path.display())),
    }
}

impl Files {
    /// Names the three.
    pub fn new(cert: Option<PathBuf>, key: Option<PathBuf>, ca: Option<PathBuf>) -> Self {
        Self { cert, key, ca }
    }

    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.cert, &self.key, &self.ca].into_iter().flatten()
    }

    fn identity(&self) -> Result<Option<Identity>, String> {
        match (&self.cert, &self.key) {
            (None, None) => Ok(None),
            (Some(cert), Some(key)) => {
                // The parser's own message could quote a line of the key.
                let unusable = |_| format!("{} cannot be read as a PEM private key", key.display());
                Ok(Some((
                    certificates(cert)?,
                    PrivateKeyDer::from_pem_file(key).map_err(unusable)?,
                )))
            }
            _ => Err("a TLS certificate and its key must be given together".into()),
        }
    }

    fn roots(&self) -> Result<Option<Arc<RootCertStore>>, String> {
        let Some(path) = &self.ca else { return Ok(None) };
        let mut roots = RootCertStore::empty();
        for certificate in certificates(path)? {
            roots.add(certificate).map_err(|error| format!("{}: {error}", path.display()))?;
        }
        Ok(Some(roots.into()))
    }

    fn unusable(&self, error: impl std::fmt::Display) -> String {
        let paths: Vec<String> = self.paths().map(|path| path.display().to_string()).collect();
        format!("{}: {error}", paths.join(", "))
    }
}

type Build<T> = Box<dyn Fn(&Files) -> Result<T, String> + Send + Sync>;

struct Watched<T> {
    files: Files,
    build: Build<T>,
    /// What is in force, the content that was last seen, and when.
    state: Mutex<(Arc<T>, Vec<Vec<u8>>, Instant)>,
}

fn content(files: &Files) -> Vec<Vec<u8>> {
    files.paths().map(|path| std::fs::read(path).unwrap_or_default()).collect()
}

impl<T> Watched<T> {
    fn new(files: &Files, build: Build<T>) -> Result<Option<Arc<Self>>, String> {
        if files.paths().next().is_none() {
            return Ok(None);
        }
        let seen = content(files);
        let state = Mutex::new((Arc::new(build(files)?), seen, Instant::now()));
        Ok(Some(Arc::new(Self { files: files.clone(), build, state })))
    }

    fn current(&self) -> Arc<T> {
        let (config, seen, looked_at) = &mut *self.state.lock();
        if looked_at.elapsed() >= LOOK_EVERY {
            *looked_at = Instant::now();
            if std::mem::replace(seen, content(&self.files)) != *seen {
                match (self.build)(&self.files) {
                    Ok(fresh) => *config = fresh.into(),
                    Err(error) => tracing::warn!("keeping the old certificates: {error}"),
                }
            }
        }
        config.clone()
    }
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    #[allow(deprecated, reason = "the recommended provider needs cmake to build")]
    rustls::crypto::ring::default_provider().into()
}

/// The side that listens.
#[derive(Clone)]
pub struct Server(Arc<Watched<ServerConfig>>);

impl Server {
    /// `None` if no file is named. With a `ca`, clients' certificates are checked, and with
    /// `demands_certificate` each must have one.
    pub fn new(files: &Files, demands_certificate: bool) -> Result<Option<Self>, String> {
        let build = move |files: &Files| {
            let (chain, key) = files
                .identity()?
                .ok_or("checking clients needs a TLS certificate and key of one's own")?;
            let verifier = match files
                .roots()?
                .map(|roots| WebPkiClientVerifier::builder_with_provider(roots, provider()))
            {
                Some(builder) if demands_certificate => builder.build(),
                Some(builder) => builder.allow_unauthenticated().build(),
                None => Ok(WebPkiClientVerifier::no_client_auth()),
            };
            let verifier = verifier.map_err(|error| files.unusable(error))?;
            let builder = ServerConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions();
            let config = builder.and_then(|builder| {
                builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)
            });
            let mut config = config.map_err(|error| files.unusable(error))?;
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            Ok(config)
        };
        Ok(Watched::new(files, Box::new(build))?.map(Self))
    }

    /// Shakes hands, within ten seconds.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<server::TlsStream<TcpStream>> {
        tokio::time::timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(self.0.current()).accept(socket))
            .await?
    }
}

/// The side that connects, for HTTP/2.
#[derive(Clone)]
pub struct Client(Arc<Watched<ClientConfig>>);

impl Client {
    /// `None` if no file is named.
    pub fn new(files: &Files) -> Result<Option<Self>, String> {
        let build = |files: &Files| {
            let roots = files
                .roots()?
                .ok_or("presenting a certificate needs a CA to check the other side with")?;
            let builder = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions();
            let builder =
                builder.map_err(|error| files.unusable(error))?.with_root_certificates(roots);
            let mut config = match files.identity()? {
                Some((chain, key)) => builder
                    .with_client_auth_cert(chain, key)
                    .map_err(|error| files.unusable(error))?,
                None => builder.with_no_client_auth(),
            };
            config.alpn_protocols = vec![b"h2".into()];
            Ok(config)
        };
        Ok(Watched::new(files, Box::new(build))?.map(Self))
    }

    /// Shakes hands with whatever must be the host of `address`, a `HOST:PORT`.
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        address: &str,
        socket: S,
    ) -> io::Result<client::TlsStream<S>> {
        let host =
            address.rsplit_once(':').map_or(address, |parts| parts.0).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        TlsConnector::from(self.0.current()).connect(name, socket).await
    }
}
