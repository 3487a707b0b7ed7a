//! What the calls that wait on a router may take together.
//!
//! Each holds a connection or a stream, and its arguments. A caller may take more only while it has less than
//! is free. So one takes half at most, two take a third each, and some is left for a newcomer.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::FairnessKey;

const MAX_CALLS: usize = 6000;
const MAX_BYTES: usize = 96 << 20;

static TAKEN: Mutex<Taken> = Mutex::new(Taken { total: Usage::NONE, by_caller: BTreeMap::new() });

struct Taken {
    total: Usage,
    by_caller: BTreeMap<FairnessKey, Usage>,
}

#[derive(Clone, Copy)]
struct Usage {
    calls: usize,
    bytes: usize,
}

impl Usage {
    const NONE: Self = Self { calls: 0, bytes: 0 };

    fn with(self, bytes: usize) -> Self {
        Self { calls: self.calls + 1, bytes: self.bytes + bytes }
    }

    fn without(self, bytes: usize) -> Self {
        Self { calls: self.calls - 1, bytes: self.bytes - bytes }
    }
}

/// Which limits a call is held to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum HeldTo {
    CallersShare,
    RoutersTotal,
    Nothing,
}

/// One call's part, which is given back when it is dropped.
pub(super) struct Reservation<'a> {
    caller: &'a FairnessKey,
    bytes: usize,
}

impl<'a> Reservation<'a> {
    pub(super) fn take(caller: &'a FairnessKey, bytes: usize, held_to: HeldTo) -> Option<Self> {
        let mut taken = TAKEN.lock();
        let own = taken.by_caller.get(caller).copied().unwrap_or(Usage::NONE);
        let total = taken.total.with(bytes);
        let kept_free = if held_to == HeldTo::CallersShare { own } else { Usage::NONE };
        let fits = total.calls + kept_free.calls <= MAX_CALLS
            && total.bytes + kept_free.bytes <= MAX_BYTES;
        if !fits && held_to != HeldTo::Nothing {
            return None;
        }
        taken.total = total;
        taken.by_caller.insert(caller.clone(), own.with(bytes));
        Some(Self { caller, bytes })
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut taken = TAKEN.lock();
        taken.total = taken.total.without(self.bytes);
        if let Some((caller, own)) = taken.by_caller.remove_entry(self.caller)
            && own.calls > 1
        {
            taken.by_caller.insert(caller, own.without(self.bytes));
        }
    }
}
