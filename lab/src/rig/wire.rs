//! The network between a rig's router and one worker, which can be made slow or unreliable.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

/// Pieces that may be on their way at once. Past that, the sender waits, as it would for a window.
const MAX_PIECES: usize = 4096;

struct Condition {
    worker: String,
    delay: Duration,
    /// The chance that a piece from the worker breaks the connection.
    loss: f64,
    rng: fastrand::Rng,
}

pub(crate) struct Wire {
    pub(super) address: String,
    condition: Arc<Mutex<Condition>>,
    _listening: AbortOnDropHandle<()>,
}

impl Wire {
    pub(super) async fn to(worker: String) -> std::io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let condition = Arc::new(Mutex::new(Condition {
            worker,
            delay: Duration::ZERO,
            loss: 0.0,
            rng: fastrand::Rng::with_seed(0),
        }));
        let (address, shared) = (listener.local_addr()?.to_string(), condition.clone());
        let listening = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((router, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(carry(router, shared.clone()));
            }
        });
        Ok(Self { address, condition, _listening: AbortOnDropHandle::new(listening) })
    }

    pub(super) fn lead_to(&self, worker: String) {
        self.condition.lock().worker = worker;
    }

    /// Holds back all that the worker sends.
    pub(crate) fn set_delay(&self, delay: Duration) {
        self.condition.lock().delay = delay;
    }

    pub(crate) fn set_loss(&self, loss: f64, seed: u64) {
        let mut condition = self.condition.lock();
        (condition.loss, condition.rng) = (loss, fastrand::Rng::with_seed(seed));
    }
}

async fn carry(router: TcpStream, condition: Arc<Mutex<Condition>>) -> std::io::Result<()> {
    let address = condition.lock().worker.clone();
    let worker = TcpStream::connect(address).await?;
    router.set_nodelay(true).and(worker.set_nodelay(true))?;
    let ((mut from_router, mut to_router), (mut from_worker, mut to_worker)) =
        (router.into_split(), worker.into_split());
    let (sender, mut pieces) = mpsc::channel::<(Instant, Vec<u8>)>(MAX_PIECES);
    let taking = async move {
        let mut piece = vec![0; 16 << 10];
        while let Ok(count @ 1..) = from_worker.read(&mut piece).await {
            let due = {
                let Condition { delay, loss, rng, .. } = &mut *condition.lock();
                (rng.f64() >= *loss).then(|| Instant::now() + *delay)?
            };
            sender.send((due, piece[..count].into())).await.ok()?;
        }
        Some(())
    };
    let giving = async move {
        while let Some((due, piece)) = pieces.recv().await {
            // A timer's least step would add a millisecond to a calm wire.
            if due > Instant::now() {
                sleep_until(due).await;
            }
            to_router.write_all(&piece).await.ok()?;
        }
        Some(())
    };
    tokio::select! {
        _ = tokio::io::copy(&mut from_router, &mut to_worker) => {}
        _ = async { tokio::join!(taking, giving) } => {}
    }
    Ok(())
}
