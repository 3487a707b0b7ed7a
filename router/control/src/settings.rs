//! The configuration in force, which follows its file.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use skillway_pipeline::config::Config;
use skillway_pipeline::identity::Directory;
use tokio::sync::watch;

/// Polled, since a mounted ConfigMap changes by a swap of links that file events do not show.
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub struct Settings {
    pub config: watch::Sender<Arc<Config>>,
    pub directory: ArcSwap<Directory>,
    /// Why the file as it is now is not in force.
    pub error: Mutex<Option<String>>,
}

fn prepare(config: &Config, before: Option<&Directory>) -> Result<Directory, String> {
    config.alerts.iter().try_for_each(|alert| alert.resolve().map(drop))?;
    Directory::new(config, before)
}

impl Settings {
    pub fn new(config: Config) -> Result<Arc<Self>, String> {
        let in_file = |cause: String| {
            config
                .source
                .as_ref()
                .map_or(cause.clone(), |(path, _)| format!("{}: {cause}", path.display()))
        };
        let directory = ArcSwap::from_pointee(prepare(&config, None).map_err(in_file)?);
        Ok(Arc::new(Self {
            config: watch::Sender::new(config.into()),
            directory,
            error: None.into(),
        }))
    }

    pub async fn follow(self: Arc<Self>) {
        let Some((path, text)) = self.config.borrow().source.clone() else { return };
        let mut tried = Ok(text.clone());
        let mut seen = Ok(text);
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let text = skillway_contracts::text::read_file(&path);
            // A file that is still being written could read as a sound one that says less.
            if std::mem::replace(&mut seen, text.clone()) != text || text == tried {
                continue;
            }
            tried = text.clone();
            let error = text
                .and_then(|text| self.adopt(&text))
                .err()
                .map(|cause| format!("{}: {cause}", path.display()));
            match &error {
                Some(error) => {
                    tracing::error!(%error, "keeping the old configuration: the file cannot be used")
                }
                None => tracing::info!(file = %path.display(), "reloaded the configuration"),
            }
            *self.error.lock() = error;
        }
    }

    fn adopt(&self, text: &str) -> Result<(), String> {
        let old = self.config.borrow().clone();
        let before = self.directory.load();
        let mut new = Config::parse(text)?;
        if old.is_for_development {
            new = new.following_new_versions();
        }
        let directory = prepare(&new, Some(&before))?;
        if directory.is_open() && !before.is_open() {
            return Err(
                "with no callers the router would be open to anyone; restart it if you mean that"
                    .into(),
            );
        }
        let fixed = |it: &Config| {
            format!(
                "{:?}",
                (
                    &it.probe_timeout_ms,
                    &it.compiled_contracts_mb,
                    &it.idempotency,
                    &it.embeddings,
                    &it.call_log,
                    &it.store,
                    &it.history
                )
            )
        };
        if fixed(&new) != fixed(&old) {
            tracing::warn!(
                "probe_timeout_ms, compiled_contracts_mb, idempotency, embeddings, call_log, store and history change only at a restart"
            );
        }
        self.directory.store(directory.into());
        self.config.send_replace(new.into());
        Ok(())
    }
}
