//! A `postgres://` URL. It may hold a password, so no error quotes it.

use std::path::PathBuf;
use std::str::FromStr;

use sha2::{Digest, Sha256};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{Check, TlsSettings};

/// Statements name every table and index with this, and use it for nothing else.
pub(super) const TABLE_PREFIX: &str = "skillway_";
const FORM: &str = "it must look like postgres://USER:PASSWORD@HOST:PORT/DATABASE, with any of \
    @ : / ? # % in the password percent-encoded";

#[derive(Clone)]
pub struct PostgresUrl {
    pub(super) config: tokio_postgres::Config,
    pub(super) tls: MakeRustlsConnect,
    /// The server and the database.
    pub(super) label: String,
    /// What the names of the tables start with, if it is not [`TABLE_PREFIX`].
    pub(super) table_prefix: Option<String>,
}

impl PostgresUrl {
    /// The same database, with tables that only the fleet `namespace` uses.
    pub fn in_namespace(self, namespace: &str) -> Self {
        // PostgreSQL folds the case of a name, and cuts it at 63 bytes. The hash keeps what that would lose.
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
        let readable: String = namespace.chars().take(20).map(plain).collect();
        let hash: String =
            Sha256::digest(namespace)[..4].iter().map(|byte| format!("{byte:02x}")).collect();
        Self { table_prefix: Some(format!("{TABLE_PREFIX}{readable}_{hash}_")), ..self }
    }
}

impl FromStr for PostgresUrl {
    type Err = String;

    /// It reads the files that the URL names.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (address, query) = text.split_once('?').unwrap_or((text, ""));
        let after_scheme =
            ["postgres://", "postgresql://"].iter().find_map(|it| address.strip_prefix(it));
        // A stray one of these would put part of the password where a host or a database belongs.
        let is_misquoted = after_scheme.is_none_or(|rest| {
            rest.matches('@').count() > 1
                || rest.split_once('/').is_some_and(|(_, path)| path.contains('@'))
        });
        let has_cut_password =
            query.split('&').any(|pair| pair.split('=').next().is_some_and(|it| it.contains('@')));
        if is_misquoted || has_cut_password {
            return Err(FORM.into());
        }

        // tokio-postgres knows only some of libpq's settings for TLS, so those are taken out for us.
        let mut mode = None;
        let mut tls = TlsSettings::default();
        let mut others = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let Some((name, value)) = url::form_urlencoded::parse(pair.as_bytes()).next() else {
                continue;
            };
            match &*name {
                "sslmode" => mode = Some(value.to_lowercase()),
                "sslrootcert" => tls.roots = Some(PathBuf::from(&*value)),
                "sslcert" => tls.certificate = Some(PathBuf::from(&*value)),
                "sslkey" => tls.key = Some(PathBuf::from(&*value)),
                _ => others.push(pair),
            }
        }
        let mut config: tokio_postgres::Config = format!("{address}?{}", others.join("&"))
            .parse()
            .map_err(|error: tokio_postgres::Error| {
                let cause =
                    std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default();
                format!("{cause}; {FORM}")
            })?;
        // Whoever names an authority wants it to be asked.
        let usual_mode = if tls.roots.is_some() { "verify-full" } else { "prefer" };
        let (ssl_mode, check) = match mode.as_deref().unwrap_or(usual_mode) {
            "disable" => (SslMode::Disable, Check::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, Check::Nothing),
            "require" if tls.roots.is_none() => (SslMode::Require, Check::Nothing),
            "require" | "verify-ca" => (SslMode::Require, Check::Authority),
            "verify-full" => (SslMode::Require, Check::AuthorityAndName),
            _ => {
                return Err(
                    "sslmode must be disable, allow, prefer, require, verify-ca or verify-full"
                        .into(),
                );
            }
        };
        config.ssl_mode(ssl_mode);
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("skillway");
        }
        Ok(Self {
            label: label_of(&config).ok_or(FORM)?,
            tls: tls.connector(check)?,
            config,
            table_prefix: None,
        })
    }
}

fn label_of(config: &tokio_postgres::Config) -> Option<String> {
    let host = match config.get_hosts().first()? {
        Host::Tcp(name) => name.clone(),
        Host::Unix(folder) => folder.display().to_string(),
    };
    let port = config.get_ports().first().unwrap_or(&5432);
    let database = config.get_dbname().or(config.get_user()).unwrap_or_default();
    Some(format!("PostgreSQL at {host}:{port}/{database}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_the_label_nor_an_error_holds_the_password() {
        let url: PostgresUrl =
            "postgresql://app:hunter%402@db:6432/calls?sslmode=Require&connect_timeout=3"
                .parse()
                .unwrap();
        assert_eq!(url.label, "PostgreSQL at db:6432/calls");
        assert_eq!(url.config.get_password(), Some(&b"hunter@2"[..]));

        let mistakes = [
            "mysql://app:hunter2@db/calls",
            "postgres://app:a@hunter2@db/calls",
            "postgres://app:1/hunter2@db/calls",
            "postgres://app:1?hunter2@db/calls",
            "postgres://app:hunter2@db:port/calls",
            "postgres://app:hunter2@db/calls?sslmode=always",
            "postgres://app:hunter2@db/calls?colour=red",
            "password=hunter2",
        ];
        for mistake in mistakes {
            let error = mistake.parse::<PostgresUrl>().err().expect(mistake);
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
