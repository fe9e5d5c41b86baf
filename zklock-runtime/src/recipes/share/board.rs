//! A set of shards that one worker publishes and another reads, stored in the identities of read locks on one path.
//!
//! An identity has room for 256 bytes, so the set is cut into pages of 1,024 shards, with one node for each. A page is
//! written `<its number>:<digits>`. Each digit is in base 32 and stands for five shards, of which the first is its lowest
//! bit. Zeros at the end are left out. A page is replaced by a new node, and the newest node of a page counts.

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::future::try_join_all;

use super::{Shards, Share, retry};
use crate::{ErrorKind, HeldLock, Lock, LockError, LockGuard, Participant};

const SHARDS_PER_PAGE: u32 = 1024;
const SHARDS_PER_DIGIT: u32 = 5;
const RADIX: u32 = 1 << SHARDS_PER_DIGIT;

/// The publisher's side. Dropping it takes the set down.
pub(super) struct Board {
    lock: Lock,
    page_count: u32,
    /// The text of each page that is published, and the guard of its node.
    pages: BTreeMap<u32, (String, LockGuard)>,
}

impl Board {
    pub(super) fn new(share: &Share, name: &str) -> Self {
        let page_count = share.count.div_ceil(SHARDS_PER_PAGE);
        Self { lock: share.group_lock(name).read(), page_count, pages: BTreeMap::new() }
    }

    /// Writes the pages that have changed, or whose nodes have been lost. It fails with `Overloaded` if the client is full.
    pub(super) async fn publish(&mut self, shards: &Shards) -> Result<(), LockError> {
        let mut writes = Vec::new();
        for page in 0..self.page_count {
            let text = encode(page, shards);
            if !self.pages.get(&page).is_some_and(|(published, guard)| *published == text && guard.is_held()) {
                let lock = self.lock.clone().identity(&text);
                writes.push(async move { Ok::<_, LockError>((page, (text, acquire_unless_full(lock).await?))) });
            }
        }
        self.pages.extend(try_join_all(writes).await?);
        Ok(())
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &HeldLock> {
        self.pages.values().map(|(_, guard)| &**guard)
    }
}

/// Waiting for room would not help: the client's room may be taken by the very shards that the board is to move.
async fn acquire_unless_full(lock: Lock) -> Result<LockGuard, LockError> {
    let acquire = || async {
        match lock.acquire().await {
            Err(error) if error.kind() == ErrorKind::Overloaded => Ok(Err(error)),
            outcome => outcome.map(Ok),
        }
    };
    retry(acquire).await?
}

/// Updates `shards` from the nodes of a board, oldest first. A page that has no readable node stays as it was.
pub(super) fn read_into(shards: &mut Shards, nodes: &[Participant], count: u32) {
    for (span, on_page) in nodes.iter().filter_map(|node| decode(&node.identity)) {
        shards.retain(|shard| !span.contains(shard));
        shards.extend(on_page.into_iter().filter(|shard| *shard < count));
    }
}

fn encode(page: u32, shards: &Shards) -> String {
    let first = page * SHARDS_PER_PAGE;
    let mut digits = [0; SHARDS_PER_PAGE.div_ceil(SHARDS_PER_DIGIT) as usize];
    for offset in shards.range(first..first + SHARDS_PER_PAGE).map(|shard| shard - first) {
        digits[(offset / SHARDS_PER_DIGIT) as usize] |= 1 << (offset % SHARDS_PER_DIGIT);
    }
    let digits: String = digits.into_iter().filter_map(|digit| char::from_digit(digit, RADIX)).collect();
    format!("{page}:{}", digits.trim_end_matches('0'))
}

/// The shards that a page covers, and those of them that are in the set.
fn decode(text: &str) -> Option<(Range<u32>, Vec<u32>)> {
    let (page, digits) = text.split_once(':')?;
    let first = u32::from(page.parse::<u16>().ok()?) * SHARDS_PER_PAGE;
    let digits: Vec<u32> = digits.chars().map(|digit| digit.to_digit(RADIX)).collect::<Option<_>>()?;
    let is_set = |offset: &u32| {
        digits
            .get((offset / SHARDS_PER_DIGIT) as usize)
            .is_some_and(|digit| digit >> (offset % SHARDS_PER_DIGIT) & 1 == 1)
    };
    Some((first..first + SHARDS_PER_PAGE, (0..SHARDS_PER_PAGE).filter(is_set).map(|offset| first + offset).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_of_a_page_is_pinned() {
        let shards = Shards::from([0, 1, 2, 3, 4, 6, 15, 1024, 1035]);
        assert_eq!([0, 1, 2].map(|page| encode(page, &shards)), ["0:v201", "1:102", "2:"]);
        assert_eq!(decode("1:102"), Some((1024..2048, vec![1024, 1035])));
    }

    #[test]
    fn a_full_last_page_fits_an_identity_and_is_read_back() {
        let shards: Shards = (15_360..16_384).collect();
        let text = encode(15, &shards);
        assert!(text.len() <= 256);
        assert_eq!(decode(&text), Some((15_360..16_384, shards.into_iter().collect())));
    }

    #[test]
    fn other_text_is_no_page() {
        for text in ["", "db1:44-10", "0:z", "-1:", "4294967295:1"] {
            assert_eq!(decode(text), None, "{text}");
        }
    }
}
