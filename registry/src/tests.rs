//! One suite, run against etcd and against the embedded store, in memory and on disk.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::json;
use skillway_contracts::Contract;
use tokio::sync::watch;

use crate::store::{Condition, Event, Op};
use crate::*;

const HOUR: Duration = Duration::from_secs(3600);

struct Etcd(Child);

impl Drop for Etcd {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

async fn start_etcd(folder: &Path) -> (Etcd, Registry) {
    let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [client, peer] = ports.map(|port| format!("http://{}", port.local_addr().unwrap()));
    let mut command = Command::new("etcd");
    command.arg("--data-dir").arg(folder).args([
        "--listen-client-urls",
        &client,
        "--advertise-client-urls",
        &client,
    ]);
    command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
    command.args(["--initial-cluster", &format!("default={peer}")]).stderr(Stdio::null());
    let etcd = Etcd(command.spawn().expect("etcd is installed; scripts/test does that"));
    // The first address is dead, so that moving on to the next member is part of every test.
    let registry = Registry::etcd(&["127.0.0.1:1".into(), client]).unwrap();
    while registry.store.get("/").await.is_err() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    (etcd, registry)
}

macro_rules! on_every_store {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use super::*;

            async fn run(test: impl Future<Output = ()>) {
                tokio::time::timeout(Duration::from_secs(60), test).await.expect("the test ends");
            }

            #[tokio::test]
            async fn on_etcd() {
                let folder = tempfile::tempdir().unwrap();
                run(async {
                    let (_etcd, registry) = start_etcd(folder.path()).await;
                    super::$name(registry).await;
                })
                .await;
            }

            #[tokio::test]
            async fn in_memory() {
                run(super::$name(Registry::embedded(None).unwrap())).await;
            }

            #[tokio::test]
            async fn on_disk() {
                let folder = tempfile::tempdir().unwrap();
                run(super::$name(Registry::embedded(Some(folder.path())).unwrap())).await;
            }
        }
    )*};
}

on_every_store!(
    a_stale_condition_writes_nothing,
    a_list_spans_pages,
    an_expired_lease_takes_its_keys,
    a_contract_is_stored_once_and_never_changes,
    an_alias_has_one_owner,
    a_health_change_is_one_change,
);

fn contract(id: &str, version: &str, description: &str) -> Contract {
    let (domain, name) = id.split_once('.').unwrap();
    Contract::from_value(
        json!({"domain": domain, "name": name, "version": version, "description": description}),
    )
    .unwrap()
}

fn publish(
    registry: &Registry,
    address: &str,
    contracts: &[Contract],
) -> (Publication, watch::Sender<Vec<Offering>>) {
    let offerings =
        contracts.iter().map(|contract| Offering::new(contract.clone(), Health::default()));
    let (sender, receiver) = watch::channel(offerings.collect());
    (registry.publish(address.into(), receiver, PublishOptions::default()), sender)
}

/// Every change up to and including the batch with an offer from `address`, and that offer.
async fn until_offer(feed: &mut Feed, address: &str) -> (Vec<Change>, Offer) {
    let mut seen = Vec::new();
    loop {
        if let Update::Current(changes) = feed.next().await {
            seen.extend(changes);
        }
        let offer = seen.iter().find_map(|change| match change {
            Change::Put(Record::Offer(.., offer)) if offer.address == address => {
                Some(offer.clone())
            }
            _ => None,
        });
        if let Some(offer) = offer {
            return (seen, offer);
        }
    }
}

async fn a_stale_condition_writes_nothing(Registry { store }: Registry) {
    let put = |value: &'static str| vec![Op::put("/t/a", value.into(), None)];
    assert!(store.commit(vec![Condition::unchanged("/t/a", None)], put("1")).await.unwrap());
    assert!(!store.commit(vec![Condition::unchanged("/t/a", None)], put("2")).await.unwrap());
    let first = store.get("/t/a").await.unwrap();
    assert!(
        store.commit(vec![Condition::unchanged("/t/a", first.as_ref())], put("3")).await.unwrap()
    );
    assert!(
        !store.commit(vec![Condition::unchanged("/t/a", first.as_ref())], put("4")).await.unwrap()
    );
    assert_eq!(store.get("/t/a").await.unwrap().unwrap().value, "3");
}

async fn a_list_spans_pages(Registry { store }: Registry) {
    let keys: Vec<String> = (0..2100).map(|n| format!("/t/{n:04}")).collect();
    for batch in [&keys[..], &["/t0".into(), "/s".into()]].concat().chunks(128) {
        store
            .commit(
                Vec::new(),
                batch.iter().map(|key| Op::put(key, vec![0; 3000].into(), None)).collect(),
            )
            .await
            .unwrap();
    }
    assert_eq!(
        store.list("/t/").await.unwrap().0.into_iter().map(|entry| entry.key).collect::<Vec<_>>(),
        keys
    );
    assert_eq!(store.count("/t/").await.unwrap(), 2100);
}

async fn an_expired_lease_takes_its_keys(Registry { store }: Registry) {
    let mut watch = store.watch("/t/").await.unwrap();
    let lease = store.grant(Duration::from_secs(3)).await.unwrap();
    let put =
        || vec![Op::put("/t/a", "1".into(), Some(lease)), Op::put("/other", "1".into(), None)];
    store.commit(Vec::new(), put()).await.unwrap();
    assert!(store.renew(lease).await.unwrap());
    let mut events = Vec::new();
    while events.len() < 2 {
        events.extend(watch.next().await.unwrap().unwrap());
    }
    assert!(
        matches!(&events[..], [Event::Put(_), Event::Delete { key, .. }] if key == "/t/a"),
        "{events:?}"
    );
    assert!(!store.renew(lease).await.unwrap());
    assert!(matches!(store.commit(Vec::new(), put()).await, Err(Error::LeaseGone)));
}

async fn a_contract_is_stored_once_and_never_changes(registry: Registry) {
    let mut feed = registry.feed();
    let versions = [contract("a.b", "2.0.0", "new"), contract("a.b", "1.0.0", "old")];
    let _first = publish(&registry, "first:1", &versions);
    let (changes, _) = until_offer(&mut feed, "first:1").await;
    let is_first = |change: &Change| matches!(change, Change::Put(Record::Release(_, r)) if r.stable.as_str() == "1.0.0");
    assert!(changes.iter().any(is_first), "{changes:?}");

    let _second = publish(&registry, "second:1", &versions);
    let (changes, offer) = until_offer(&mut feed, "second:1").await;
    assert!(
        offer.refused.is_none()
            && changes.iter().all(|change| matches!(change, Change::Put(Record::Offer(..))))
    );

    let _edited = publish(&registry, "edited:1", &[contract("a.b", "1.0.0", "edited")]);
    assert!(until_offer(&mut feed, "edited:1").await.1.refused.unwrap().contains("other content"));
}

async fn an_alias_has_one_owner(registry: Registry) {
    let mut feed = registry.feed();
    let _first = publish(&registry, "first:1", &[contract("a_b.c", "1", "")]);
    until_offer(&mut feed, "first:1").await;
    let _second = publish(&registry, "second:1", &[contract("a.b_c", "1", "")]);
    let refusal = until_offer(&mut feed, "second:1").await.1.refused.unwrap();
    assert!(refusal.contains("a.b_c and a_b.c"), "{refusal}");
}

async fn a_health_change_is_one_change(registry: Registry) {
    let mut feed = registry.feed();
    let contracts: Vec<_> = (0..100).map(|n| contract(&format!("a.s{n}"), "1", "")).collect();
    let (publication, offerings) = publish(&registry, "w:1", &contracts);
    until_offer(&mut feed, "w:1").await;
    offerings.send_modify(|all| all[7].health = Health::new(Status::Degraded, "slow", Vec::new()));
    let (changes, offer) = until_offer(&mut feed, "w:1").await;
    assert_eq!((changes.len(), offer.health.status), (1, Status::Degraded));
    publication.withdraw().await;
    assert!(until_offer(&mut feed, "w:1").await.1.leaving);
}

#[tokio::test]
async fn a_folder_keeps_records_and_unexpired_leases() {
    let folder = tempfile::tempdir().unwrap();
    let Registry { store } = Registry::embedded(Some(folder.path())).unwrap();
    let (long, over) = (store.grant(HOUR).await.unwrap(), store.grant(HOUR).await.unwrap());
    let ops = [("/t/kept", None), ("/t/leased", Some(long)), ("/t/revoked", Some(over))];
    store
        .commit(Vec::new(), ops.map(|(key, lease)| Op::put(key, "1".into(), lease)).into())
        .await
        .unwrap();
    store.revoke(over).await.unwrap();
    assert!(Registry::embedded(Some(folder.path())).is_err(), "one process at a time");
    drop(store);

    let Registry { store } = Registry::embedded(Some(folder.path())).unwrap();
    let keys: Vec<String> =
        store.list("/t/").await.unwrap().0.into_iter().map(|entry| entry.key).collect();
    assert_eq!(keys, ["/t/kept", "/t/leased"]);
}

/// These are the bytes that users have stored. Add to them; never edit them.
#[tokio::test]
async fn records_of_format_1_open_and_a_later_format_is_passed_over() {
    let registry = Registry::embedded(None).unwrap();
    let records = [
        (
            "contracts/b/1.0.0",
            r#"{"format":1,"digest":"d","contract":{"domain":"a","name":"b","version":"1.0.0"}}"#,
        ),
        ("contracts/b/2.0.0", r#"{"format":2}"#),
        (
            "offers/b/1.0.0/p",
            r#"{"format":1,"address":"w:1","digest":"d","health":{"status":"degraded","reason":"r","capabilities":["c"]}}"#,
        ),
        (
            "releases/b",
            r#"{"format":1,"stable":"1.0.0","state":"running","canary":{"version":"1.1.0","percent":5},"previous":null,"rolled_back":["0.9.0"],"created_at_ms":1,"changed_at_ms":2}"#,
        ),
    ];
    let ops = records
        .map(|(key, value)| Op::put(&format!("/skillway/v1/domains/a/{key}"), value.into(), None));
    registry.store.commit(Vec::new(), ops.into()).await.unwrap();
    let (changes, offer) = until_offer(&mut registry.feed(), "w:1").await;
    let [Change::Put(Record::Contract(contract)), _, Change::Put(Record::Release(_, release))] =
        &changes[..]
    else {
        panic!("{changes:?}")
    };
    assert_eq!(contract.parse().unwrap().id().as_str(), "a.b");
    assert_eq!(offer.health, Health::new(Status::Degraded, "r", vec!["c".into()]));
    assert_eq!((release.canary.as_ref().unwrap().percent, release.rolled_back.len()), (5, 1));
}

#[test]
fn the_digest_of_a_stored_contract_never_changes() {
    assert_eq!(
        contract("a.b", "v1", "é").digest(),
        "9ae4bbb282f298b156eca78ebe08824f8e23988d1f2e8717ba07fbe39a11a0c6"
    );
}
