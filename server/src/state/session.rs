//! A session: the connection that has it, and the replies that make its numbered writes
//! exactly-once.
//!
//! # The promise
//!
//! A client that loses its connection cannot tell whether its unanswered writes were applied. If it
//! numbered them, it can resume the session and send them all again. Each is then applied exactly
//! once, in the order of the numbers, and the client gets the reply of that one application. The
//! promise ends with the session, and does not cover writes without a number, which ZooKeeper's own
//! clients send.
//!
//! # The states of a number
//!
//! ```text
//!   1 ... acknowledged | ... last_number | last_number + 1 | ...
//!        forgotten     |    recorded     |      next       | gap
//! ```
//!
//! | a write whose number is | gets |
//! |---|---|
//! | next | applied, and its reply is recorded, even if that is an error |
//! | recorded | the recorded reply, and is not applied again |
//! | forgotten, or beyond a gap | no reply, and is not applied |
//!
//! # Why it is safe
//!
//! - **At most once.** Only the next number is ever applied, and `last_number` rises in the same
//!   command. Both it and the replies are replicated state, so they survive a change of leader, a
//!   move to another member, and a snapshot.
//! - **In order.** A write beyond a gap is refused, so none overtakes a write that was lost.
//! - **No reply is lost.** A reply is forgotten only when the client acknowledges it. To bound
//!   memory, a session whose recorded replies fill its *window* refuses the next write. It never
//!   evicts a reply.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::planted_bug;
use paddock_proto::{ErrorCode, Identity, Password, REPLY_WINDOW_BYTES, Zxid};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::acl::SUPER;
use super::command::Arrival;

/// A connection that has this many identities can add no more.
pub const MAX_IDENTITIES: usize = 64;

/// What a recorded reply counts for on top of its length. `Write::reply_bound` allows for this.
const REPLY_OVERHEAD_BYTES: usize = 32;

/// A queue of replies is not worth shrinking until its capacity is a few times this.
const KEPT_REPLY_SLOTS: usize = 256;

/// Once the replies of all sessions take this much, each window shrinks to [`SMALL_WINDOW_BYTES`].
/// A client that overruns its window is sent its replies and disconnected. Its next connection
/// acknowledges those replies, and so the client still makes progress.
const MAX_ALL_REPLY_BYTES: usize = 1 << 30;
const SMALL_WINDOW_BYTES: usize = 4 << 10;

/// Snapshots store the fields by position, so do not reorder them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    password: Password,
    timeout_ms: u32,
    connection: Zxid,
    server: u64,
    identities: Arc<[Identity]>,
    /// The number of the last numbered write that was applied.
    last_number: u64,
    /// The replies that the client has not acknowledged, oldest first. The last is for
    /// `last_number`.
    replies: VecDeque<ByteBuf>,
    reply_bytes: usize,
}

/// What a write's number means for it.
pub enum Numbering<'a> {
    /// The write is to be applied, and its reply recorded.
    Next,
    /// The write was applied before, with this reply.
    Repeat(&'a [u8]),
    /// The number is forgotten or beyond a gap, or the window is full.
    OutsideWindow,
}

impl Session {
    /// Makes a session that no connection has yet. Call [`Session::attach`] next.
    pub(super) fn new(password: Password) -> Self {
        Self {
            password,
            timeout_ms: 0,
            connection: Zxid(0),
            server: 0,
            identities: Arc::default(),
            last_number: 0,
            replies: VecDeque::new(),
            reply_bytes: 0,
        }
    }

    pub fn password(&self) -> Password {
        self.password
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.into())
    }

    /// The one connection that may write, named by the zxid at which it opened or resumed the
    /// session.
    pub fn connection(&self) -> Zxid {
        self.connection
    }

    /// The number of the server that has the session's connection.
    pub fn server(&self) -> u64 {
        self.server
    }

    /// The identities of the session's connection.
    pub fn identities(&self) -> &[Identity] {
        &self.identities
    }

    pub(super) fn identity_bytes(&self) -> usize {
        self.identities.iter().map(|identity| identity.id.len()).sum()
    }

    /// The identities as they are now, without copying them.
    pub fn shared_identities(&self) -> Arc<[Identity]> {
        self.identities.clone()
    }

    /// Gives the session to a new connection. As in ZooKeeper, the old one's identities are
    /// dropped.
    pub(super) fn attach(&mut self, connection: Zxid, timeout_ms: u32, arrival: &Arrival) {
        self.connection = connection;
        // The timeout never shrinks, because the client may still count on a lease of the old
        // length.
        self.timeout_ms = self.timeout_ms.max(timeout_ms);
        planted_bug!(ResumeShortensTimeout => self.timeout_ms = timeout_ms);
        self.server = arrival.server;
        self.identities = arrival.identities[..].into();
    }

    pub(super) fn add_identity(&mut self, identity: &Identity) -> Result<(), ErrorCode> {
        if self.identities.contains(identity) {
            return Ok(());
        }
        if self.identities.len() == MAX_IDENTITIES {
            return Err(ErrorCode::AuthFailed);
        }
        self.identities = self.identities.iter().chain([identity]).cloned().collect();
        Ok(())
    }

    /// Adds the super user's own identity, and the one that bypasses all ACLs.
    pub(super) fn add_super_user(&mut self, identity: &Identity) -> Result<(), ErrorCode> {
        self.add_identity(&Identity::new(SUPER, ""))?;
        self.add_identity(identity)
    }

    /// The only number with which a numbered write will be applied.
    pub fn next_number(&self) -> u64 {
        self.last_number + 1
    }

    /// How much of the window the recorded replies take.
    pub(super) fn reply_bytes(&self) -> usize {
        self.reply_bytes
    }

    /// Forgets the replies up to `acknowledged`, and takes them off the total of all sessions.
    pub(super) fn forget_replies(&mut self, acknowledged: u64, all_reply_bytes: &mut usize) {
        // The number comes from the client, so it can be higher than any that was applied.
        let unacknowledged = self.last_number.saturating_sub(acknowledged);
        while self.replies.len() as u64 > unacknowledged {
            let reply = self.replies.pop_front().expect("the queue is longer than zero");
            self.reply_bytes -= cost_bytes(&reply);
            *all_reply_bytes -= cost_bytes(&reply);
        }
        // No limit counts spare capacity, so give back what a burst of replies left behind.
        if self.replies.capacity() > 4 * self.replies.len().max(KEPT_REPLY_SLOTS) {
            self.replies.shrink_to(2 * self.replies.len());
        }
    }

    /// Decides what becomes of a write with this number.
    pub(super) fn check_number(&self, number: u64, all_reply_bytes: usize) -> Numbering<'_> {
        let is_memory_short = all_reply_bytes >= MAX_ALL_REPLY_BYTES;
        let window_bytes = if is_memory_short { SMALL_WINDOW_BYTES } else { REPLY_WINDOW_BYTES };
        if number == self.next_number() && self.reply_bytes <= window_bytes {
            return Numbering::Next;
        }
        match self.recorded_reply(number) {
            Some(reply) => Numbering::Repeat(reply),
            None => Numbering::OutsideWindow,
        }
    }

    /// Records the reply to the write with the next number, and adds it to the total of all
    /// sessions.
    pub(super) fn record_reply(&mut self, reply: &[u8], all_reply_bytes: &mut usize) {
        self.last_number += 1;
        self.replies.push_back(ByteBuf::from(reply));
        self.reply_bytes += cost_bytes(reply);
        *all_reply_bytes += cost_bytes(reply);
    }

    fn recorded_reply(&self, number: u64) -> Option<&[u8]> {
        let age = self.last_number.checked_sub(number)?;
        self.replies.iter().rev().nth(age as usize).map(|reply| reply.as_slice())
    }
}

fn cost_bytes(reply: &[u8]) -> usize {
    reply.len() + REPLY_OVERHEAD_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_window_refuses_the_next_write_until_the_client_acknowledges() {
        for (others_bytes, window_bytes) in
            [(0, REPLY_WINDOW_BYTES), (MAX_ALL_REPLY_BYTES, SMALL_WINDOW_BYTES)]
        {
            let mut all_bytes = others_bytes;
            let mut session = Session::new(Password::default());
            session.record_reply(&vec![0; window_bytes], &mut all_bytes);
            assert!(matches!(session.check_number(2, all_bytes), Numbering::OutsideWindow));
            assert!(matches!(session.check_number(1, all_bytes), Numbering::Repeat(_)));

            session.forget_replies(1, &mut all_bytes);
            assert!(matches!(session.check_number(2, all_bytes), Numbering::Next));
            assert_eq!(all_bytes, others_bytes);
        }
    }

    #[test]
    fn acknowledged_replies_give_back_their_part_of_the_window_and_their_memory() {
        const BURST: u64 = 10_000;
        let mut all_bytes = 0;
        let mut session = Session::new(Password::default());
        for _ in 0..BURST {
            session.record_reply(b"ok", &mut all_bytes);
        }
        session.forget_replies(BURST - 3, &mut all_bytes);
        assert_eq!(session.reply_bytes(), 3 * (2 + REPLY_OVERHEAD_BYTES));
        assert!(session.replies.capacity() < KEPT_REPLY_SLOTS);
    }
}
