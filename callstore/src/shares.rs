//! Each caller's share of the keys, and of the places for large answers.
//!
//! A caller may hold twice as much as is still free. Alone it gets two thirds, and however many callers
//! fill their shares, some room is left for the next.
//!
//! Counting a store's records is a scan. So each router counts what it has stored, by when that expires,
//! and the routers add up each other's counts.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::{CallStore, Error, as_ms, now_ms};

const SHARE_EVERY: Duration = Duration::from_secs(1);
/// A router tells the others of this many of its callers, the largest first. All count in its totals.
const MAX_SHARED_CALLERS: usize = 100;
/// Counts are kept in this many steps of each record's lifetime.
const STEPS: i64 = 20;
const NEARLY_FULL: f64 = 0.8;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    Keys,
    /// Counted in places of 256 KiB.
    LargeAnswers,
}

impl Resource {
    pub fn name(self) -> &'static str {
        match self {
            Self::Keys => "idempotency keys",
            Self::LargeAnswers => "places for large answers",
        }
    }
}

/// Why there is no room.
#[derive(Debug)]
pub struct Shortage {
    /// Whose share is full. `None` if the whole store is.
    pub caller: Option<String>,
    pub held: u64,
    /// When enough will have expired, if nothing more is stored.
    pub room_in: Duration,
}

/// A share that is nearly used up.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShareStatus {
    /// Absent for the whole store.
    pub caller: Option<String>,
    pub resource: Resource,
    pub used: u64,
    /// What it could hold, beside what the others hold now.
    pub share: u64,
}

pub(crate) struct Charge {
    caller: Option<String>,
    resource: Resource,
    amount: u64,
    expires_ms: i64,
}

/// Amounts, by when they expire.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Expiring(BTreeMap<i64, u64>);

impl Expiring {
    fn held_at(&self, time_ms: i64) -> u64 {
        self.0.range(time_ms + 1..).map(|(_, amount)| amount).sum()
    }

    fn add(&mut self, other: &Self) {
        for (expires_ms, amount) in &other.0 {
            *self.0.entry(*expires_ms).or_default() += amount;
        }
    }
}

/// Who holds how much of one resource.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Holdings {
    total: Expiring,
    callers: BTreeMap<String, Expiring>,
}

impl Holdings {
    /// With no caller, the total.
    fn held_at(&self, caller: Option<&str>, time_ms: i64) -> u64 {
        caller
            .map_or(Some(&self.total), |name| self.callers.get(name))
            .map_or(0, |it| it.held_at(time_ms))
    }

    fn change(&mut self, charge: &Charge, change: impl Fn(u64) -> u64) {
        let of_caller = charge.caller.clone().map(|name| self.callers.entry(name).or_default());
        for expiring in of_caller.into_iter().chain([&mut self.total]) {
            let amount = expiring.0.entry(charge.expires_ms).or_default();
            *amount = change(*amount);
        }
    }

    fn add(&mut self, other: &Self) {
        self.total.add(&other.total);
        for (name, expiring) in &other.callers {
            self.callers.entry(name.clone()).or_default().add(expiring);
        }
    }

    fn forget_expired(&mut self, now_ms: i64) {
        for expiring in self.callers.values_mut().chain([&mut self.total]) {
            expiring.0.retain(|expires_ms, amount| *expires_ms > now_ms && *amount > 0);
        }
        self.callers.retain(|_, expiring| !expiring.0.is_empty());
    }

    fn of_largest_callers(&self, now_ms: i64) -> Self {
        let mut callers: Vec<_> = self.callers.iter().collect();
        callers.sort_by_cached_key(|(_, expiring)| Reverse(expiring.held_at(now_ms)));
        let largest = callers.into_iter().take(MAX_SHARED_CALLERS);
        Self {
            total: self.total.clone(),
            callers: largest.map(|(name, it)| (name.clone(), it.clone())).collect(),
        }
    }
}

/// One resource, as this router sees it.
#[derive(Default)]
struct Account {
    limit: u64,
    own: Holdings,
    others: Holdings,
}

impl Account {
    fn held_at(&self, caller: Option<&str>, time_ms: i64) -> u64 {
        self.own.held_at(caller, time_ms) + self.others.held_at(caller, time_ms)
    }

    fn has_room_at(&self, caller: Option<&str>, amount: u64, time_ms: i64) -> bool {
        let free = self.limit.saturating_sub(self.held_at(None, time_ms));
        amount <= free && (caller.is_none() || self.held_at(caller, time_ms) < 2 * free)
    }

    fn shortage(&self, caller: Option<&str>, amount: u64, now_ms: i64) -> Shortage {
        let expiries = self.own.total.0.keys().chain(self.others.total.0.keys());
        let room_at = expiries.filter(|time_ms| self.has_room_at(caller, amount, **time_ms)).min();
        let whose = caller.filter(|_| self.has_room_at(None, amount, now_ms));
        Shortage {
            caller: whose.map(String::from),
            held: self.held_at(whose, now_ms),
            room_in: Duration::from_millis(
                room_at.map_or(1, |time_ms| (time_ms - now_ms).max(1).unsigned_abs()),
            ),
        }
    }

    fn status(&self, resource: Resource, caller: Option<&str>, now_ms: i64) -> ShareStatus {
        let used = self.held_at(caller, now_ms);
        let share = match caller {
            Some(_) => {
                ((self.limit + used).saturating_sub(self.held_at(None, now_ms)) * 2).div_ceil(3)
            }
            None => self.limit,
        };
        ShareStatus { caller: caller.map(String::from), resource, used, share }
    }
}

/// What one router has stored, as the others read it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Counts {
    keys: Holdings,
    large_answers: Holdings,
}

impl Counts {
    /// Until the last of what it counts has expired.
    fn time_left(&self) -> Duration {
        let last_of = |holdings: &Holdings| holdings.total.0.keys().last().copied();
        let last_ms = last_of(&self.keys).max(last_of(&self.large_answers)).unwrap_or(0);
        Duration::from_millis((last_ms - now_ms()).max(0).unsigned_abs())
    }
}

#[derive(Default)]
struct Accounts {
    keys: Account,
    large_answers: Account,
    has_news: bool,
}

impl Accounts {
    fn of(&mut self, resource: Resource) -> &mut Account {
        match resource {
            Resource::Keys => &mut self.keys,
            Resource::LargeAnswers => &mut self.large_answers,
        }
    }
}

pub(crate) struct Shares {
    accounts: Mutex<Accounts>,
}

impl Shares {
    pub(crate) fn new(max_keys: u64, large_answer_places: u64) -> Self {
        let mut accounts = Accounts::default();
        accounts.keys.limit = max_keys;
        accounts.large_answers.limit = large_answer_places;
        Self { accounts: accounts.into() }
    }

    pub(crate) fn charge(
        &self,
        caller: Option<&str>,
        resource: Resource,
        amount: u64,
        lifetime: Duration,
    ) -> Result<Charge, Shortage> {
        let now_ms = now_ms();
        let mut accounts = self.accounts.lock();
        let account = accounts.of(resource);
        if !account.has_room_at(caller, amount, now_ms) {
            return Err(account.shortage(caller, amount, now_ms));
        }
        let step_ms = (as_ms(lifetime) / STEPS).max(1000);
        let expires_ms = ((now_ms + as_ms(lifetime)) / step_ms + 1) * step_ms;
        let charge = Charge { caller: caller.map(String::from), resource, amount, expires_ms };
        account.own.change(&charge, |held| held + amount);
        accounts.has_news = true;
        Ok(charge)
    }

    pub(crate) fn refund(&self, charge: Charge) {
        let mut accounts = self.accounts.lock();
        accounts.of(charge.resource).own.change(&charge, |held| held.saturating_sub(charge.amount));
        accounts.has_news = true;
    }

    pub(crate) fn keys(&self) -> ShareStatus {
        self.accounts.lock().keys.status(Resource::Keys, None, now_ms())
    }

    /// The largest first.
    pub(crate) fn nearly_full(&self) -> Vec<ShareStatus> {
        let now_ms = now_ms();
        let mut accounts = self.accounts.lock();
        let mut all = Vec::new();
        for resource in [Resource::Keys, Resource::LargeAnswers] {
            let account = accounts.of(resource);
            let only_elsewhere = account
                .others
                .callers
                .keys()
                .filter(|name| !account.own.callers.contains_key(*name));
            let callers =
                account.own.callers.keys().chain(only_elsewhere).map(|name| Some(name.as_str()));
            all.extend(
                callers.chain([None]).map(|caller| account.status(resource, caller, now_ms)),
            );
        }
        all.retain(|it| it.used > 0 && it.used as f64 >= NEARLY_FULL * it.share as f64);
        all.sort_by_key(|it| Reverse(it.used));
        all
    }

    fn take_news(&self) -> Option<Counts> {
        let now_ms = now_ms();
        let accounts = &mut *self.accounts.lock();
        accounts.keys.own.forget_expired(now_ms);
        accounts.large_answers.own.forget_expired(now_ms);
        std::mem::take(&mut accounts.has_news).then(|| Counts {
            keys: accounts.keys.own.of_largest_callers(now_ms),
            large_answers: accounts.large_answers.own.of_largest_callers(now_ms),
        })
    }

    fn learn(&self, others: impl Iterator<Item = Counts>) {
        let mut sum = Counts::default();
        for counts in others {
            sum.keys.add(&counts.keys);
            sum.large_answers.add(&counts.large_answers);
        }
        let mut accounts = self.accounts.lock();
        accounts.keys.others = sum.keys;
        accounts.large_answers.others = sum.large_answers;
    }
}

impl CallStore {
    pub(crate) async fn keep_sharing_counts(&self) {
        self.started().await;
        loop {
            // Checking in reports the trouble that would make this fail.
            let _ = self.share_counts().await;
            sleep(SHARE_EVERY).await;
        }
    }

    /// Tells the other routers what this one has stored, and learns what they have.
    pub async fn share_counts(&self) -> Result<(), Error> {
        let shared = |lifetime| self.fleet_records::<Counts>("shares", lifetime);
        if let Some(counts) = self.shares.take_news() {
            // In whole lifetimes of a key, so that such records can share a lease.
            let steps = counts.time_left().as_millis() / self.key_lifetime.as_millis() + 1;
            let lifetime = self.key_lifetime * steps as u32;
            let told = shared(Some(lifetime)).put(self.router_id(), &counts).await;
            told.inspect_err(|_| self.shares.accounts.lock().has_news = true)?;
        }
        let mut all = shared(None).all().await?;
        all.remove(self.router_id());
        self.shares.learn(all.into_values());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn fill(shares: &Shares, caller: Option<&str>) -> Shortage {
        loop {
            if let Err(shortage) = shares.charge(caller, Resource::Keys, 1, HOUR) {
                return shortage;
            }
        }
    }

    #[test]
    fn each_greedy_caller_leaves_room_for_the_next() {
        let shares = Shares::new(900, 0);
        assert_eq!(["a", "b", "c"].map(|name| fill(&shares, Some(name)).held), [600, 200, 67]);
        assert!(shares.charge(Some("d"), Resource::Keys, 1, HOUR).is_ok());
    }

    #[test]
    fn a_refusal_says_whose_share_is_full_and_when_it_has_room() {
        let shares = Shares::new(9, 0);
        let shortage = fill(&shares, Some("a"));
        assert_eq!(shortage.caller.as_deref(), Some("a"));
        assert!(
            shortage.room_in > HOUR - Duration::from_secs(60)
                && shortage.room_in <= HOUR + HOUR / 20
        );
        let [only] = &shares.nearly_full()[..] else { panic!() };
        assert_eq!((only.caller.as_deref(), only.used, only.share), (Some("a"), 6, 6));
    }

    #[test]
    fn on_an_open_router_all_the_keys_are_everyones() {
        let shortage = fill(&Shares::new(9, 0), None);
        assert_eq!((shortage.caller, shortage.held), (None, 9));
    }
}
