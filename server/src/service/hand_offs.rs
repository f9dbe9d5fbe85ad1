//! Carries out early hand-offs. The rules, and the argument that they are safe, are in
//! [`locks`]. This module gathers what those rules need to know, and sends what they
//! decide.

use std::sync::Arc;

use paddock_platform::{rare_branch, rare_state};
use paddock_proto::EventKind;
use parking_lot::Mutex;

use super::connection::{Connection, Phase, WriteKind};
use super::connections::Connections;
use super::frames;
use super::locks::{self, EarlyHints, HandOff, Release, Releaser, Unanswered};
use super::watches::Watches;
use crate::ServerId;
use crate::cluster::HintSender;
use crate::raft::{HandOffHint, Linger, Replicated};
use crate::state::State;

pub struct HandOffs {
    own_server: ServerId,
    replicated: Arc<Replicated>,
    connections: Arc<Connections>,
    watches: Arc<Mutex<Watches>>,
    early_hints: Mutex<EarlyHints>,
}

impl HandOffs {
    pub fn new(
        own_server: ServerId,
        replicated: Arc<Replicated>,
        connections: Arc<Connections>,
        watches: Arc<Mutex<Watches>>,
    ) -> Self {
        Self { own_server, replicated, connections, watches, early_hints: Mutex::default() }
    }

    /// The holder's side. If the first request in a connection's `input` is a release that may be
    /// handed off, this tells the successor's member. It returns how soon that release must be
    /// proposed.
    ///
    /// The connection's task calls this before it takes the request in, so all that the pipeline
    /// holds was sent before the release. A release that is not first in the input just waits for
    /// its commit.
    pub fn offer(&self, connection: &Connection, input: &[u8], hints: &HintSender) -> Linger {
        let Some(release) = frames::peek(input).and_then(Release::in_frame) else {
            return Linger::Never;
        };
        // While the state's lock is held no write is applied, so the pipeline and the session agree
        // on which writes are still unanswered.
        let state = self.replicated.state.read();
        let caller = connection.caller;
        let unanswered = unanswered_requests(connection);
        let was_handed_lock = self.watches.lock().was_handed_lock(caller, &release.node.path);
        let releaser = Releaser { caller, unanswered, was_handed_lock };

        rare_branch!(RefuseHandOff => return Linger::Never);
        let Ok(HandOff { server, hint, linger }) = locks::hand_off(&state, &releaser, &release)
        else {
            return Linger::Never;
        };
        if server == self.own_server {
            self.grant(&state, &hint);
        } else {
            hints.send(server, hint);
        }
        linger
    }

    /// The successor's side: takes a hint from another member.
    pub fn receive_hint(&self, hint: HandOffHint) {
        // The state's lock is held until an early hint is stored, or the batch that the hint waits
        // for could be applied in between.
        let state = self.replicated.state.read();
        if locks::is_due(&hint, &state) {
            self.grant(&state, &hint);
        } else {
            rare_state!(HintAheadOfState);
            self.early_hints.lock().keep(hint);
        }
    }

    /// Acts on the hints that the state has caught up with. The apply loop calls this after each
    /// batch.
    pub fn grant_hints_that_are_due(&self) {
        if self.early_hints.lock().is_empty() {
            return;
        }
        let state = self.replicated.state.read();
        let due = self.early_hints.lock().take_due(&state);
        for hint in due {
            self.grant(&state, &hint);
        }
    }

    /// Tells the contender that a hint names that it has the lock, if it still waits for that here.
    fn grant(&self, state: &State, hint: &HandOffHint) {
        let Some(session) = locks::recipient(hint, state) else { return };
        let Some(connection) = self.connections.of_session(session) else { return };
        let mut locked = connection.lock();
        if self.watches.lock().hand_lock_to(connection.caller, &hint.path) {
            rare_state!(HandOffTaken);
            locked.put_event(EventKind::Turn, &hint.path, state.zxid());
            connection.wake();
        }
    }
}

fn unanswered_requests(connection: &Connection) -> Unanswered {
    let locked = connection.lock();
    // A connection that has ended has forgotten its requests, and their writes may yet be applied.
    if locked.phase() != Phase::Open {
        return Unanswered::Other;
    }
    // A held request is not in the pipeline yet, and may be work under the lock.
    if locked.reads_ahead.held_requests() > 0 {
        return Unanswered::Other;
    }
    Unanswered::of(locked.pipeline.writes_in_order().map(|write| match &write?.kind {
        WriteKind::Write(write) => write.queueing_number(),
        WriteKind::Credential => None,
    }))
}
