//! The bytes that wait to go to one client, in the order in which they must arrive.

use std::collections::VecDeque;
use std::io::Cursor;
use std::mem;
use std::sync::Arc;

use bytes::Buf;
use paddock_platform::Moment;
use paddock_proto::reply::ReplyHeader;
use paddock_proto::{ConnectResponse, Encode, ErrorCode, EventKind, Notification, Xid, Zxid, wire};

use super::budget::{Budget, Pool, UNIT_BYTES};
use super::traffic::Tally;
use super::watches::SharedEvents;

/// At this size an outbox is full, and requests that can wait are not answered until it has been
/// sent.
const FULL_BYTES: usize = 1 << 20;

/// Events cannot wait. If they fill an outbox this far, the connection ends.
const OVERFLOW_BYTES: usize = 64 << 20;

/// A buffer that has been sent keeps at most this capacity for the next bytes.
const MAX_KEPT_BYTES: usize = FULL_BYTES / 4;

/// One release stops taking what is deferred at this size. It can pass that by one event, or by
/// bytes that are encoded already, which it never splits.
const RELEASE_BYTES: usize = FULL_BYTES / 4;

const EVENT_WORK_PER_BYTE: usize = 2;

/// The zxid of an event that was missed while the client was away, and of a fatal error.
pub const NO_ZXID: Zxid = Zxid(u64::MAX);

#[derive(Default)]
pub struct Outbox {
    /// What goes ahead of `bytes`, oldest first.
    deferred: VecDeque<Deferred>,
    /// The sum of [`Deferred::len`].
    deferred_bytes: usize,
    /// The sum of [`Deferred::memory`].
    deferred_memory: usize,
    /// The sum of [`Deferred::burst_memory`].
    burst_memory: usize,
    bytes: Vec<u8>,
    tally: Tally,
    /// Whether there is anything here but events.
    holds_reply: bool,
}

/// Events that are encoded only when they are released, so that the apply loop need not do that.
struct Deferred {
    /// The bytes that were queued before the events.
    before: Vec<u8>,
    /// A long reply has none. It is deferred so that nothing is appended to it, which could copy
    /// it.
    events: Option<SharedEvents>,
}

/// A reply whose body is still being appended, together with the bytes before it.
pub struct OpenReply {
    pub bytes: Vec<u8>,
    /// Where the reply's frame begins.
    start: usize,
    /// Where its body begins.
    body_start: usize,
    /// How many deferred pieces are ahead of it.
    position: usize,
}

impl Deferred {
    fn len(&self) -> usize {
        self.before.len() + self.events.as_ref().map_or(0, SharedEvents::bytes)
    }

    fn memory(&self) -> usize {
        let events_memory = self.events.as_ref().map_or(0, SharedEvents::own_memory);
        size_of::<Self>() + self.before.capacity() + events_memory
    }

    fn burst_memory(&self) -> usize {
        self.events.as_ref().map_or(0, SharedEvents::burst_memory)
    }
}

impl OpenReply {
    /// Makes the reply an error, whose code comes just before the body.
    pub fn fail(&mut self, code: ErrorCode) {
        self.bytes.truncate(self.body_start - size_of::<i32>());
        code.encode(&mut self.bytes);
        self.bytes.shrink_to_fit();
    }
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.deferred.is_empty()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() + self.deferred_bytes
    }

    /// The memory that the outbox keeps in use, apart from bursts.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity() + self.deferred_memory
    }

    /// The memory of the bursts that the outbox keeps in use, alone or with others.
    pub fn burst_memory(&self) -> usize {
        self.burst_memory
    }

    /// The memory of the bursts that no other outbox keeps in use.
    pub fn unshared_burst_memory(&self) -> usize {
        let all = self.deferred.iter().filter_map(|piece| piece.events.as_ref());
        all.filter(|events| events.is_last_of_burst()).map(SharedEvents::burst_memory).sum()
    }

    pub fn holds_reply(&self) -> bool {
        self.holds_reply
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len() >= FULL_BYTES
    }

    pub fn overflows(&self) -> bool {
        self.len() >= OVERFLOW_BYTES
    }

    /// The work of encoding the events that the next release takes.
    pub fn work_to_release(&self) -> usize {
        let Some(Deferred { events: Some(_), before }) = self.deferred.front() else { return 0 };
        EVENT_WORK_PER_BYTE * self.deferred_bytes.min(RELEASE_BYTES).max(before.len())
    }

    /// The size of the buffer that [`Outbox::reserve`] would make, or zero if it needs none.
    #[inline]
    pub fn capacity_needed(&self, more_bytes: usize) -> usize {
        let needed = self.bytes.len() + more_bytes;
        let capacity = self.bytes.capacity();
        if needed <= capacity { 0 } else { needed.max(2 * capacity) }
    }

    #[inline]
    pub fn reserve(&mut self, more_bytes: usize) {
        self.bytes.reserve(more_bytes);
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

    /// Begins a reply that is no error, and whose body of about `body_bytes` is made elsewhere.
    /// Nothing may be released until [`Outbox::put_ahead`] has put it in its place.
    pub fn open_reply(
        &mut self,
        xid: Xid,
        zxid: Zxid,
        arrived: Moment,
        body_bytes: usize,
    ) -> OpenReply {
        let start = self.bytes.len();
        self.put_result(xid, zxid, arrived, Ok(()));
        let mut bytes = mem::take(&mut self.bytes);
        bytes.reserve_exact(body_bytes);
        OpenReply { start, body_start: bytes.len(), bytes, position: self.deferred.len() }
    }

    /// Queues a completed reply, ahead of all that has been queued since it was opened.
    pub fn put_ahead(&mut self, OpenReply { mut bytes, start, position, .. }: OpenReply) {
        let (length, frame) = bytes[start..].split_first_chunk_mut().expect("a frame has begun");
        *length = (frame.len() as u32).to_be_bytes();
        self.defer(position, Deferred { before: bytes, events: None });
    }

    fn defer(&mut self, position: usize, piece: Deferred) {
        self.deferred_bytes += piece.len();
        self.deferred_memory += piece.memory();
        self.burst_memory += piece.burst_memory();
        self.deferred.insert(position, piece);
    }

    fn take_oldest_deferred(&mut self) -> Option<Deferred> {
        let piece = self.deferred.pop_front()?;
        self.deferred_bytes -= piece.len();
        self.deferred_memory -= piece.memory();
        self.burst_memory -= piece.burst_memory();
        Some(piece)
    }

    pub fn put_event(&mut self, kind: EventKind, path: &str, zxid: Zxid) {
        self.tally.count_event();
        encode_event(kind, path, zxid, &mut self.bytes);
    }

    pub fn put_events(&mut self, events: SharedEvents, budget: &Arc<Budget>) {
        if !events.are_worth_deferring() {
            return events.for_each(|event| self.put_event(event.kind, &event.path, event.zxid));
        }
        events.charge_to(budget);
        let mut before = mem::take(&mut self.bytes);
        before.shrink_to_fit();
        self.defer(self.deferred.len(), Deferred { before, events: Some(events) });
    }

    /// Encodes the oldest deferred events onto `output`, until that has grown by about `max_bytes`.
    fn release_deferred(&mut self, output: &mut Vec<u8>, max_bytes: usize) {
        let mut released_bytes = 0;
        while released_bytes < max_bytes
            && let Some(Deferred { before, events }) = self.take_oldest_deferred()
        {
            released_bytes += before.len();
            match events {
                None if output.is_empty() => *output = before,
                None => output.extend(before),
                Some(mut events) => {
                    let bytes_left = max_bytes.saturating_sub(released_bytes);
                    output.reserve(before.len() + events.bytes().min(bytes_left));
                    output.extend(before);
                    released_bytes += events.take(bytes_left, |event| {
                        self.tally.count_event();
                        encode_event(event.kind, &event.path, event.zxid, output);
                    });
                    if !events.is_empty() {
                        self.defer(0, Deferred { before: Vec::new(), events: Some(events) });
                    }
                }
            }
        }
    }

    /// Moves everything to the end of `output`, and says what that was. If many events are deferred
    /// it moves only the first, unless these are the connection's last bytes.
    pub fn release(&mut self, output: &mut Cursor<Vec<u8>>, is_last: bool) -> Tally {
        self.release_deferred(output.get_mut(), if is_last { usize::MAX } else { RELEASE_BYTES });
        // Appending to a long reply could copy it.
        let must_wait = !is_last && !self.bytes.is_empty() && output.get_ref().len() >= FULL_BYTES;
        if must_wait || !self.deferred.is_empty() {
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
        mem::take(&mut self.tally)
    }
}

fn encode_event(kind: EventKind, path: &str, zxid: Zxid, out: &mut Vec<u8>) {
    let header = ReplyHeader { xid: Xid::NOTIFICATION, zxid, code: 0 };
    let event = Notification { kind, state: Notification::CONNECTED, path: path.into() };
    wire::put_frame(out, |out| (header, event).encode(out));
}

/// Empties an `output` that has been sent. It keeps its memory only if that is modest, was well
/// used and can be spared, so that one burst does not make an idle connection large for good.
pub fn recycle(output: &mut Cursor<Vec<u8>>, pool: &Pool) {
    output.set_position(0);
    let buffer = output.get_mut();
    let was_mostly_unused = buffer.capacity() > 16 * buffer.len().max(512);
    let is_needed_elsewhere = buffer.capacity() >= UNIT_BYTES && !pool.can_spare(0);
    buffer.clear();
    buffer.shrink_to(if was_mostly_unused || is_needed_elsewhere { 0 } else { MAX_KEPT_BYTES });
}
