//! What every store must do.

use futures_util::future::join_all;
use serde_json::{Value, json};
use skillway_registry::raw::Op;

use super::*;
use crate::Finished;

macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn registry() {
                super::$test(super::Fleet::on_the_registry()).await;
            }

            #[tokio::test]
            async fn postgres() {
                super::$test(super::Fleet::on_postgres().await).await;
            }
        }
    )*};
}

on_both_stores!(
    a_key_is_won_once_and_freed_only_by_its_holder,
    a_record_is_its_owners_alone,
    an_answer_is_kept_exactly_unless_it_is_too_large,
    one_router_takes_over_from_a_dead_one_and_fences_it_off,
    an_answer_is_stored_after_all_if_the_router_that_took_over_had_none,
    a_share_counts_what_every_router_has_stored,
    a_key_is_free_again_after_its_lifetime,
    changes_to_a_shared_record_are_not_lost,
);

fn owner(caller: &str, digest: &str) -> Owner {
    Owner { caller: Some(caller.into()), digest: digest.into() }
}

async fn a_key_is_won_once_and_freed_only_by_its_holder(fleet: Fleet) {
    let routers = [fleet.router().await, fleet.router().await];
    let tickets: Vec<Ticket> = (0..20).map(|_| ticket("key")).collect();
    let claiming = tickets.iter().enumerate().map(|(n, ticket)| routers[n % 2].claim(ticket));
    let claims: Vec<Claim> = join_all(claiming).await.into_iter().map(Result::unwrap).collect();
    assert_eq!(claims.iter().filter(|claim| matches!(claim, Claim::Running)).count(), 19);
    let winner = claims.iter().position(|claim| matches!(claim, Claim::Won)).unwrap();

    let loser = (winner + 1) % tickets.len();
    routers[loser % 2].release(&tickets[loser]).await.unwrap();
    assert!(matches!(routers[0].try_key("key").await, Claim::Running));

    routers[winner % 2].release(&tickets[winner]).await.unwrap();
    assert_eq!(routers[0].complete(ticket("key"), "done").await, Finished::Kept);
    assert_eq!(routers[1].answer_of("key").await, "done");
}

async fn a_record_is_its_owners_alone(fleet: Fleet) {
    let router = fleet.router().await;
    router.complete(ticket_of(owner("app", "tenant 1"), "key", "arguments"), "done").await;
    let others = [
        ticket_of(owner("app", "tenant 2"), "key", "arguments"),
        ticket_of(owner("app", "tenant 1"), "key", "other arguments"),
    ];
    for other in others {
        assert!(matches!(router.claim(&other).await, Ok(Claim::Mismatch)));
        assert!(matches!(router.find(&other).await, Ok(Some(Claim::Mismatch))));
    }
}

async fn an_answer_is_kept_exactly_unless_it_is_too_large(fleet: Fleet) {
    let router = fleet.router().await;
    let odd = r#"{"b":123456789012345678901234567890.10,"a":"\u0000'; --","b":"天气"}"#;
    let own = ticket("odd");
    router.claim(&own).await.unwrap();
    router.finish(&own, &RawValue::from_string(odd.into()).unwrap()).await.unwrap();
    assert!(matches!(router.try_key("odd").await, Claim::Answered(answer) if answer.get() == odd));

    let large = "x".repeat(200_000);
    assert_eq!(router.complete(ticket("large"), &large).await, Finished::Kept);
    assert_eq!(router.answer_of("large").await, large);

    let huge = "x".repeat(router.max_answer_bytes());
    assert_eq!(router.complete(ticket("huge"), &huge).await, Finished::AnswerDropped);
    assert!(matches!(router.try_key("huge").await, Claim::AnswerDropped));
}

/// A router that has put a write on record under `own`, and that `witness` has since come to take for dead.
async fn router_presumed_dead(fleet: &Fleet, own: &Ticket, witness: &Router) -> Arc<CallStore> {
    let is_cut_off = Arc::new(parking_lot::Mutex::new(false));
    let flag = is_cut_off.clone();
    let distant =
        fleet.registry.delayed(move || Duration::from_secs(if *flag.lock() { 600 } else { 0 }));
    let options =
        Options { postgres: fleet.database.as_ref().map(Database::url), ..Options::default() };
    let first = Router::start(&distant, options).await;
    first.claim(own).await.unwrap();
    assert_eq!(first.save_progress(own, json_text("sent")).await, Ok(true));

    *is_cut_off.lock() = true;
    let Router { store, _running: running } = first;
    drop(running);
    let is_abandoned =
        async || matches!(witness.find(&ticket("key")).await, Ok(Some(Claim::Abandoned)));
    until("the first router is missed", is_abandoned).await;
    *is_cut_off.lock() = false;
    store
}

async fn one_router_takes_over_from_a_dead_one_and_fences_it_off(fleet: Fleet) {
    let others = [fleet.router().await, fleet.router().await];
    let own = ticket("key");
    let presumed_dead = router_presumed_dead(&fleet, &own, &others[1]).await;
    let tickets = [ticket("key"), ticket("key")];
    let (winner, progress) =
        match tokio::join!(others[0].claim(&tickets[0]), others[1].claim(&tickets[1])) {
            (Ok(Claim::TakenOver { progress, .. }), Ok(Claim::Running)) => (0, progress),
            (Ok(Claim::Running), Ok(Claim::TakenOver { progress, .. })) => (1, progress),
            other => panic!("{other:?}"),
        };
    assert_eq!(progress.unwrap().get(), r#""sent""#);

    assert_eq!(presumed_dead.save_progress(&own, json_text("next write")).await, Ok(false));
    presumed_dead.withdraw(&own).await.unwrap();
    assert_eq!(
        others[winner].save_progress(&tickets[winner], json_text("its own")).await,
        Ok(true)
    );
    assert_eq!(presumed_dead.finish(&own, &json_text("late")).await, Ok(Finished::KeyLost));
    presumed_dead.release(&own).await.unwrap();
    others[winner].finish(&tickets[winner], &json_text("settled")).await.unwrap();
    assert_eq!(others[1 - winner].answer_of("key").await, "settled");
}

async fn an_answer_is_stored_after_all_if_the_router_that_took_over_had_none(fleet: Fleet) {
    let other = fleet.router().await;
    let own = ticket("key");
    let presumed_dead = router_presumed_dead(&fleet, &own, &other).await;
    let repeat = ticket("key");
    assert!(matches!(other.claim(&repeat).await, Ok(Claim::TakenOver { .. })));
    assert!(presumed_dead.finish(&own, &json_text("real")).await.is_err());

    other.withdraw(&repeat).await.unwrap();
    let _back = AbortOnDropHandle::new(tokio::spawn(presumed_dead.clone().run()));
    until("it is stored", async || {
        presumed_dead.finish(&own, &json_text("real")).await == Ok(Finished::Kept)
    })
    .await;
    assert_eq!(other.answer_of("key").await, "real");
}

async fn a_share_counts_what_every_router_has_stored(fleet: Fleet) {
    let options = Options { max_keys: Some(9), ..Options::default() };
    let routers = [fleet.router_with(options.clone()).await, fleet.router_with(options).await];
    let greedy = |key: usize| ticket_of(owner("greedy", ""), &key.to_string(), "arguments");
    for key in 0..6 {
        routers[key % 2].complete(greedy(key), "done").await;
    }
    until("the routers know each other's counts", async || routers[0].status().keys == 6).await;

    let Ok(Claim::Full(shortage)) = routers[0].claim(&greedy(6)).await else { panic!() };
    assert_eq!((shortage.caller.as_deref(), shortage.held), (Some("greedy"), 6));
    assert!(matches!(routers[0].claim(&greedy(5)).await, Ok(Claim::Answered(_))));
    routers[0].complete(ticket_of(owner("modest", ""), "own", "arguments"), "done").await;
}

async fn a_key_is_free_again_after_its_lifetime(fleet: Fleet) {
    let options = Options { key_lifetime: Duration::from_secs(1), ..Options::default() };
    let router = fleet.router_with(options).await;
    router.complete(ticket("key"), "done").await;
    until("it is free", async || matches!(router.try_key("key").await, Claim::Won)).await;
}

async fn changes_to_a_shared_record_are_not_lost(fleet: Fleet) {
    let routers = [fleet.router().await, fleet.router().await];
    let add_one = |stored: Option<Value>| {
        Some(json!({"n": stored.map_or(0, |it| it["n"].as_u64().unwrap()) + 1}))
    };
    let add = async |n: usize| {
        routers[n % 2].fleet_records("counts", None).update("calls", add_one).await.unwrap()
    };
    join_all((0..10).map(add)).await;
    assert_eq!(
        routers[0]
            .fleet_records::<Value>("counts", None)
            .all()
            .await
            .map(|mut all| all.remove("calls")),
        Ok(Some(json!({"n": 10})))
    );
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_reaches_the_registry_after_its_release_leaves_the_key_free() {
    let next_delay = Arc::new(parking_lot::Mutex::new(Duration::ZERO));
    let delay = next_delay.clone();
    let registry =
        Registry::embedded(None).unwrap().delayed(move || std::mem::take(&mut delay.lock()));
    let router = Router::start(&registry, Options::default()).await;
    router.complete(ticket("other"), "done").await;

    *next_delay.lock() = Duration::from_secs(5);
    let late = ticket("key");
    assert!(tokio::time::timeout(Duration::from_secs(1), router.claim(&late)).await.is_err());
    router.withdraw(&late).await.unwrap();
    sleep(Duration::from_secs(5)).await;
    assert!(matches!(router.try_key("key").await, Claim::Won));
}

#[tokio::test]
async fn a_record_that_the_registry_has_lost_is_written_again_before_the_next_write() {
    let fleet = Fleet::on_the_registry();
    let router = fleet.router().await;
    let own = ticket("key");
    router.claim(&own).await.unwrap();
    let loss = Op::Delete("/skillway/v1/idempotency/claims/key".into());
    fleet.registry.raw().commit(Vec::new(), vec![loss]).await.unwrap();

    assert_eq!(router.save_progress(&own, json_text("second step")).await, Ok(true));
    assert!(matches!(fleet.router().await.try_key("key").await, Claim::Running));
}

/// These are the bytes that users have stored. Add to them; never edit them.
#[tokio::test]
async fn an_unfinished_record_of_format_1_is_never_taken_over() {
    let fleet = Fleet::on_the_registry();
    let stored = r#"{"format":1,"call":"c1","router":"gone","arguments":"arguments","deadline_ms":1,"done":false,"answer":null}"#;
    let put = Op::put("/skillway/v1/idempotency/claims/key", stored.into(), None);
    fleet.registry.raw().commit(Vec::new(), vec![put]).await.unwrap();
    let router = fleet.router().await;
    assert!(matches!(router.try_key("key").await, Claim::Abandoned));
}
