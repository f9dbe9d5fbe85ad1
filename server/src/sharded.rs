//! A hash table that can hold many millions of entries, and never moves many of them at once.
//!
//! A plain table moves all its entries whenever it doubles, and every client would wait for that.
//! This one is a plain table while it is small, and then splits for good into shards that grow and
//! shrink one at a time. As with [`HashTable`], the caller supplies the hashes.

use std::{mem, slice};

use hashbrown::HashTable;

const SPLIT_AT_ENTRIES: usize = 8192;
const SHARDS: usize = 256;

/// A shard is chosen by the bits of a hash from this one up. [`HashTable`] uses only the lowest and
/// the highest bits.
const SHARD_SHIFT: u32 = 40;

pub struct ShardedTable<T> {
    shards: Shards<T>,
    len: usize,
}

enum Shards<T> {
    One(HashTable<T>),
    Many(Box<[HashTable<T>; SHARDS]>),
}

impl<T> Default for ShardedTable<T> {
    fn default() -> Self {
        Self { shards: Shards::One(HashTable::new()), len: 0 }
    }
}

impl<T> ShardedTable<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Once there is more than one shard, every entry stays in its own.
    pub fn shards(&self) -> &[HashTable<T>] {
        match &self.shards {
            Shards::One(only) => slice::from_ref(only),
            Shards::Many(shards) => &shards[..],
        }
    }

    /// Every entry, in no order.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.shards().iter().flatten()
    }

    /// The shard that holds the entries with this hash.
    #[inline]
    pub fn shard(&self, hash: u64) -> &HashTable<T> {
        match &self.shards {
            Shards::One(only) => only,
            Shards::Many(shards) => &shards[shard_index(hash)],
        }
    }

    #[inline]
    pub fn find(&self, hash: u64, is_match: impl FnMut(&T) -> bool) -> Option<&T> {
        self.shard(hash).find(hash, is_match)
    }

    #[inline]
    pub fn find_mut(&mut self, hash: u64, is_match: impl FnMut(&T) -> bool) -> Option<&mut T> {
        self.shard_mut(hash).find_mut(hash, is_match)
    }

    /// Adds an entry that the table does not have.
    #[inline]
    pub fn insert(&mut self, hash: u64, entry: T, hash_of: impl Fn(&T) -> u64) -> &mut T {
        if self.len == SPLIT_AT_ENTRIES {
            self.split(&hash_of);
        }
        self.len += 1;
        self.shard_mut(hash).insert_unique(hash, entry, hash_of).into_mut()
    }

    #[inline]
    pub fn remove(
        &mut self,
        hash: u64,
        is_match: impl FnMut(&T) -> bool,
        hash_of: impl Fn(&T) -> u64,
    ) -> Option<T> {
        let shard = self.shard_mut(hash);
        let (entry, _) = shard.find_entry(hash, is_match).ok()?.remove();
        // A listing walks the whole table, so the table must not stay large for a few entries.
        if shard.capacity() > 8 * shard.len().max(8) {
            shard.shrink_to(2 * shard.len(), hash_of);
        }
        self.len -= 1;
        Some(entry)
    }

    /// If the shard for this hash is full, drops those of its entries that are not to be kept. That
    /// leaves room for as many again, so it takes constant time for each insert on average.
    pub fn prune_if_full(
        &mut self,
        hash: u64,
        keep: impl Fn(&T) -> bool,
        hash_of: impl Fn(&T) -> u64,
    ) {
        let shard = self.shard_mut(hash);
        if shard.len() < shard.capacity() {
            return;
        }
        let dropped = shard.extract_if(|entry| !keep(entry)).count();
        shard.shrink_to(2 * shard.len(), &hash_of);
        shard.reserve(shard.len(), &hash_of);
        self.len -= dropped;
    }

    #[inline]
    fn shard_mut(&mut self, hash: u64) -> &mut HashTable<T> {
        match &mut self.shards {
            Shards::One(only) => only,
            Shards::Many(shards) => &mut shards[shard_index(hash)],
        }
    }

    #[cold]
    fn split(&mut self, hash_of: impl Fn(&T) -> u64) {
        let Shards::One(only) = &mut self.shards else { return };
        let entries = mem::take(only);
        self.shards = Shards::Many(Box::new([const { HashTable::new() }; SHARDS]));
        for entry in entries {
            let hash = hash_of(&entry);
            self.shard_mut(hash).insert_unique(hash, entry, &hash_of);
        }
    }
}

#[inline]
fn shard_index(hash: u64) -> usize {
    (hash >> SHARD_SHIFT) as usize % SHARDS
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::hash::BuildHasher;

    use foldhash::quality::FixedState;

    use super::*;

    const ENTRIES: usize = 4 * SPLIT_AT_ENTRIES;

    fn hash(entry: &usize) -> u64 {
        FixedState::default().hash_one(entry)
    }

    #[test]
    fn no_insert_or_removal_moves_more_entries_than_the_split() {
        let moved = Cell::new(0);
        let counted = |entry: &usize| {
            moved.set(moved.get() + 1);
            hash(entry)
        };
        let mut table = ShardedTable::default();
        for entry in 0..ENTRIES {
            table.insert(hash(&entry), entry, counted);
            let most = if entry <= SPLIT_AT_ENTRIES { 3 * SPLIT_AT_ENTRIES } else { 256 };
            assert!(moved.take() <= most, "at entry {entry}");
        }
        assert_eq!(table.iter().count(), ENTRIES);

        for entry in 0..ENTRIES {
            assert_eq!(table.remove(hash(&entry), |other| *other == entry, counted), Some(entry));
            assert!(moved.take() <= 256);
        }
        assert!(table.is_empty());
    }

    #[test]
    fn pruning_keeps_a_table_in_proportion_to_the_entries_that_are_kept() {
        let is_kept = |entry: &usize| entry.is_multiple_of(100);
        let mut table = ShardedTable::default();
        for entry in 0..ENTRIES {
            table.prune_if_full(hash(&entry), is_kept, hash);
            table.insert(hash(&entry), entry, hash);
        }
        assert_eq!(table.len(), table.iter().count());
        assert_eq!(table.iter().filter(|entry| is_kept(entry)).count(), ENTRIES.div_ceil(100));
        assert!(table.len() < ENTRIES / 20);
    }
}
