//! `skillway demo`: real processes and real replies, with a line of narration before each.

mod refund;
mod stage;
pub(crate) mod worker;

use std::collections::BTreeMap;

use anyhow::ensure;
use futures_util::future::try_join_all;
use serde_json::json;
use skillway_client::{Client, Reply};

use crate::call::{complaint, provenance};
use crate::output::{plain, say};
use crate::{Verdict, rollout};
use stage::Stage;

const OSLO: &str = r#"{"city": "Oslo", "date": "2026-12-25"}"#;

fn scene(narration: &str) {
    say(format_args!("\n{narration}"));
}

fn show(skill: &str, arguments: &str, reply: &Reply) {
    say(format_args!("   > {skill} {arguments}"));
    let text = match reply.is_ok() {
        true => format!("{}\n{}", reply.json()["result"], provenance(&reply.json()["meta"])),
        false => complaint(reply.json()),
    };
    say(format_args!("   < {}", text.replace('\n', "\n     ")));
}

/// Makes a call and prints it. The demo stops if the path or error is not the one that it narrated.
async fn call(client: &Client, skill: &str, arguments: &str, expected: &str) -> anyhow::Result<()> {
    let reply = client.call(skill, arguments).send().await?;
    show(skill, arguments, &reply);
    ensure!(
        reply.json()["meta"]["path"] == expected || reply.json()["error"] == expected,
        "that was meant to be {expected}"
    );
    Ok(())
}

/// Calls once from each of 50 sessions, and prints which versions answered.
async fn survey(client: &Client) -> anyhow::Result<()> {
    let calls = (0..50).map(|session| {
        client.call("weather.get", OSLO).session(&format!("session-{session}")).send()
    });
    let mut tally = BTreeMap::new();
    for reply in try_join_all(calls).await? {
        ensure!(reply.is_ok(), "{}", complaint(reply.json()));
        *tally.entry(plain(&reply.json()["meta"]["version"])).or_insert(0) += 1;
    }
    let tally: Vec<String> =
        tally.iter().map(|(version, sessions)| format!("{sessions} on {version}")).collect();
    say(format_args!("     of 50 sessions: {}", tally.join(", ")));
    Ok(())
}

pub(crate) async fn run() -> Verdict {
    let mut stage = Stage::new().await?;
    let client = &stage.client.clone();
    stage.start_worker("1.0.0").await?;
    stage.start_worker("1.0.0").await?;
    let workers: Vec<&str> = stage.workers.iter().map(|worker| worker.address.as_str()).collect();
    say("A skill is a tool that an AI agent calls. Skillway keeps those calls working.");
    say(format_args!(
        "Started a router on {} and worker processes on {}.",
        stage.router.address(),
        workers.join(" and ")
    ));

    scene("1. A healthy call, checked against the skill's contract both ways.");
    call(client, "weather.get", OSLO, "healthy").await?;

    scene("2. A bad argument reaches no worker, and the error tells the model how to fix it.");
    call(client, "weather.get", r#"{"city": "Oslo", "date": "tomorrow"}"#, "invalid_parameters")
        .await?;

    scene("3. The UV feed goes down. The answer is degraded, and says what it lacks.");
    stage.set_uv_feed(false).await?;
    call(client, "weather.get", OSLO, "degraded").await?;
    stage.set_uv_feed(true).await?;

    scene(
        "4. A worker is killed in the middle of a call. A read is safe to repeat, so the other answers.",
    );
    kill_during_a_call(&mut stage).await?;

    scene("5. An HTTP skill's first source is down. Its contract names a backup source.");
    let _rates = stage.start_http_skill().await?;
    call(client, "get_exchange_rate", "{}", "degraded").await?;

    scene(
        "6. Version 1.1.0 starts. It gets no traffic until a canary sends it some, and a rollback ends that.",
    );
    stage.start_worker("1.1.0").await?;
    survey(client).await?;
    for (action, flags, body) in [
        ("start", " --to 1.1.0 --percent 20", json!({"to": "1.1.0", "percent": 20})),
        ("rollback", "", json!({})),
    ] {
        say(format_args!("   > rollout {action} weather.get{flags}"));
        let moved = client.post(&["v1", "admin", "rollouts", "weather.get", action], &body).await?;
        say(format_args!("   < {}", rollout::describe(&serde_json::from_value(moved)?)));
        survey(client).await?;
    }

    scene("7. Every weather worker is killed. The contract's fallback is the last good answer.");
    try_join_all(stage.workers.iter_mut().map(|worker| worker.child.kill())).await?;
    call(client, "weather.get", OSLO, "fallback").await?;

    scene(
        "8. A refund is slow, so the agent sends it again. Its contract says that one order id is one refund.",
    );
    refund::retry_a_refund(&stage).await?;

    scene("Next: put a contract in a folder and run `skillway dev`. The README has one to copy.");
    Ok(true)
}

async fn kill_during_a_call(stage: &mut Stage) -> anyhow::Result<()> {
    let client = stage.client.clone();
    let mut sending = std::pin::pin!(client.call("weather.get", OSLO).send());
    let busy = stage.until("weather.get", |instances| {
        Some(plain(&instances.iter().find(|i| i["in_flight"] == 1)?["address"]))
    });
    let busy = tokio::select! {
        busy = busy => busy?,
        // On a very slow machine the call can end unseen.
        _ = &mut sending => return Box::pin(kill_during_a_call(stage)).await,
    };
    tokio::time::sleep(std::time::Duration::from_millis(30)).await;
    try_join_all(
        stage
            .workers
            .iter_mut()
            .filter(|worker| worker.address == busy)
            .map(|worker| worker.child.kill()),
    )
    .await?;
    stage.workers.retain(|worker| worker.address != busy);
    say(format_args!("   killed {busy}"));
    let reply = sending.await?;
    show("weather.get", OSLO, &reply);
    ensure!(reply.is_ok(), "that was meant to be answered");
    Ok(())
}
