//! The client's half of the session lease.
//!
//! **While the lease is valid, the cluster has not expired the session.** So the session's
//! ephemeral znodes are still there, and its locks have not passed to anyone else, unless someone
//! has deleted them or ended the session by force. The client works this out from its own clock
//! alone, because a client that is cut off cannot be told anything.
//!
//! # When the lease starts, and how long it lasts
//!
//! A Paddock server answers a ping, or a handshake that resumes a session, only after the leader
//! has confirmed the session in a ReadIndex round that began after the request arrived. No leader
//! expires a confirmed session within a whole session timeout T from the start of that round. That
//! is the leader's half of the lease, and `server/src/cluster/read_index.rs` has its argument. A
//! new session needs no confirmation, because no leader can have started its timeout before the
//! handshake was sent.
//!
//! The client does not know when the round began, only that it was after the request was sent. So
//! the lease counts from when the request was **sent**, never from when the answer came. A slow
//! answer makes the lease shorter, and cannot make it wrong. No other reply extends the lease,
//! because a member can answer a read without the leader.
//!
//! ```text
//!          ping sent       answered                 lease lapses
//! client   |---------------|------------------------|<--- margin --->|
//!          0                                        0.8 T            T
//!
//! leader        |---------------------------- T --------------------------|
//!               round begins                                earliest expiry
//! ```
//!
//! # The margin
//!
//! The lease lapses a fifth of T early. The margin covers a client clock that runs up to a fifth
//! slower than the leader's, and whatever the clocks leave of it is the holder's time to stop. Only
//! the clocks' rates matter, not their readings. The client's clock keeps counting while the
//! machine is suspended.
//!
//! # Why a holder hears of its loss before the next grant
//!
//! Apart from force and the holder's own release, a lock passes on in three ways. Either the
//! cluster expires the session, which is after T, and the lease lapsed at 0.8 T. Or the session
//! survives and this client deletes the znode, which [`claims`](super::claims) does only after it
//! has told the holder. Or the client is closed, which tells the holder first but leaves it no
//! margin.
//!
//! The holder need not wait for the session's task to notice, because every check of a lock reads
//! the clock first. The session's task also reads the clock before it looks at any reply. So a
//! lease that ran out during a pause lapses before a late answer could extend it.
//!
//! None of this stops a holder that is paused between checking its lock and acting on it. Only
//! fencing does.

use std::time::Duration;

use paddock_platform::Moment;

/// The margin is the session timeout divided by this.
const MARGIN_DIVISOR: u32 = 5;

/// The time until which the session is certain to last. A new lease is not valid until it is
/// extended.
#[derive(Default)]
#[cfg_attr(test, derive(Clone, Hash))]
pub struct Lease {
    /// When the lease lapses, or `None` while it is not valid.
    valid_until: Option<Moment>,
    /// The session timeout of the latest handshake.
    timeout: Duration,
}

impl Lease {
    /// Whether the lease was valid at the last [`Lease::lapse_if_due`].
    pub fn is_valid(&self) -> bool {
        self.valid_until.is_some()
    }

    pub fn valid_until(&self) -> Option<Moment> {
        self.valid_until
    }

    /// How much sooner the lease lapses than the session can expire.
    pub fn margin(&self) -> Duration {
        self.timeout / MARGIN_DIVISOR
    }

    /// Notes that the cluster has answered a ping or a handshake that was sent at `sent_at`. The
    /// caller must have passed `now` to [`Lease::lapse_if_due`] first.
    ///
    /// The lease never gets shorter here, since the server never shortens a session's timeout.
    pub fn extend(&mut self, sent_at: Moment, timeout: Duration, now: Moment) {
        debug_assert!(self.valid_until.is_none_or(|until| until > now), "a lapse was overlooked");
        self.timeout = timeout;
        let until = sent_at + (timeout - self.margin());
        if until > now {
            self.valid_until = self.valid_until.max(Some(until));
        }
    }

    /// Ends the lease if its time is up. Returns whether it lapsed in this call.
    pub fn lapse_if_due(&mut self, now: Moment) -> bool {
        self.valid_until.take_if(|until| *until <= now).is_some()
    }

    /// Ends the lease early. Returns whether it was valid.
    pub fn end(&mut self) -> bool {
        self.valid_until.take().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);

    fn at(millis: u64) -> Moment {
        Moment::default() + Duration::from_millis(millis)
    }

    #[test]
    fn the_lease_lasts_four_fifths_of_the_timeout_from_when_the_ping_was_sent() {
        let mut lease = Lease::default();
        lease.extend(at(1_000), TIMEOUT, at(4_000));

        assert!(!lease.lapse_if_due(at(8_999)));
        assert!(lease.is_valid());
        assert!(lease.lapse_if_due(at(9_000)));
        assert!(!lease.is_valid());
        assert!(!lease.lapse_if_due(at(9_001)), "a lapse is reported once");
    }

    #[test]
    fn an_answer_that_took_the_whole_lease_to_arrive_starts_none() {
        let mut lease = Lease::default();
        lease.extend(at(0), TIMEOUT, at(8_000));
        assert!(!lease.is_valid());
    }

    #[test]
    fn a_shorter_timeout_does_not_shorten_the_lease() {
        let mut lease = Lease::default();
        lease.extend(at(0), TIMEOUT, at(0));
        lease.extend(at(1_000), TIMEOUT / 2, at(1_000));
        assert_eq!(lease.valid_until(), Some(at(8_000)));
    }
}
