//! One session: who owns it, and the replies that make its numbered writes exactly-once.

use std::collections::VecDeque;
use std::time::Duration;

use paddock_proto::request::Numbered;
use paddock_proto::{ErrorCode, Identity, Password, REPLY_WINDOW_BYTES, Zxid};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Arrival;
use super::acl::SUPER;

/// More credentials than this on one connection are refused.
const MAX_IDENTITIES: usize = 64;

/// What a recorded reply costs on top of its bytes. It is within `Write::reply_bound`.
const REPLY_OVERHEAD_BYTES: usize = 32;

/// A queue of replies with a few times this much room is not worth shrinking.
const KEPT_REPLY_SLOTS: usize = 256;

/// Once all sessions together keep this much, each has only the least window. A client that overruns
/// that is sent its replies and disconnected. Its next connection acknowledges them, and so has room.
const MAX_REPLY_BYTES_OF_ALL: usize = 1 << 30;
const LEAST_WINDOW_BYTES: usize = 4 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    password: Password,
    timeout_ms: u32,
    connection: Zxid,
    server: u64,
    identities: Vec<Identity>,
    /// The number of the last numbered write.
    last_number: u64,
    /// The replies up to `last_number` that the client has not acknowledged. None is ever evicted.
    replies: VecDeque<ByteBuf>,
    reply_bytes: usize,
}

pub enum Numbering<'a> {
    Next,
    Repeat(&'a [u8]),
    /// A gap, a reply that the client had acknowledged, or an overrun window.
    Invalid,
}

impl Session {
    pub(super) fn new(password: Password) -> Self {
        Self {
            password,
            timeout_ms: 0,
            connection: Zxid(0),
            server: 0,
            identities: Vec::new(),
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

    pub(super) fn reply_bytes(&self) -> usize {
        self.reply_bytes
    }

    /// The connection that may write.
    pub fn connection(&self) -> Zxid {
        self.connection
    }

    /// The number of the server that has that connection.
    pub fn server(&self) -> u64 {
        self.server
    }

    pub fn next_number(&self) -> u64 {
        self.last_number + 1
    }

    /// That connection's identities.
    pub fn identities(&self) -> &[Identity] {
        &self.identities
    }

    pub(super) fn attach(&mut self, connection: Zxid, timeout_ms: u32, arrival: &Arrival) {
        self.connection = connection;
        // The client may still be counting on a lease of the old length.
        self.timeout_ms = self.timeout_ms.max(timeout_ms);
        (self.server, self.identities) = (arrival.server, arrival.identities.clone());
    }

    pub(super) fn authenticate(
        &mut self,
        identity: &Identity,
        is_super: bool,
    ) -> Result<(), ErrorCode> {
        for identity in
            is_super.then(|| Identity::new(SUPER, "")).into_iter().chain([identity.clone()])
        {
            if !self.identities.contains(&identity) {
                if self.identities.len() == MAX_IDENTITIES {
                    return Err(ErrorCode::AuthFailed);
                }
                self.identities.push(identity);
            }
        }
        Ok(())
    }

    /// Forgets the acknowledged replies, and says whether the write is new.
    /// `kept_by_all` is the sum of every session's [`Session::reply_bytes`].
    pub(super) fn admit(&mut self, write: Numbered, kept_by_all: &mut usize) -> Numbering<'_> {
        let unacknowledged = self.last_number.saturating_sub(write.acknowledged);
        while self.replies.len() as u64 > unacknowledged
            && let Some(reply) = self.replies.pop_front()
        {
            self.reply_bytes -= reply.len() + REPLY_OVERHEAD_BYTES;
            *kept_by_all -= reply.len() + REPLY_OVERHEAD_BYTES;
        }
        // Nothing counts the room that a burst of replies left behind.
        if self.replies.capacity() > 4 * self.replies.len().max(KEPT_REPLY_SLOTS) {
            self.replies.shrink_to(2 * self.replies.len());
        }
        let window = if *kept_by_all < MAX_REPLY_BYTES_OF_ALL {
            REPLY_WINDOW_BYTES
        } else {
            LEAST_WINDOW_BYTES
        };
        if write.number == self.next_number() && self.reply_bytes <= window {
            return Numbering::Next;
        }
        let age = self.last_number.checked_sub(write.number);
        let reply = age.and_then(|age| self.replies.iter().rev().nth(age as usize));
        reply.map_or(Numbering::Invalid, |reply| Numbering::Repeat(reply))
    }

    /// Records the reply to the write that [`Session::admit`] called next.
    pub(super) fn record(&mut self, reply: &[u8], kept_by_all: &mut usize) {
        self.last_number += 1;
        *kept_by_all += reply.len() + REPLY_OVERHEAD_BYTES;
        self.reply_bytes += reply.len() + REPLY_OVERHEAD_BYTES;
        self.replies.push_back(ByteBuf::from(reply));
    }
}
