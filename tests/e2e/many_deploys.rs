//! What a year of deploys leaves in the registry.

use std::time::Duration;

use serde_json::json;
use skillway_contracts::Contract;
use skillway_registry::{
    Build, Error, Health, Offering, Plan, Publication, PublishOptions, Registry, Release, ReleaseId,
};
use skillway_router::{Options, Router};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

const DEPLOYS: usize = 1000;

/// Each build has one skill that stays as it is, and one that changes.
async fn publish(registry: &Registry, number: usize) -> Publication {
    let offering = |name: &str, version: String| {
        let contract =
            Contract::from_value(json!({"domain": "crm", "name": name, "version": version}));
        Offering::new(contract.unwrap(), Health::default())
    };
    let (_, offerings) = watch::channel(vec![
        offering("same", "1.0.0".into()),
        offering("changing", format!("1.{number}.0")),
    ]);
    let mut options = PublishOptions::default();
    options.build = Some(Build::new("crm", &format!("b{number}")).unwrap());
    let publication = registry.publish(format!("127.0.0.1:{}", 1 + number % 2), offerings, options);
    publication.published().await;
    publication
}

/// Every third build is rolled back.
async fn roll_out(registry: &Registry, number: usize) {
    let decide = |release: Option<Release>| {
        let running =
            release.unwrap().start(format!("b{number}").into(), Plan::Percent(10), 0).unwrap();
        Ok::<_, Error>(
            if number.is_multiple_of(3) { running.rollback(0) } else { running.promote(0) }
                .unwrap(),
        )
    };
    registry.update_release(&ReleaseId::Deployment("crm".into()), decide).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_deploys_leave_a_bounded_registry() {
    let registry = Registry::embedded(None).unwrap();
    let mut options = Options::default();
    options.listen = "127.0.0.1:0".into();
    let _router = Router::start(registry.clone(), options).await.unwrap();
    let mut running = publish(&registry, 1).await;
    for number in 2..=DEPLOYS {
        let next = publish(&registry, number).await;
        roll_out(&registry, number).await;
        std::mem::replace(&mut running, next).withdraw().await;
    }

    let store = registry.raw();
    let versions = async || store.count("/skillway/v1/domains/crm/deployed/").await.unwrap();
    let stored_bytes = async || {
        let entries = store.list("/skillway/v1/domains/").await.unwrap().0;
        entries.iter().map(|entry| entry.key.len() + entry.value.len()).sum::<usize>()
    };
    // Stable, the previous build and ten more have a version each, beside the one that they share.
    let tidied = async {
        while versions().await != 13 || stored_bytes().await > 6000 {
            sleep(Duration::from_millis(100)).await;
        }
    };
    assert!(
        timeout(Duration::from_secs(60), tidied).await.is_ok(),
        "{} versions and {} bytes are left",
        versions().await,
        stored_bytes().await
    );
    assert!(store.count("/skillway/v1/").await.unwrap() < 1200);
}
