//! Mirrors the catalog into a registry.

use std::sync::Arc;

use skillway_contracts::Contract;
use skillway_proto::v1 as wire;
use skillway_registry::{Health, Offering, Publication, PublishOptions, Registry, Status};
use tokio::sync::watch;

use crate::catalog::{Catalog, Served};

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
