//! Notices changes to a folder's files.

use std::path::PathBuf;

use crate::folder::Listing;

/// Saving empties a file, or moves it away, for a moment. That is believed only after this many looks.
const MAX_DOUBTS: u32 = 4;

pub(super) struct Changes {
    /// As last believed.
    pub(super) listing: Listing,
    doubts: u32,
}

impl Changes {
    pub(super) fn since(listing: Listing) -> Self {
        Self { listing, doubts: 0 }
    }

    /// Takes one look at the folder, and says whether it has changed.
    pub(super) fn look(&mut self, seen: Listing) -> bool {
        let is_lost = |file| has_content(&self.listing, file) && !has_content(&seen, file);
        if self.doubts < MAX_DOUBTS && self.listing.keys().any(is_lost) {
            self.doubts += 1;
            return false;
        }
        self.doubts = 0;
        std::mem::replace(&mut self.listing, seen) != self.listing
    }
}

fn has_content(listing: &Listing, file: &PathBuf) -> bool {
    listing.get(file).is_some_and(|stamp| stamp.is_some_and(|(_, bytes)| bytes > 0))
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    fn file_of(bytes: u64) -> Listing {
        Listing::from([("a.py".into(), Some((SystemTime::UNIX_EPOCH, bytes)))])
    }

    #[test]
    fn a_file_that_is_being_saved_is_not_taken_for_gone() {
        let mut changes = Changes::since(file_of(10));
        assert!(!changes.look(Listing::new()));
        assert!(!changes.look(file_of(0)));
        assert!(changes.look(file_of(12)));
        assert!(!changes.look(file_of(12)));
    }

    #[test]
    fn a_file_that_stays_away_is() {
        let mut changes = Changes::since(file_of(10));
        assert!((0..MAX_DOUBTS).all(|_| !changes.look(Listing::new())));
        assert!(changes.look(Listing::new()));
    }
}
