//! Mirrors the catalog into a registry.

use std::sync::Arc;

use skillway_contracts::Contract;
use skillway_contracts::json::sha256;
use skillway_proto::v1 as wire;
use skillway_registry::{Health, Offering, Publication, PublishOptions, Registry, Status};
use tokio::sync::watch;

use crate::Error;
use crate::catalog::{Catalog, Served};

/// The build of a worker that is not told its own.
pub(crate) fn digest_of_program() -> Result<String, Error> {
    let program = std::env::current_exe().and_then(std::fs::read);
    let program = program.map_err(|error| {
        Error::Options(format!("cannot read this program: {error}; pass --build"))
    })?;
    Ok(sha256(&[&program])[..12].into())
}

pub(crate) fn start(
    catalog: Arc<Catalog>,
    registry: &Registry,
    address: String,
    options: PublishOptions,
) -> Publication {
    let mut changed = catalog.changed.subscribe();
    let (sender, receiver) = watch::channel(offerings(&catalog));
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = changed.changed() => drop(sender.send_replace(offerings(&catalog))),
                () = sender.closed() => return,
            }
        }
    });
    registry.publish(address, receiver, options)
}

fn offerings(catalog: &Catalog) -> Vec<Offering> {
    let health = |health: Arc<wire::Health>| match health.status() {
        wire::Status::Healthy => Health::default(),
        wire::Status::Degraded => {
            Health::new(Status::Degraded, &health.reason, health.capabilities.clone())
        }
        wire::Status::Unavailable | wire::Status::Unspecified => {
            Health::new(Status::Unavailable, &health.reason, Vec::new())
        }
    };
    let served = |served: &Arc<Served>| {
        Offering::new(served.contract.clone(), health(catalog.health_of(served)))
    };
    let broken = |(stand_in, reason): &(Contract, String)| {
        let mut offering = Offering::new(stand_in.clone(), Health::default());
        offering.broken = Some(reason.clone());
        offering
    };
    catalog.all().iter().map(served).chain(catalog.broken.load().iter().map(broken)).collect()
}
