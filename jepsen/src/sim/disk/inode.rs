//! One file's bytes, as the page cache has them and as the disk itself has them.

use std::collections::BTreeMap;
use std::ops::Range;

use paddock_platform::MemoryFile;

use crate::sim::machine::Machine;

/// The unit that a disk writes atomically.
const SECTOR_BYTES: usize = 512;

#[derive(Default)]
pub struct Inode {
    /// The bytes in the page cache, which is what a read sees.
    cached: MemoryFile,
    /// The sectors in which the disk differs from the cache, by their numbers.
    unstored: BTreeMap<usize, UnstoredSector>,
    /// The last write that was not all zeros. Writes of zeros only preallocate.
    last_write: Range<usize>,
}

struct UnstoredSector {
    /// What the disk holds. Any bytes beyond these are zero.
    on_disk: Vec<u8>,
    /// Whether the kernel still means to write the sector. A failed fsync clears this.
    is_dirty: bool,
}

impl Inode {
    pub fn cached(&self) -> &MemoryFile {
        &self.cached
    }

    pub fn has_data(&self) -> bool {
        !self.last_write.is_empty()
    }

    /// The file as `cp` would copy it, with everything stored.
    pub fn durable_copy(&self) -> Self {
        Self {
            cached: self.cached.clone(),
            unstored: BTreeMap::new(),
            last_write: self.last_write.clone(),
        }
    }

    pub fn write(&mut self, start: usize, bytes: &[u8]) {
        let end = start + bytes.len();
        for number in start / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES) {
            let range = self.sector_range(number);
            let sector = self.unstored.entry(number).or_insert_with(|| UnstoredSector {
                on_disk: self.cached.0[range].to_vec(),
                is_dirty: true,
            });
            sector.is_dirty = true;
        }
        self.cached.write(start, bytes);
        if bytes.iter().any(|byte| *byte != 0) {
            self.last_write = start..end;
        }
    }

    /// Stores the dirty sectors.
    pub fn fsync(&mut self) {
        self.unstored.retain(|_, sector| !sector.is_dirty);
    }

    /// Marks the dirty sectors as clean without storing them.
    pub fn fail_fsync(&mut self) {
        for sector in self.unstored.values_mut() {
            sector.is_dirty = false;
        }
    }

    /// Drops the page cache. The kernel may or may not have written each dirty sector by itself.
    pub fn lose_power(&mut self, machine: &Machine) {
        for (number, mut sector) in std::mem::take(&mut self.unstored) {
            let is_lost = !sector.is_dirty || machine.toss_coin();
            if is_lost {
                let range = self.sector_range(number);
                sector.on_disk.resize(range.len(), 0);
                self.cached.0[range].copy_from_slice(&sector.on_disk);
            }
        }
    }

    /// Flips one bit. At least half of the time it is in the last write, where corruption is
    /// hardest to tell from a torn write.
    pub fn flip_bit(&mut self, machine: &Machine) {
        let start = if machine.toss_coin() { self.last_write.start } else { 0 };
        let bit = machine.random_below(8);
        let offset = start + machine.random_index(self.last_write.end - start);
        self.cached.0[offset] ^= 1 << bit;
    }

    /// The part of a sector that lies within the file.
    fn sector_range(&self, number: usize) -> Range<usize> {
        let len = self.cached.0.len();
        (number * SECTOR_BYTES).min(len)..((number + 1) * SECTOR_BYTES).min(len)
    }
}
