//! Rate limits. Each router counts by itself.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

use crate::config::RateLimit;
use crate::outcome::{Code, Failure};

/// Past this many, the one that was used longest ago starts afresh.
const MAX_LIMITERS: u64 = 100_000;

/// By caller and skill, either of which may be empty. A reload keeps those whose limit is unchanged.
pub struct RateLimiters(
    moka::sync::Cache<(String, String, RateLimit), Arc<DefaultDirectRateLimiter>>,
);

impl Default for RateLimiters {
    fn default() -> Self {
        Self::new()
    }
}

impl RateLimiters {
    pub fn new() -> Self {
        let cache = moka::sync::Cache::builder().max_capacity(MAX_LIMITERS);
        Self(cache.eviction_policy(moka::policy::EvictionPolicy::lru()).build())
    }

    pub fn take(&self, caller: &str, skill: &str, limit: Option<RateLimit>) -> Result<(), Failure> {
        let quota = |limit: RateLimit| {
            Some(
                Quota::with_period(Duration::from_nanos(limit.period_ns))?
                    .allow_burst(NonZeroU32::new(limit.burst)?),
            )
        };
        let Some((limit, quota)) = limit.zip(limit.and_then(quota)) else { return Ok(()) };
        let limiter = self
            .0
            .get_with((caller.into(), skill.into(), limit), || RateLimiter::direct(quota).into());
        limiter.check().map_err(|refusal| {
            let whose = [caller, skill]
                .into_iter()
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join(" on ");
            let wait = refusal.wait_time_from(limiter.clock().now()) + Duration::from_millis(1);
            Failure::new(Code::RateLimited, format!("the rate limit of {whose} is used up"))
                .retry_after(wait)
        })
    }
}
