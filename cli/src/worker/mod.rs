//! `skillway worker`.

mod health;

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use anyhow::ensure;
use clap::builder::BoolishValueParser;
use futures_util::future::{OptionFuture, join_all};
use health::Readiness;
use skillway_host::{Attachment, digest_of_folder};
use skillway_registry::{Build, PublishOptions};
use skillway_worker::Error;
use tokio::time::sleep;

use crate::hosting::{FolderFlags, Hosting, check_holds_skills};
use crate::output::note;
use crate::serve::{WorkerTls, attach_all, termination};
use crate::{Verdict, lock};

const LOOK_AT_READINESS_EVERY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Worker {
    /// The folder of skills; the current one, unless --attach is given
    dir: Option<PathBuf>,
    /// Publish a worker that is already running, in any language; may be repeated
    #[arg(
        long,
        env = "SKILLWAY_ATTACH",
        value_name = "HOST:PORT",
        value_delimiter = ',',
        requires = "etcd"
    )]
    attach: Vec<String>,
    /// Serve /healthz and /readyz here; ready means that everything has started and is published
    #[arg(long, env = "SKILLWAY_HEALTH_LISTEN", value_name = "ADDR")]
    health_listen: Option<String>,
    /// Refuse to start if skills.lock would change
    #[arg(long, env = "SKILLWAY_LOCKED", value_parser = BoolishValueParser::new())]
    locked: bool,
    #[command(flatten)]
    folder: FolderFlags,
    #[command(flatten)]
    options: skillway_worker::Options,
    #[command(flatten)]
    attached_tls: WorkerTls,
}

impl Worker {
    pub(crate) async fn run(self) -> Verdict {
        let _telemetry = skillway_telemetry::init("skillway-worker");
        let mut terminated = pin!(termination());
        let readiness =
            Readiness::start(self.health_listen.as_deref().filter(|it| !it.is_empty())).await?;
        let build = self.build()?;
        if let Some(build) = &build {
            note(format_args!("this is build {} of {}", build.id, build.deployment));
        }

        let mut hosting =
            OptionFuture::from(self.dir().map(|dir| self.start_folder(dir, build.as_ref())))
                .await
                .transpose()?;
        if let Some(starting) = hosting.as_mut() {
            // What the lock would become is known only once every program has said what it serves.
            let exit = tokio::select! {
                is_current = lock::is_current(&mut starting.host), if self.locked => (!is_current).then_some(false),
                () = &mut terminated, if self.locked => Some(true),
                else => None,
            };
            if let Some(is_well) = exit {
                join_all(hosting.map(Hosting::stop)).await;
                return Ok(is_well);
            }
            starting.serve_what_has_started().await;
            note(format_args!("worker listening on {}", starting.serving.address()));
        }
        let attached = self.attach_others(build).await?;

        loop {
            let of_folder = hosting.iter().flat_map(Hosting::obstacles);
            readiness.set(
                of_folder.chain(attached.iter().filter_map(Attachment::unpublished)).collect(),
            );
            tokio::select! {
                () = &mut terminated => break,
                Some(()) = OptionFuture::from(hosting.as_mut().map(Hosting::serve_next_change)) => {}
                () = sleep(LOOK_AT_READINESS_EVERY), if self.health_listen.is_some() => {}
            }
        }
        readiness.set(vec!["draining".into()]);
        tokio::join!(
            join_all(hosting.map(Hosting::stop)),
            join_all(attached.into_iter().map(Attachment::withdraw))
        );
        Ok(true)
    }

    fn dir(&self) -> Option<&Path> {
        self.dir.as_deref().or(self.attach.is_empty().then_some(Path::new(".")))
    }

    fn build(&self) -> anyhow::Result<Option<Build>> {
        let digest = || {
            let dir = self.dir().ok_or(
                "with --attach there are no files to take a digest of; pass --build".to_owned(),
            );
            let digest_of = |dir| {
                digest_of_folder(dir)
                    .map_err(|error| format!("cannot read {}: {error}", dir.display()))
            };
            dir.and_then(digest_of).map_err(Error::Options)
        };
        Ok(self.options.named_build(digest)?)
    }

    async fn start_folder(&self, dir: &Path, build: Option<&Build>) -> anyhow::Result<Hosting> {
        let mut host_options = self.folder.host_options();
        host_options.locked = self.locked;
        let mut options = self.options.clone();
        options.build = build.map(|build| build.id.to_string());
        let mut hosting = Hosting::start(dir, host_options, &options).await?;
        check_holds_skills(&mut hosting.host, dir)?;
        Ok(hosting)
    }

    async fn attach_others(&self, build: Option<Build>) -> anyhow::Result<Vec<Attachment>> {
        if self.attach.is_empty() {
            return Ok(Vec::new());
        }
        ensure!(
            self.dir().is_some() || self.options.advertise.is_none(),
            "give --attach the address that routers should call, and no --advertise"
        );
        let mut publishing = PublishOptions::default();
        publishing.build = build;
        publishing.lease = self.options.lease_ms.map(Duration::from_millis);
        let registry = self.options.etcd_access.registry(&self.options.etcd)?;
        let token = self.options.worker_token.as_deref();
        let attached =
            attach_all(&self.attach, token, &self.attached_tls.files(), &registry, &publishing)
                .await?;
        note(format_args!("publishing {}", self.attach.join(", ")));
        Ok(attached)
    }
}
