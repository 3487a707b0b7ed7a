//! Limits how many large replies are in memory at once. The others wait unread, which holds up their servers.

use std::sync::{Arc, LazyLock};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

struct Class {
    over_bytes: usize,
    places: usize,
}

/// A reply takes a place in each class that it grows into, in this order, so no two wait for each other.
const CLASSES: [Class; 2] =
    [Class { over_bytes: 256 << 10, places: 64 }, Class { over_bytes: 2 << 20, places: 6 }];

static OF_THE_PROCESS: LazyLock<Places> = LazyLock::new(|| Places::one_part_in(1));

pub(crate) struct Places([Arc<Semaphore>; CLASSES.len()]);

impl Places {
    /// Half of all, so that one skill's replies leave room for the others'.
    pub(crate) fn for_one_skill() -> Self {
        Self::one_part_in(2)
    }

    fn one_part_in(parts: usize) -> Self {
        Self(CLASSES.map(|class| Arc::new(Semaphore::new(class.places / parts))))
    }
}

/// The places of one reply, until it is dropped.
#[derive(Default)]
pub(crate) struct Claim {
    classes: usize,
    held: Vec<OwnedSemaphorePermit>,
    pub(crate) has_waited: bool,
}

impl Claim {
    pub(crate) async fn grow_to(&mut self, bytes: usize, own: &Places) {
        while CLASSES.get(self.classes).is_some_and(|class| bytes > class.over_bytes) {
            for places in [own, &OF_THE_PROCESS] {
                let places = places.0[self.classes].clone();
                self.has_waited |= places.available_permits() == 0;
                self.held.extend(places.acquire_owned().await);
            }
            self.classes += 1;
        }
    }
}
