//! A fleet has one store at a time.

use super::*;
use crate::{Error, Finished, SwitchError};

#[track_caller]
fn assert_refused(claim: Result<Claim, Error>, words: &str) {
    assert!(matches!(&claim, Err(Error::Unusable(why)) if why.contains(words)), "{claim:?}");
}

#[tokio::test]
async fn a_key_is_never_won_in_two_stores() {
    let fleet = Fleet::on_postgres().await;
    let old = Router::start(&fleet.registry, Options::default()).await;
    old.complete(ticket("finished"), "from the registry").await;
    let running = ticket("running");
    old.claim(&running).await.unwrap();
    let new = fleet.router().await;
    assert_refused(new.claim(&ticket("fresh")).await, "the fleet keeps its calls in the registry");

    // It stops following the fleet, and so never hears of the switch.
    let Router { store: old, _running: following } = old;
    drop(following);
    assert!(new.switch(false).await.unwrap().has_changed);
    assert!(old.claim(&ticket("fresh")).await.is_err());
    assert_eq!(new.complete(ticket("fresh"), "from PostgreSQL").await, Finished::Kept);
    assert_eq!(fleet.database.as_ref().unwrap().count("skillway_calls").await, 1);

    assert_eq!(new.answer_of("finished").await, "from the registry");
    assert!(matches!(new.try_key("running").await, Claim::Running));
    old.finish(&running, &json_text("after the switch")).await.unwrap();
    assert_eq!(new.answer_of("running").await, "after the switch");
}

#[tokio::test]
async fn leaving_a_database_needs_its_keys_or_giving_them_up() {
    let fleet = Fleet::on_postgres().await;
    fleet.router().await.complete(ticket("key"), "from PostgreSQL").await;
    let blind = Router::start(&fleet.registry, Options::default()).await;
    assert!(
        matches!(blind.switch(false).await, Err(SwitchError::NotNow(why)) if why.contains("--previous-store"))
    );

    let previous_postgres = fleet.database.as_ref().map(Database::url);
    let seeing =
        Router::start(&fleet.registry, Options { previous_postgres, ..Options::default() }).await;
    seeing.switch(false).await.unwrap();
    assert_eq!(seeing.answer_of("key").await, "from PostgreSQL");
    seeing.complete(ticket("fresh"), "from the registry").await;
    until("the other router has heard", async || blind.status().previous.is_some()).await;
    assert_refused(blind.claim(&ticket("key")).await, "the fleet still has keys in PostgreSQL");

    blind.switch(true).await.unwrap();
    assert!(matches!(blind.try_key("key").await, Claim::Won));
    assert_eq!(blind.answer_of("fresh").await, "from the registry");
}

#[tokio::test]
async fn a_router_of_an_earlier_release_keeps_the_fleet_where_it_is() {
    let fleet = Fleet::on_postgres().await;
    let earlier = fleet.registry.announce_router("the-old-one", &[]);
    earlier.announced().await.unwrap();
    let new = fleet.router().await;
    assert_refused(new.claim(&ticket("key")).await, "the fleet keeps its calls in the registry");
    assert!(
        matches!(new.switch(false).await, Err(SwitchError::NotNow(why)) if why.contains("the-old-one"))
    );
}

#[tokio::test]
async fn an_emptied_database_does_not_pass_for_the_one_that_had_the_keys() {
    let fleet = Fleet::on_postgres().await;
    let router = fleet.router().await;
    router.complete(ticket("key"), "done").await;
    let client = fleet.database.as_ref().unwrap().client().await;
    client.batch_execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public").await.unwrap();
    let is_noticed =
        async || router.status().error.is_some_and(|why| why.contains("its keys are gone"));
    until("the router notices", is_noticed).await;
    assert_refused(router.claim(&ticket("key")).await, "--forget-old");

    router.switch(true).await.unwrap();
    assert!(matches!(router.try_key("key").await, Claim::Won));
}
