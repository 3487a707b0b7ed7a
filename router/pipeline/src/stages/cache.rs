//! Recent whole results of `read` skills. They are only ever a stand-in for a fresh one.

use std::time::Duration;

use bytes::Bytes;
use skillway_contracts::json::{self, Members};
use tokio::time::Instant;

use crate::call::Call;
use crate::outcome::Answer;
use crate::table::CompiledContract;

const CAPACITY_BYTES: u64 = 64 << 20;
const MAX_RESULT_BYTES: usize = 1 << 20;
/// Roughly what an entry costs besides its result.
const ENTRY_BYTES: usize = 400;

pub(super) struct Cache(moka::sync::Cache<String, (Bytes, Instant)>);

/// The contract's digest stands for the skill and the version.
fn key(call: &Call, arguments: &[u8], compiled: &CompiledContract) -> Option<String> {
    let arguments = json::digest(arguments).ok()?;
    Some(json::sha256(&[
        call.caller.fingerprint.as_bytes(),
        compiled.contract.digest().as_bytes(),
        arguments.as_bytes(),
    ]))
}

impl Cache {
    pub(super) fn new() -> Self {
        let cache = moka::sync::Cache::builder()
            .max_capacity(CAPACITY_BYTES)
            .eviction_policy(moka::policy::EvictionPolicy::lru());
        Self(
            cache
                .weigher(|_, (result, _): &(Bytes, Instant)| (result.len() + ENTRY_BYTES) as u32)
                .build(),
        )
    }

    /// The last whole result of this very request, and its age.
    pub(super) fn get(
        &self,
        call: &Call,
        arguments: &[u8],
        compiled: &CompiledContract,
    ) -> Option<(Bytes, Duration)> {
        self.0
            .get(&key(call, arguments, compiled)?)
            .map(|(result, stored_at)| (result, stored_at.elapsed()))
    }

    /// Remembers a whole answer, or fills the gaps in a degraded one where the contract allows.
    pub(super) fn complete(
        &self,
        call: &Call,
        arguments: &[u8],
        compiled: &CompiledContract,
        answer: &mut Answer,
    ) {
        if !compiled.uses_cache {
            return;
        }
        if !answer.meta.missing_capabilities.is_empty() {
            if let Some((cached, age)) = self.get(call, arguments, compiled) {
                fill(compiled, answer, &cached, age);
            }
        } else if !answer.meta.fallback_used
            && answer.result.len() <= MAX_RESULT_BYTES
            && let Some(key) = key(call, arguments, compiled)
        {
            // A copy, because the original may be a slice of a much larger network buffer.
            self.0.insert(key, (Bytes::copy_from_slice(&answer.result), Instant::now()));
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
