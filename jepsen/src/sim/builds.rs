//! Which members run an old build, and whether the cluster version may have risen.
//!
//! An old build is this one with `max_cluster_version(1)`. The version may rise once there has been
//! a moment at which every member could follow, as far as a leader can know. A member that may have
//! been removed does not count. A member that was downgraded counts as old only when all the others
//! have heard from it since.

use std::cell::{Cell, OnceCell, RefCell};

use super::machine::Machine;

/// One seed in this many begins with some old builds.
const SEEDS_PER_UPGRADE: u64 = 4;

pub const OLD_VERSION: u32 = 1;

/// This advice is part of every error with which an old build stops.
pub const ADVICE_TO_UPGRADE: &str = "upgrade it";

pub struct Builds {
    /// The build with which each member runs, or will next be started.
    is_old: RefCell<Vec<bool>>,
    /// Whether each member must keep any leader from raising the version.
    holds_back: RefCell<Vec<bool>>,
    may_have_risen: Cell<bool>,
    /// The first rule of [`super::versions`] that was seen to be broken.
    pub violation: OnceCell<String>,
}

impl Builds {
    pub fn new(seed: u64, size: usize, dice: &Machine) -> Self {
        let is_mixed = seed.is_multiple_of(SEEDS_PER_UPGRADE);
        // The old members are a set of bits, which is not empty.
        let old = if is_mixed { 1 + dice.random_below((1 << size) - 1) } else { 0 };
        let is_old: Vec<_> = (0..size).map(|member| old & (1 << member) != 0).collect();
        Self {
            holds_back: RefCell::new(is_old.clone()),
            is_old: RefCell::new(is_old),
            may_have_risen: Cell::new(!is_mixed),
            violation: OnceCell::new(),
        }
    }

    pub fn is_old(&self, member: usize) -> bool {
        self.is_old.borrow()[member]
    }

    pub fn may_have_risen(&self) -> bool {
        self.may_have_risen.get()
    }

    pub fn set_old(&self, member: usize, is_old: bool) {
        self.is_old.borrow_mut()[member] = is_old;
    }

    /// Notes that the version may rise without this member.
    pub fn disregard(&self, member: usize) {
        let mut holds_back = self.holds_back.borrow_mut();
        holds_back[member] = false;
        self.may_have_risen.update(|may| may || !holds_back.contains(&true));
    }

    /// Notes that all the others have heard from a downgraded member.
    pub fn note_heard(&self, member: usize) {
        assert!(self.is_old(member));
        self.holds_back.borrow_mut()[member] = true;
    }
}
