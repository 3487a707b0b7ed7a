//! How a worker listens and where it publishes.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::Error;

/// A worker's flags. A program with flags of its own can take these in with `#[command(flatten)]`.
#[derive(Clone, clap::Args)]
#[group(id = "skillway_worker")]
#[non_exhaustive]
pub struct Options {
    /// Where to serve gRPC; port 0 picks a free one
    #[arg(long, env = "SKILLWAY_LISTEN", value_name = "ADDR", default_value = DEFAULT_LISTEN)]
    pub listen: String,
    /// The address that routers should call, if it is not the one listened on
    #[arg(long, env = "SKILLWAY_ADVERTISE", value_name = "HOST:PORT")]
    pub advertise: Option<String>,
    /// Publish to these etcd members
    #[arg(
        long,
        env = "SKILLWAY_ETCD",
        value_name = "URLS",
        value_delimiter = ',',
        hide_env_values = true
    )]
    pub etcd: Vec<String>,
    #[command(flatten)]
    #[allow(missing_docs)]
    pub etcd_access: EtcdAccess,
    /// How long it stays registered if it dies; a longer lease asks less of etcd [default: 6000]
    #[arg(
        long,
        env = "SKILLWAY_LEASE_MS",
        value_name = "MS",
        value_parser = clap::value_parser!(u64).range(6_000..=600_000)
    )]
    pub lease_ms: Option<u64>,
    /// Be part of this deployment, whose builds are released as a whole
    #[arg(long, env = "SKILLWAY_DEPLOYMENT", value_name = "NAME")]
    pub deployment: Option<String>,
    /// Which build of it this is, such as a commit or an image's tag [default: a digest of the files]
    #[arg(long, env = "SKILLWAY_BUILD", value_name = "ID")]
    pub build: Option<String>,
    /// Serve TLS with this PEM certificate chain
    #[arg(long, env = "SKILLWAY_TLS_CERT", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "SKILLWAY_TLS_KEY", value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    /// Require a client certificate from one of these authorities
    #[arg(long, env = "SKILLWAY_TLS_CLIENT_CA", value_name = "FILE")]
    pub tls_client_ca: Option<PathBuf>,
    /// The secret that routers must present
    #[arg(long, env = "SKILLWAY_WORKER_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    pub worker_token: Option<String>,
    /// Take calls from anyone, even off loopback
    #[arg(long, env = "SKILLWAY_ALLOW_ANONYMOUS", value_parser = clap::builder::BoolishValueParser::new())]
    pub allow_anonymous: bool,
    /// How long running calls may take to finish after SIGTERM
    #[arg(long, env = "SKILLWAY_DRAIN_MS", value_name = "MS", default_value_t = DEFAULT_DRAIN_MS)]
    pub drain_ms: u64,
}

// A doc comment here would replace the description of any command that takes these flags in.
#[derive(Clone, Default, clap::Args)]
#[group(id = "skillway_etcd")]
#[allow(missing_docs)]
#[non_exhaustive]
pub struct EtcdAccess {
    /// Use TLS to etcd, trusting these PEM certificates
    #[arg(long, env = "SKILLWAY_ETCD_CA", value_name = "FILE")]
    pub etcd_ca: Option<PathBuf>,
    /// A certificate to present to etcd
    #[arg(long, env = "SKILLWAY_ETCD_CERT", value_name = "FILE", requires = "etcd_key")]
    pub etcd_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "SKILLWAY_ETCD_KEY", value_name = "FILE", requires = "etcd_cert")]
    pub etcd_key: Option<PathBuf>,
    /// The etcd user to sign in as
    #[arg(long, env = "SKILLWAY_ETCD_USER", value_name = "NAME", requires = "etcd_password")]
    pub etcd_user: Option<String>,
    /// Its password; prefer the variable, which other users cannot see
    #[arg(
        long,
        env = "SKILLWAY_ETCD_PASSWORD",
        value_name = "PASSWORD",
        hide_env_values = true,
        requires = "etcd_user"
    )]
    pub etcd_password: Option<String>,
    /// Keep this fleet apart from others in the same etcd or PostgreSQL
    #[arg(long, env = "SKILLWAY_NAMESPACE", value_name = "NAME")]
    pub namespace: Option<String>,
}

#[cfg(feature = "etcd")]
impl EtcdAccess {
    /// The registry at `urls`. Nothing connects until it is used.
    pub fn registry(
        &self,
        urls: &[String],
    ) -> Result<skillway_registry::Registry, skillway_registry::Error> {
        let (mut options, flags) = (skillway_registry::EtcdOptions::default(), self.clone());
        (options.ca, options.identity, options.user) = (
            flags.etcd_ca,
            flags.etcd_cert.zip(flags.etcd_key),
            flags.etcd_user.zip(flags.etcd_password),
        );
        let registry = skillway_registry::Registry::etcd_with(urls, options)?;
        self.namespace().into_iter().try_fold(registry, skillway_registry::Registry::in_namespace)
    }

    /// `None` also if it is empty, as a variable that a template has left unfilled is.
    #[doc(hidden)]
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|name| !name.is_empty())
    }
}

const DEFAULT_LISTEN: &str = "127.0.0.1:0";
/// A call's default deadline, so that by default no call is cut short.
const DEFAULT_DRAIN_MS: u64 = 30_000;

impl Default for Options {
    fn default() -> Self {
        let (listen, drain_ms) = (DEFAULT_LISTEN.into(), DEFAULT_DRAIN_MS);
        Self {
            listen,
            advertise: None,
            etcd: Vec::new(),
            etcd_access: EtcdAccess::default(),
            lease_ms: None,
            deployment: None,
            build: None,
            tls_cert: None,
            tls_key: None,
            tls_client_ca: None,
            worker_token: None,
            allow_anonymous: false,
            drain_ms,
        }
    }
}

impl Options {
    /// The build that `--deployment` and `--build` name. `digest` stands for a `--build` that is left out.
    #[cfg(feature = "etcd")]
    #[doc(hidden)]
    pub fn named_build(
        &self,
        digest: impl FnOnce() -> Result<String, Error>,
    ) -> Result<Option<skillway_registry::Build>, Error> {
        let given = |flag: &Option<String>| flag.clone().filter(|text| !text.is_empty());
        let (deployment, id) = match (given(&self.deployment), given(&self.build)) {
            (None, None) => return Ok(None),
            (None, Some(_)) => return Err(Error::Options("--build needs --deployment".into())),
            (Some(deployment), Some(id)) => (deployment, id),
            (Some(deployment), None) => (deployment, digest()?),
        };
        let build = skillway_registry::Build::new(&deployment, &id);
        build.map(Some).map_err(|error| Error::Options(error.to_string()))
    }

    pub(crate) fn token(&self) -> Option<&str> {
        self.worker_token.as_deref().filter(|token| !token.is_empty())
    }

    /// The address to publish for a socket at `bound`, if it is safe to serve there.
    pub(crate) fn address_for(&self, bound: SocketAddr) -> Result<String, Error> {
        let refuse = |message: String| Err(Error::Options(message));
        if !bound.ip().is_loopback()
            && self.token().is_none()
            && self.tls_client_ca.is_none()
            && !self.allow_anonymous
        {
            return refuse(format!(
                "anyone who can reach {bound} could run these skills; set SKILLWAY_WORKER_TOKEN here and on the \
                 routers, or pass --tls-client-ca or --allow-anonymous"
            ));
        }
        match &self.advertise {
            Some(address) if skillway_proto::is_address(address) => Ok(address.clone()),
            Some(_) => refuse("--advertise must be HOST:PORT".into()),
            None if bound.ip().is_unspecified() && !self.etcd.is_empty() => refuse(format!(
                "routers cannot call {bound}; say where they can with --advertise HOST:PORT"
            )),
            None => Ok(bound.to_string()),
        }
    }
}
