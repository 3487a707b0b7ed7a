//! The demo's slow refund, which an impatient agent sends twice.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use skillway_worker::{Skill, SkillError};
use tokio::sync::Notify;

use super::stage::Stage;
use super::{call, show};
use crate::output::say;

const SKILL: &str = "shop.refund";
const ORDER: &str = r#"{"order_id": "A17", "amount": 40}"#;
const TIME_TO_PAY: Duration = Duration::from_millis(600);

#[derive(Deserialize, schemars::JsonSchema)]
struct Order {
    order_id: String,
    amount: u32,
}

#[derive(Serialize, schemars::JsonSchema)]
struct Refund {
    order_id: String,
    refunded: u32,
}

#[derive(Default)]
struct Bank {
    payments: AtomicU32,
    has_begun: Notify,
}

impl Bank {
    async fn pay(self: Arc<Self>, order: Order) -> Result<Refund, SkillError> {
        self.payments.fetch_add(1, Relaxed);
        self.has_begun.notify_one();
        tokio::time::sleep(TIME_TO_PAY).await;
        Ok(Refund { order_id: order.order_id, refunded: order.amount })
    }
}

pub(super) async fn retry_a_refund(stage: &Stage) -> anyhow::Result<()> {
    let bank = Arc::<Bank>::default();
    let pay = {
        let bank = bank.clone();
        move |order| bank.clone().pay(order)
    };
    let skill = Skill::new(SKILL, "1.0.0", pay).idempotency_key(["$.input.order_id"]);
    let _serving = stage.serve(SKILL, vec![skill]).await?;

    say(format_args!("   > {SKILL} {ORDER}"));
    tokio::select! {
        () = bank.has_begun.notified() => say("     the agent times out and hangs up"),
        reply = stage.client.call(SKILL, ORDER).send() => {
            anyhow::bail!("that was meant to be slow: {}", reply?.text());
        }
    }
    show(SKILL, ORDER, &stage.client.call(SKILL, ORDER).send().await?);
    let other_amount = r#"{"order_id": "A17", "amount": 45}"#;
    call(&stage.client, SKILL, other_amount, "idempotency_conflict").await?;

    let payments = bank.payments.load(Relaxed);
    say(format_args!("     payments that the bank made: {payments}"));
    ensure!(payments == 1, "that was meant to be one payment");
    Ok(())
}
