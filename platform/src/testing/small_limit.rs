//! Limits that have no setting, and that a short simulation would never reach at their real size.

use super::observer;

/// Replaces the value of a variable when a simulation has a [`SmallLimit`] for it.
///
/// A reader can skip these lines. Without debug assertions the compiler removes them.
///
/// ```
/// # use paddock_platform::small_limit;
/// let capacity: u32 = 128 << 10;
/// small_limit!(SegmentBytes => let capacity);
/// # assert_eq!(capacity, 128 << 10);
/// ```
#[macro_export]
macro_rules! small_limit {
    ($limit:ident => let $name:ident) => {
        let $name = $crate::SmallLimit::$limit.value().map_or($name, |small| small as _);
    };
}

/// A size on which only speed depends. All but the first may change while a member runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "server", derive(strum::Display, strum::VariantArray))]
#[cfg_attr(feature = "server", strum(serialize_all = "kebab-case"))]
pub enum SmallLimit {
    /// The capacity of every segment of the WAL.
    SegmentBytes,
    /// How far the log may outgrow its intervals before a purge is overdue or entries wait.
    LogHeadroomBytes,
    /// How much of the log is kept in memory.
    LogCacheBytes,
    /// How much of the log is read for one message to a follower.
    LogReadBytes,
    /// How many contenders must be waiting for a lock's release to linger.
    LongQueue,
}

impl SmallLimit {
    /// The value that this thread's simulation gives the limit, if it gives one.
    #[inline(always)]
    pub fn value(self) -> Option<u32> {
        if cfg!(debug_assertions) { observer::ask(|observer| observer.limit(self)) } else { None }
    }
}
