//! Keeps the most recently used contracts compiled. A compiled one takes many times the memory of its text.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use moka::policy::EvictionPolicy;

use crate::config::Config;

const DEFAULT_MEGABYTES: u64 = 24;
/// An estimate of a compiled contract's memory, roughly fitted to the contracts of `scripts/bench scale`.
const FIXED_BYTES: usize = 8 << 10;
const BYTES_PER_BYTE_OF_TEXT: usize = 14;

pub struct CompiledCache<T> {
    /// Each with its estimated size.
    entries: moka::sync::Cache<u64, (Arc<T>, u32)>,
    last_key: AtomicU64,
    compilations: AtomicU64,
}

/// One contract's place in the cache, which is emptied when this is dropped.
pub(super) struct Slot<T: Send + Sync + 'static> {
    cache: Arc<CompiledCache<T>>,
    key: u64,
}

impl<T: Send + Sync + 'static> CompiledCache<T> {
    pub(crate) fn new(config: &Config) -> Arc<Self> {
        let megabytes = config.compiled_contracts_mb.map_or(DEFAULT_MEGABYTES, |it| it.0);
        let entries = moka::sync::Cache::builder()
            .max_capacity(megabytes << 20)
            .weigher(|_, (_, bytes)| *bytes)
            .eviction_policy(EvictionPolicy::lru())
            .build();
        Arc::new(Self { entries, last_key: 0.into(), compilations: 0.into() })
    }

    pub(super) fn slot(self: &Arc<Self>) -> Slot<T> {
        Slot { cache: self.clone(), key: self.last_key.fetch_add(1, Relaxed) }
    }

    pub fn compilations(&self) -> u64 {
        self.compilations.load(Relaxed)
    }
}

impl<T: Send + Sync + 'static> Slot<T> {
    /// Threads that ask together share one run of `compile`.
    pub(super) fn get_or_compile(
        &self,
        text: &str,
        compile: impl FnOnce() -> Result<T, String>,
    ) -> Result<Arc<T>, Arc<String>> {
        let entry = self.cache.entries.try_get_with(self.key, || {
            self.cache.compilations.fetch_add(1, Relaxed);
            let bytes = FIXED_BYTES + BYTES_PER_BYTE_OF_TEXT * text.len();
            Ok((compile()?.into(), u32::try_from(bytes).unwrap_or(u32::MAX)))
        });
        entry.map(|(compiled, _)| compiled)
    }
}

impl<T: Send + Sync + 'static> Drop for Slot<T> {
    fn drop(&mut self) {
        self.cache.entries.invalidate(&self.key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_its_size_the_least_recently_used_is_compiled_again() {
        let cache = CompiledCache::new(&Config::default());
        // Two of these fit, and three do not.
        let text = " ".repeat((10 << 20) / BYTES_PER_BYTE_OF_TEXT);
        let slots = [cache.slot(), cache.slot(), cache.slot()];
        let compiles = |index: usize| {
            let before = cache.compilations();
            assert_eq!(*slots[index].get_or_compile(&text, || Ok(index)).unwrap(), index);
            cache.entries.run_pending_tasks();
            cache.compilations() > before
        };
        let outcomes = [0, 1, 0, 2, 0, 1].map(compiles);
        assert_eq!(outcomes, [true, true, false, true, false, true]);

        drop(slots);
        cache.entries.run_pending_tasks();
        assert_eq!(cache.entries.entry_count(), 0);
    }
}
