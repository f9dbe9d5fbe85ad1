//! What Paddock puts in the Raft log, and openraft's types for it.

use std::fmt;

use bytes::Bytes;
use openraft::type_config::alias::{EntryOf, LeaderIdOf, LogIdOf, SnapshotMetaOf, VoteOf};
use serde::{Deserialize, Deserializer, Serialize};

use super::machine::Machine;
use super::runtime::ScopedRuntime;
use crate::encoding;
use crate::state::Command;
use crate::storage::MemberId;

openraft::declare_raft_types!(
    pub Types:
        D = Proposal,
        R = (),
        NodeId = MemberId,
        Node = Seat,
        AsyncRuntime = ScopedRuntime,
);

pub type Raft = openraft::Raft<Types, Machine>;
pub type Entry = EntryOf<Types>;
pub type LogId = LogIdOf<Types>;
pub type Vote = VoteOf<Types>;
pub type SnapshotMeta = SnapshotMetaOf<Types>;

/// One member's time as leader, in one term.
pub type Leadership = LeaderIdOf<Types>;

/// What the cluster has agreed about one member.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    /// An observer never votes. Any other member does once it has caught up.
    pub is_observer: bool,
    /// Only for one that joined later. Every founder lists all the others.
    pub address: Option<String>,
}

/// The payload of one Raft entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    /// The leader's wall clock, for the times in each stat.
    pub time_ms: i64,
    pub batch: Batch,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Batch {
    pub origin: Origin,
    /// Encoded [`Command`]s, back to back.
    #[serde(deserialize_with = "copy_bytes")]
    pub commands: Bytes,
}

/// To give owned bytes, bincode would first fill a buffer with zeros.
fn copy_bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    <&[u8]>::deserialize(deserializer).map(Bytes::copy_from_slice)
}

/// Who made a batch. It decides whether the batch still counts when it is applied.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Origin {
    /// A member's clients. The batch counts if it is that member's next one.
    Member(MemberId, BatchId),
    /// A leader's own decision. The batch counts if that leadership appended it.
    Leader(Leadership),
}

/// A batch's place among those of its member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BatchId {
    /// Rises whenever the member forgets what it had proposed.
    pub start: u64,
    /// Counts from zero within a start.
    pub number: u64,
}

impl BatchId {
    /// Whether this comes right after `last`, so that it is no repeat and leaves no gap.
    pub fn follows(self, last: Option<Self>) -> bool {
        match last {
            Some(last) if last.start >= self.start => self == last.next(),
            _ => self.number == 0,
        }
    }

    pub fn next(self) -> Self {
        Self { number: self.number + 1, ..self }
    }
}

impl Batch {
    pub fn new<'a>(origin: Origin, commands: impl IntoIterator<Item = Command<'a>>) -> Self {
        let mut bytes = Vec::new();
        commands.into_iter().for_each(|command| encoding::encode_into(&mut bytes, &command));
        Self { origin, commands: bytes.into() }
    }

    /// An entry that cannot be applied would stop every member, and again at each start. So the leader
    /// reads what it is sent before it appends it.
    pub fn check_forwarded_by(&self, member: MemberId) -> Result<(), &'static str> {
        if !matches!(self.origin, Origin::Member(origin, _) if origin == member) {
            return Err("they are in the name of another member");
        }
        let mut commands = &self.commands[..];
        while !commands.is_empty() {
            match encoding::decode_next::<Command>(&mut commands) {
                Ok(command) if command.is_leaders_own() => {
                    return Err("only a leader may make one of them");
                }
                Ok(_) => {}
                Err(_) => return Err("they cannot be decoded"),
            }
        }
        Ok(())
    }
}

/// Leaves out the commands, which hold clients' data and session passwords.
impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes from {:?}", self.commands.len(), self.origin)
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.batch)
    }
}
