//! The bytes that wait to go to one client, in the order in which they must arrive.

use std::io::Cursor;
use std::mem;

use bytes::Buf;
use paddock_platform::Moment;
use paddock_proto::reply::ReplyHeader;
use paddock_proto::{Encode, EventKind, Notification, Xid, Zxid, wire};

use super::traffic::Tally;

/// Reads are not answered while this much waits, so a slow reader holds up only itself.
const PAUSE_AT_BYTES: usize = 1 << 20;

/// Events, and reads that a write pushes ahead, cannot wait. Past this the connection ends.
const OVERFLOW_BYTES: usize = 64 << 20;

/// The zxid of an event that was missed while the client was away, and of a fatal refusal.
pub const NO_ZXID: Zxid = Zxid(u64::MAX);

#[derive(Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    /// Work for these replies that their length does not show. It counts as so many more bytes.
    unseen_work: usize,
    tally: Tally,
    /// A stock client takes any reply as proof that its session lives.
    holds_reply: bool,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn holds_reply(&self) -> bool {
        self.holds_reply
    }

    pub fn wants_pause(&self) -> bool {
        self.bytes.len() + self.unseen_work >= PAUSE_AT_BYTES
    }

    pub fn overflows(&self) -> bool {
        self.bytes.len() + self.unseen_work >= OVERFLOW_BYTES
    }

    pub fn charge(&mut self, unseen_work: usize) {
        self.unseen_work += unseen_work;
    }

    pub fn put_handshake(&mut self, response: &impl Encode) {
        self.holds_reply = true;
        wire::put_frame(&mut self.bytes, |out| response.encode(out));
    }

    /// Queues a reply. `answer` appends its error code and body.
    pub fn put_reply(
        &mut self,
        xid: Xid,
        zxid: Zxid,
        asked: Moment,
        answer: impl FnOnce(&mut Vec<u8>),
    ) {
        self.holds_reply = true;
        self.tally.count_reply(xid, zxid, asked);
        wire::put_frame(&mut self.bytes, |out| {
            (xid, zxid).encode(out);
            answer(out);
        });
    }

    pub fn put_event(&mut self, kind: EventKind, path: &str, zxid: Zxid) {
        self.tally.count_event();
        let header = ReplyHeader { xid: Xid::NOTIFICATION, zxid, code: 0 };
        let event = Notification { kind, state: Notification::CONNECTED, path: path.into() };
        wire::put_frame(&mut self.bytes, |out| (header, event).encode(out));
    }

    /// Moves everything that waits to the end of `output`.
    pub fn release(&mut self, output: &mut Cursor<Vec<u8>>) -> Tally {
        if output.has_remaining() {
            output.get_mut().extend(mem::take(&mut self.bytes));
        } else {
            self.bytes = mem::replace(output, Cursor::new(mem::take(&mut self.bytes))).into_inner();
            self.bytes.clear();
        }
        (self.holds_reply, self.unseen_work) = (false, 0);
        mem::take(&mut self.tally)
    }
}

/// Empties a buffer that has been sent. It keeps its room only while that is modest and being used.
pub fn empty(buffer: &mut Vec<u8>) {
    let was_roomy = buffer.capacity() > 16 * buffer.len().max(512);
    buffer.clear();
    buffer.shrink_to(if was_roomy { 0 } else { PAUSE_AT_BYTES / 4 });
}
