//! What Paddock puts in the Raft log: one batch of commands for each entry.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize};

use crate::encoding;
use crate::state::Command;
use crate::storage::MemberId;

/// One member's time as leader: a term and that member's id. A later leadership compares greater.
///
/// It stands wherever the Raft paper has a term, because openraft lets a second leader depose the
/// first within one term.
pub type Leadership = openraft::impls::leader_id_adv::LeaderId<u64, MemberId>;

/// The payload of one Raft entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    /// The leader's wall clock, so that every member puts the same times in a znode's stat.
    pub time_ms: i64,
    pub batch: Batch,
}

/// Commands that are applied together, in order, or not at all.
#[derive(Clone, Serialize, Deserialize)]
pub struct Batch {
    pub origin: Origin,
    /// Encoded [`Command`]s, back to back.
    #[serde(deserialize_with = "copy_bytes")]
    pub commands: Bytes,
}

/// Who made a batch. The origin decides whether a committed batch is applied or skipped.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Origin {
    /// A member, for its clients. The batch is applied only if it is that member's next one.
    Member(MemberId, BatchId),
    /// A leader, by its own decision. The batch is applied only if the same leadership appended it.
    Leader(Leadership),
}

/// A batch's place among those of its member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BatchId {
    /// The epoch has nothing to do with ZooKeeper's. It rises whenever the member forgets what it
    /// had proposed: when it restarts, and when it installs a snapshot.
    pub epoch: u64,
    /// The number counts from zero within an epoch.
    pub number: u64,
}

impl BatchId {
    /// Whether this comes right after `last`, so that it is no repeat and leaves no gap.
    pub fn follows(self, last: Option<Self>) -> bool {
        match last {
            Some(last) if last.epoch >= self.epoch => self == last.next(),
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
        for command in commands {
            encoding::encode_into(&mut bytes, &command);
        }
        Self { origin, commands: bytes.into() }
    }

    /// Says what is wrong with the commands that `sender` has forwarded, if anything is.
    ///
    /// An entry that cannot be applied would stop every member, and again at each start. So the
    /// leader reads what it is sent before it appends it.
    pub fn check_forwarded_by(&self, sender: MemberId) -> Result<(), &'static str> {
        if !matches!(self.origin, Origin::Member(member, _) if member == sender) {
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

/// Borrows and then copies, because bincode would first fill an owned buffer with zeros.
fn copy_bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    <&[u8]>::deserialize(deserializer).map(Bytes::copy_from_slice)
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
