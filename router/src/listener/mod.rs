//! The sockets, and what is served on them.

mod call_threads;
mod connection;
mod guard;
mod port;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use call_threads::CallThreads;
use port::Port;
use skillway_control::routes::Role;
use skillway_control::state::RouterState;
use skillway_pipeline::memory_budget::RESULTS;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::DropGuard;
use tokio_util::task::TaskTracker;

use crate::{Error, Options};

/// Time for the last small replies to leave. It is bounded because a silent connection never closes.
const GOODBYE: Duration = Duration::from_secs(1);

pub(crate) struct Listeners {
    pub(crate) address: SocketAddr,
    pub(crate) admin_address: SocketAddr,
    shared: Arc<RouterState>,
    connections: TaskTracker,
    close_on_drop: DropGuard,
}

impl Listeners {
    pub(crate) async fn open(
        shared: Arc<RouterState>,
        call_threads: &Arc<CallThreads>,
        options: &Options,
    ) -> Result<Self, Error> {
        let close_on_drop = shared.closing.clone().drop_guard();
        let connections = TaskTracker::new();
        let tls = skillway_tls::Server::new(&options.tls, false).map_err(Error::Setup)?;
        match (options.tls.ca.is_some(), shared.settings.directory.load()) {
            (true, directory) if directory.is_open() => return Err(Error::Setup(
                "--tls-client-ca turns nobody away by itself; configure callers with a certificate"
                    .into(),
            )),
            (false, directory) if directory.knows_certificates() => {
                tracing::warn!("no caller can be known by a certificate without --tls-client-ca")
            }
            _ => {}
        }
        let open = async |address: &str, role: Role| {
            let cannot = |error: std::io::Error| {
                Error::Setup(format!("cannot listen on {address}: {error}"))
            };
            let listener = TcpListener::bind(address).await.map_err(cannot)?;
            let bound = listener.local_addr().map_err(cannot)?;
            let is_loopback = bound.ip().is_loopback();
            if !is_loopback
                && !options.allow_anonymous
                && shared.settings.directory.load().is_open()
            {
                let risk = format!("anyone who can reach {bound} could call every skill");
                return Err(Error::Setup(format!(
                    "{risk}; configure callers, listen on loopback, or pass --allow-anonymous"
                )));
            }
            if !is_loopback && tls.is_none() && !shared.settings.directory.load().is_open() {
                tracing::warn!(
                    address = %bound, "keys arrive in the clear, unless a proxy or a mesh adds TLS; see --tls-cert"
                );
            }
            let port =
                Port::new(shared.clone(), role, is_loopback, tls.clone(), options.sandbox.clone())?;
            connections.spawn(connection::accept(
                port,
                listener,
                call_threads.clone(),
                connections.clone(),
            ));
            Ok(bound)
        };
        let address = open(
            &options.listen,
            if options.admin_listen.is_some() { Role::Calls } else { Role::Everything },
        )
        .await?;
        let admin_address = match &options.admin_listen {
            Some(admin) => {
                shared.call_port.get_or_init(|| address.port());
                open(admin, Role::Admin).await?
            }
            None => address,
        };
        Ok(Self { address, admin_address, shared, connections, close_on_drop })
    }

    pub(crate) async fn close(self, within: Duration) {
        drop(self.close_on_drop);
        let work = &self.shared.pipeline.work;
        self.connections.close();
        work.close();
        let drained = async {
            // A request that crossed the goodbye on its connection still counts as accepted.
            loop {
                work.wait().await;
                let have_left = tokio::select! {
                    () = self.connections.wait() => true,
                    () = sleep(GOODBYE) => RESULTS.is_empty() && skillway_pipeline::transport::write_coalescing::is_everything_sent(),
                };
                if have_left && work.is_empty() {
                    return;
                }
            }
        };
        if timeout(within, drained).await.is_err() {
            tracing::warn!(requests = work.len(), "stopping with requests still running");
        }
    }
}
