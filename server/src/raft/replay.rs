//! Replays the log of a stopped member, without Raft.

use std::{io, mem};

use openraft::{EntryPayload, LogIdOptionExt, RaftLogReader};

use super::listener::NoListener;
use super::state_machine::StateMachine;
use super::store::Store;
use crate::state::State;

pub struct Replayed {
    pub state: State,
    /// The time stamped on the last entry, if the log has any entry after its snapshot.
    pub last_time_ms: Option<i64>,
}

/// Applies every entry, whether or not it was committed. Only a quorum could tell which were.
pub async fn replay_whole_log(store: Store) -> io::Result<Replayed> {
    let Store { mut log, snapshots, replicated, .. } = store;
    let mut next_index = snapshots.last_entry().next_index();
    let end_index = log.last().next_index();
    let mut last_time_ms = None;
    let mut machine = StateMachine::new(replicated.clone(), snapshots, Box::new(NoListener));
    while next_index < end_index {
        let entries = log.limited_get_log_entries(next_index, end_index).await?;
        for entry in &entries {
            if let EntryPayload::Normal(proposal) = &entry.payload {
                last_time_ms = Some(proposal.time_ms);
            }
            next_index = entry.log_id.index + 1;
        }
        machine.apply_entries(entries.into()).await?;
    }
    let state = mem::take(&mut *replicated.state.write());
    Ok(Replayed { state, last_time_ms })
}
