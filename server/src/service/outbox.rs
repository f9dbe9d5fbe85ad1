//! The bytes that wait to go to one client, in the order in which they must arrive.

use std::collections::VecDeque;
use std::io::Cursor;
use std::mem;

use bytes::Buf;
use paddock_platform::Moment;
use paddock_proto::reply::ReplyHeader;
use paddock_proto::{ConnectResponse, Encode, ErrorCode, EventKind, Notification, Xid, Zxid, wire};

use super::traffic::Tally;
use super::watches::SharedEvents;
use crate::throttle::SLICE;

/// At this size an outbox is full, and requests that can wait are not answered until it has been
/// sent.
const FULL_BYTES: usize = 1 << 20;

/// Events cannot wait, and nor can reads ahead of a write. If they fill an outbox this far, the
/// connection ends.
const OVERFLOW_BYTES: usize = 64 << 20;

/// A buffer that has been sent keeps at most this capacity for the next bytes.
const MAX_KEPT_BYTES: usize = FULL_BYTES / 4;

/// Encoding no more deferred events than this takes about as long as the write to the socket.
const FEW_DEFERRED_BYTES: usize = 16 << 10;

/// The zxid of an event that was missed while the client was away, and of a fatal error.
pub const NO_ZXID: Zxid = Zxid(u64::MAX);

#[derive(Default)]
pub struct Outbox {
    /// What goes ahead of `bytes`, oldest first.
    deferred: VecDeque<Deferred>,
    /// The sum of [`Deferred::len`].
    deferred_bytes: usize,
    bytes: Vec<u8>,
    /// Work that these replies took and their length does not show. It counts as so many more
    /// bytes.
    hidden_work: usize,
    tally: Tally,
    /// Whether there is anything here but events.
    holds_reply: bool,
}

/// Events that are encoded only when they are released, so that the apply loop need not do that.
struct Deferred {
    /// The bytes that were queued before the events.
    before: Vec<u8>,
    events: SharedEvents,
    len: usize,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.deferred.is_empty()
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity() + self.deferred_bytes
    }

    pub fn holds_reply(&self) -> bool {
        self.holds_reply
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() + self.deferred_bytes + self.hidden_work >= FULL_BYTES
    }

    pub fn overflows(&self) -> bool {
        self.bytes.len() + self.deferred_bytes + self.hidden_work >= OVERFLOW_BYTES
    }

    /// The work that the throttle must admit before the next release, unless that is slight.
    pub fn work_to_release(&self) -> Option<usize> {
        let first_bytes = self.deferred.front().map_or(0, |first| first.len);
        (self.is_full() || self.deferred_bytes > FEW_DEFERRED_BYTES).then(|| SLICE.max(first_bytes))
    }

    /// Counts work towards the limits, so that costly requests with short replies meet backpressure
    /// too.
    pub fn charge(&mut self, hidden_work: usize) {
        self.hidden_work += hidden_work;
    }

    pub fn put_handshake(&mut self, response: &ConnectResponse) {
        self.holds_reply = true;
        wire::put_frame(&mut self.bytes, |out| response.encode(out));
    }

    /// Queues the reply to a request that `arrived` then. `put_answer` appends its error code and
    /// body.
    pub fn put_reply(
        &mut self,
        xid: Xid,
        zxid: Zxid,
        arrived: Moment,
        put_answer: impl FnOnce(&mut Vec<u8>),
    ) {
        self.holds_reply = true;
        self.tally.count_reply(xid, zxid, arrived);
        wire::put_frame(&mut self.bytes, |out| {
            (xid, zxid).encode(out);
            put_answer(out);
        });
    }

    /// Queues a reply whose body or error is at hand.
    pub fn put_result(
        &mut self,
        xid: Xid,
        zxid: Zxid,
        arrived: Moment,
        result: Result<impl Encode, ErrorCode>,
    ) {
        self.put_reply(xid, zxid, arrived, |out| ErrorCode::answer(result, out));
    }

    pub fn put_event(&mut self, kind: EventKind, path: &str, zxid: Zxid) {
        self.tally.count_event();
        encode_event(kind, path, zxid, &mut self.bytes);
    }

    pub fn put_events(&mut self, events: SharedEvents) {
        if !events.are_worth_deferring() {
            return events.for_each(|event| self.put_event(event.kind, &event.path, event.zxid));
        }
        let mut before = mem::take(&mut self.bytes);
        before.shrink_to_fit();
        let len = before.len() + events.bytes();
        self.deferred_bytes += len;
        self.deferred.push_back(Deferred { before, events, len });
    }

    /// Encodes the oldest deferred events onto `output`, until that has grown by about `max_bytes`.
    fn release_deferred(&mut self, output: &mut Vec<u8>, max_bytes: usize) {
        let mut released_bytes = 0;
        while released_bytes < max_bytes
            && let Some(Deferred { before, events, len }) = self.deferred.pop_front()
        {
            output.reserve(len);
            output.extend(before);
            events.for_each(|event| {
                self.tally.count_event();
                encode_event(event.kind, &event.path, event.zxid, output);
            });
            released_bytes += len;
        }
        self.deferred_bytes -= released_bytes;
    }

    /// Moves everything to the end of `output`, and says what that was. If many events are deferred
    /// it moves only the first, unless these are the connection's last bytes.
    pub fn release(&mut self, output: &mut Cursor<Vec<u8>>, is_last: bool) -> Tally {
        self.release_deferred(output.get_mut(), if is_last { usize::MAX } else { FULL_BYTES / 4 });
        if !self.deferred.is_empty() {
            return Tally::default();
        }
        if output.has_remaining() {
            output.get_mut().extend(mem::take(&mut self.bytes));
        } else {
            // The two buffers change places, so nothing is copied or allocated.
            mem::swap(&mut self.bytes, output.get_mut());
            output.set_position(0);
            self.bytes.clear();
        }
        self.holds_reply = false;
        self.hidden_work = 0;
        mem::take(&mut self.tally)
    }
}

fn encode_event(kind: EventKind, path: &str, zxid: Zxid, out: &mut Vec<u8>) {
    let header = ReplyHeader { xid: Xid::NOTIFICATION, zxid, code: 0 };
    let event = Notification { kind, state: Notification::CONNECTED, path: path.into() };
    wire::put_frame(out, |out| (header, event).encode(out));
}

/// Empties an `output` that has been sent. It keeps its memory only if that is modest and was well
/// used, so that one burst does not make an idle connection large for good.
pub fn recycle(output: &mut Cursor<Vec<u8>>) {
    output.set_position(0);
    let buffer = output.get_mut();
    let was_mostly_unused = buffer.capacity() > 16 * buffer.len().max(512);
    buffer.clear();
    buffer.shrink_to(if was_mostly_unused { 0 } else { MAX_KEPT_BYTES });
}
