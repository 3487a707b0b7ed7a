//! Recent whole results of `read` skills. They are only ever a stand-in for a fresh one.

use std::time::Duration;

use bytes::Bytes;
use skillway_contracts::json::{self, Members};
use skillway_registry::Label;
use tokio::time::Instant;

use super::target::Target;
use crate::call::Call;
use crate::outcome::Answer;
use crate::table::{CompiledContract, Route};

const CAPACITY_BYTES: u64 = 64 << 20;
const MAX_RESULT_BYTES: usize = 1 << 20;
/// Roughly what an entry costs besides its result.
const ENTRY_BYTES: usize = 400;

pub(super) struct Cache(moka::sync::Cache<String, Cached>);

#[derive(Clone)]
struct Cached {
    result: Bytes,
    stored_at: Instant,
    build: Option<Label>,
}

/// The contract's digest stands for the skill and the version. Builds share it, so a deploy empties nothing.
fn key(call: &Call, target: &Target) -> Option<String> {
    let arguments = json::digest(&target.arguments).ok()?;
    Some(json::sha256(&[
        call.caller.fingerprint.as_bytes(),
        target.compiled.contract.digest().as_bytes(),
        arguments.as_bytes(),
    ]))
}

/// The results of a build that is on trial, or only pinned, must not come to pass for stable's.
fn is_worth_keeping(target: &Target, answer: &Answer) -> bool {
    let Route { version, stands_in_for, .. } = &target.route;
    let is_released =
        version.build.is_none() || stands_in_for.is_some() || target.skill.is_stable(version);
    is_released
        && !answer.meta.fallback_used
        && answer.meta.mismatches.is_empty()
        && answer.result.len() <= MAX_RESULT_BYTES
}

impl Cache {
    pub(super) fn new() -> Self {
        let cache = moka::sync::Cache::builder()
            .max_capacity(CAPACITY_BYTES)
            .eviction_policy(moka::policy::EvictionPolicy::lru());
        Self(cache.weigher(|_, cached: &Cached| (cached.result.len() + ENTRY_BYTES) as u32).build())
    }

    /// The last whole result of this very request, and its age.
    pub(super) fn get(&self, call: &Call, target: &Target) -> Option<(Bytes, Duration)> {
        let Cached { result, stored_at, build } = self.0.get(&key(call, target)?)?;
        let is_rolled_back = build
            .zip(target.skill.routing_release())
            .is_some_and(|(build, release)| release.rolled_back.contains(&build));
        (!is_rolled_back).then(|| (result, stored_at.elapsed()))
    }

    /// Remembers a whole answer, or fills the gaps in a degraded one where the contract allows.
    pub(super) fn complete(&self, call: &Call, target: &Target, answer: &mut Answer) {
        if !target.compiled.uses_cache {
            return;
        }
        if !answer.meta.missing_capabilities.is_empty() {
            if let Some((cached, age)) = self.get(call, target) {
                fill(&target.compiled, answer, &cached, age);
            }
        } else if is_worth_keeping(target, answer)
            && let Some(key) = key(call, target)
        {
            let cached = Cached {
                // A copy, because the original may be a slice of a much larger network buffer.
                result: Bytes::copy_from_slice(&answer.result),
                stored_at: Instant::now(),
                build: target.route.version.build_label(),
            };
            self.0.insert(key, cached);
        }
    }
}

fn fill(
    compiled: &CompiledContract,
    answer: &mut Answer,
    cached: &[u8],
    age: Duration,
) -> Option<()> {
    let is_young_enough = |capability: &&String| {
        compiled
            .contract
            .spec()
            .degraded
            .get(*capability)
            .and_then(|degraded| degraded.cache_age())
            .is_some_and(|limit| age <= limit)
    };
    let fillable: Vec<String> =
        answer.meta.missing_capabilities.iter().filter(is_young_enough).cloned().collect();
    let fields = compiled.fields_of(&fillable);
    let mut taken: Members = serde_json::from_slice(cached).ok()?;
    taken.retain(|name, _| fields.contains(name));
    if taken.is_empty() {
        return None;
    }
    let mut members: Members = serde_json::from_slice(&answer.result).ok()?;
    members.extend(taken);
    answer.result = serde_json::to_vec(&members).ok()?.into();
    answer.meta.fallback_used = true;
    answer.meta.cache_age_ms = Some(age.as_millis() as u64);
    Some(())
}
