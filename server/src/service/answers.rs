//! Turns the requests that the [`pipeline`](super::pipeline) lets go into replies in the outbox.
//!
//! The pipeline decides when a request is answered, and this module decides with what. The caller
//! holds the state's lock and the connection's, so each reply shows the state as of its own zxid.

use std::borrow::Cow;

use paddock_proto::reply::Standing;
use paddock_proto::{Decode, Encode, ErrorCode, Xid, Zxid};
use parking_lot::Mutex;

use super::connection::{ConnectionState, LocalKind, Pending, WriteKind};
use super::ending::Limit;
use super::outbox::NO_ZXID;
use super::reads::Reader;
use super::watches::{TooManyWatches, Watches};
use crate::state::{Caller, Outcome, State, Verdict};

/// A client sends its credentials before it restores its watches, and restores them from the
/// highest zxid that it has seen. A real zxid in a credential's reply would make it miss events.
const CREDENTIAL_ZXID: Zxid = Zxid(0);

pub struct Answerer<'a> {
    pub caller: Caller,
    pub connection: &'a mut ConnectionState,
    pub state: &'a State,
    pub watches: &'a Mutex<Watches>,
}

impl Answerer<'_> {
    /// Answers the pings that the lease allows.
    pub fn answer_confirmed_pings(&mut self) {
        let ConnectionState { lease, outbox, .. } = self.connection;
        while !outbox.is_full()
            && let Some(arrived) = lease.pop_confirmed_ping()
        {
            outbox.put_result(Xid::PING, self.state.zxid(), arrived, Ok(()));
        }
    }

    /// Answers the local requests at the pipeline's head that wait for nothing. It stops at a full
    /// outbox, so that a client that reads slowly holds up only itself.
    pub fn answer_ready_requests(&mut self) {
        self.answer_local_requests(|connection| {
            if connection.outbox.is_full() {
                return None;
            }
            connection.pipeline.pop_ready(connection.lease.confirmed_round())
        });
    }

    /// Answers all that is ahead of the write that is about to be applied. It cannot stop at a full
    /// outbox, because the state that those requests must see is about to go.
    pub fn before_write(&mut self) {
        self.answer_local_requests(|connection| connection.pipeline.pop_ahead_of_write());
    }

    /// Answers the write that has just been applied, and then what waited behind it.
    pub fn after_write(&mut self, outcome: &Outcome) {
        match outcome.verdict {
            Verdict::Answered => {
                self.answer_write(outcome.answer_bytes());
                self.answer_ready_requests();
            }
            // The write closed the session.
            Verdict::Ended(_) => {
                self.answer_write(outcome.answer_bytes());
                self.connection.finish();
            }
            // The earlier replies must still go out. A client frees its window by acknowledging
            // them, so without them every later connection would end in the same way.
            Verdict::OutsideWindow => self.connection.finish_for(Limit::ReplyWindow),
            // The write was void, as it is when the session has ended or moved. ZooKeeper has no
            // error code for that. It closes the connection, and its clients rely on that.
            _ => self.connection.close(),
        }
    }

    fn answer_write(&mut self, answer: &[u8]) {
        let Some(write) = self.connection.pipeline.pop_applied_write() else { return };
        let zxid = match write.kind {
            WriteKind::Write(_) => self.state.zxid(),
            WriteKind::Credential => CREDENTIAL_ZXID,
        };
        let Ok(standing) = self.watch_new_contender(&write.kind, answer) else {
            // The contender's znode has been made, so the reply cannot be an error.
            return self.connection.finish_for(Limit::Watches);
        };
        self.connection.outbox.put_reply(write.xid, zxid, write.arrived, |out| {
            out.extend_from_slice(answer);
            if let Some(standing) = standing {
                standing.encode(out);
            }
        });
        // Apply refuses a credential only at the limit, which the error code cannot say. As in
        // ZooKeeper, a refused credential ends the connection.
        if matches!(write.kind, WriteKind::Credential) && i32::from_bytes(answer) != Ok(0) {
            self.connection.finish_for(Limit::Identities);
        }
    }

    /// If a write has joined a lock's queue, sets its turn watch, and returns how it stands.
    fn watch_new_contender(
        &self,
        write: &WriteKind,
        answer: &[u8],
    ) -> Result<Option<Standing>, TooManyWatches> {
        let WriteKind::Write(write) = write else { return Ok(None) };
        let Some(watch) = write.turn_watch(answer) else { return Ok(None) };
        self.watches.lock().watch_turn(self.state.tree(), self.caller, &watch).map(Some)
    }

    fn answer_local_requests(
        &mut self,
        pop_next: impl Fn(&mut ConnectionState) -> Option<Pending<LocalKind>>,
    ) {
        // A run of reads shares one reader, and most writes have no read beside them and need none.
        let mut reader = None;
        while let Some(Pending { xid, arrived, kind }) = pop_next(self.connection) {
            let outbox = &mut self.connection.outbox;
            if outbox.overflows() {
                return self.connection.finish_for(Limit::UnreadBytes);
            }
            match kind {
                LocalKind::Read(request) => {
                    let reader = reader
                        .get_or_insert_with(|| Reader::new(self.caller, self.state, self.watches));
                    if let Err(TooManyWatches) = reader.answer(xid, arrived, &request, outbox) {
                        self.connection.close_for(Limit::Watches);
                    }
                }
                LocalKind::Sync(body) => {
                    let path = Cow::<str>::from_bytes(&body).map_err(ErrorCode::from);
                    outbox.put_result(xid, self.state.zxid(), arrived, path);
                }
                LocalKind::Credential(result) => {
                    outbox.put_result(xid, CREDENTIAL_ZXID, arrived, result);
                }
                LocalKind::Fatal(code) => {
                    outbox.put_result(xid, NO_ZXID, arrived, Err::<(), _>(code));
                    self.connection.finish();
                }
            }
        }
    }
}
