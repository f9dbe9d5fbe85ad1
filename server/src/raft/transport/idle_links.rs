//! The links to other members that nothing is using at the moment.

use std::collections::{BTreeMap, VecDeque};

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::link::Link;
use crate::storage::MemberId;

/// A new leader takes this many links to a member at once: for its heartbeats, to find where the
/// logs match, to replicate, and for a vote that is still unanswered. A probe has another.
pub const SPARE_LINKS: usize = 4;

/// More idle links to one member than this are closed. It leaves room for those that were in use
/// when the spares were opened.
const MAX_IDLE_LINKS: usize = SPARE_LINKS + 3;

/// Each member's links are in the order in which they were last used.
#[derive(Default)]
pub struct IdleLinks(Mutex<BTreeMap<MemberId, VecDeque<Link>>>);

impl IdleLinks {
    /// The link that has worked most recently, which is the likeliest to work again.
    pub fn take_newest(&self, member: MemberId) -> Option<Link> {
        self.take(member, VecDeque::pop_back)
    }

    /// The link that has been idle longest, for a probe to test.
    pub fn take_oldest(&self, member: MemberId) -> Option<Link> {
        self.take(member, VecDeque::pop_front)
    }

    /// Skips the links that the other end is known to have closed.
    fn take(&self, member: MemberId, pop: fn(&mut VecDeque<Link>) -> Option<Link>) -> Option<Link> {
        loop {
            let mut link = pop(self.0.lock().get_mut(&member)?)?;
            if link.receiver.until_broken().now_or_never().is_none() {
                return Some(link);
            }
        }
    }

    pub fn keep(&self, member: MemberId, link: Link) {
        let mut all = self.0.lock();
        let links = all.entry(member).or_default();
        if links.len() < MAX_IDLE_LINKS {
            links.push_back(link);
        }
    }

    pub fn count(&self, member: MemberId) -> usize {
        self.0.lock().get(&member).map_or(0, VecDeque::len)
    }

    pub fn close_all(&self, member: MemberId) {
        self.0.lock().remove(&member);
    }
}
