//! The router's TOML file.

use std::path::Path;

use serde::Deserialize;

use crate::Error;

/// What `--config` holds. The default is an empty file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Config(pub(crate) skillway_pipeline::config::Config);

impl Config {
    /// Reads a file.
    pub fn from_file(path: &Path) -> Result<Self, Error> {
        skillway_pipeline::config::Config::from_file(path).map(Self).map_err(Error::Setup)
    }

    /// The names of the environment variables that it takes secrets from.
    #[doc(hidden)]
    pub fn secret_variables(&self) -> Vec<String> {
        let of_callers = self.0.callers.iter().map(|it| &it.key_env);
        let of_alerts = self.0.alerts.iter().flat_map(|it| [&it.url_env, &it.secret_env]);
        let of_embeddings = self.0.embeddings.iter().map(|it| &it.key_env);
        of_callers.chain(of_alerts).chain(of_embeddings).flatten().cloned().collect()
    }

    /// Makes the highest live version stable, wherever the file does not say otherwise, and drops a flow
    /// once no worker offers it.
    #[doc(hidden)]
    pub fn following_new_versions(self) -> Self {
        Self(self.0.following_new_versions())
    }
}
