//! The replies that a server sends.
//!
//! Each frame holds a [`ReplyHeader`] and then a body, unless the header reports an error. Most
//! bodies are one value or a pair of values, which [`crate::request`] gives for each operation.

use std::borrow::Cow;
use std::cmp::Ordering;

use crate::multi::StepHeader;
use crate::request::Write;
use crate::wire::{numbered_enums, records};
use crate::{Decode, Encode, ErrorCode, Malformed, OpCode, Stat, Xid, Zxid};

records! {
    /// The start of every reply and of every watch event.
    #[derive(Copy)]
    pub struct ReplyHeader {
        /// The request's xid.
        pub xid: Xid,
        /// The zxid of the last write that the server has applied.
        pub zxid: Zxid,
        /// Zero for success, or else an [`ErrorCode`].
        pub code: i32,
    }
}

numbered_enums! {
    /// Where a contender stands when its turn watch is set.
    pub enum Standing {
        /// Other contenders block it. A watch event follows when its turn comes.
        Waiting = 0,
        /// The contender has its turn.
        HasTurn = 1,
        /// The contender's node is gone, so no watch was set.
        Gone = 2,
    }
}

/// The most that the links of a [`Ring`] take. It is enough for a link with the longest path.
pub const MAX_RING_BYTES: usize = 20 << 10;

records! {
    /// The deadlock that a declared wait would have closed.
    #[derive(Default)]
    pub struct Ring {
        /// How many waits there are in the ring, or zero if there is no deadlock.
        pub length: u32,
        /// As many of those as fit in [`MAX_RING_BYTES`], beginning with the declared one.
        pub links: Vec<RingLink>,
    }

    /// One wait in a deadlock. A field is empty if the client may not read the node that it is
    /// from.
    #[derive(Default)]
    pub struct RingLink {
        /// The lock's path, without regard to any chroot.
        pub lock: String,
        /// The label of the contender that waits for the lock.
        pub waiter: String,
        /// The label of the contender in its way, which is a holder or else a writer that waits
        /// ahead of a reader.
        pub blocker: String,
    }
}

/// The kind of a node, which decides when the server deletes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeKind {
    /// The node stays until a client deletes it.
    Persistent,
    /// The node is deleted when its session ends.
    Ephemeral,
    /// The node is deleted a few seconds after its last child.
    Container,
    /// The node is deleted once it has no children and its data has not been set for its time to
    /// live.
    Ttl {
        /// The time to live, in milliseconds.
        millis: i64,
    },
    /// Paddock created the node as the missing parent of a lock, a recipe or a container. It is
    /// deleted as a container is, unless a client first shows that it wants the node: by setting
    /// its data or its ACL, by creating it, or by creating a persistent child.
    ImplicitParent,
}

/// Encodes a number for the kind, and then the time to live if there is one.
impl Encode for NodeKind {
    fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Persistent => 0.encode(out),
            Self::Ephemeral => 1.encode(out),
            Self::Container => 2.encode(out),
            Self::Ttl { millis } => (3, millis).encode(out),
            Self::ImplicitParent => 4.encode(out),
        }
    }
}

impl Decode<'_> for NodeKind {
    fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        match i32::decode(input)? {
            0 => Ok(Self::Persistent),
            1 => Ok(Self::Ephemeral),
            2 => Ok(Self::Container),
            3 => Ok(Self::Ttl { millis: i64::decode(input)? }),
            4 => Ok(Self::ImplicitParent),
            _ => Err(Malformed),
        }
    }
}

/// The result of a successful write, whether it stands alone or is a step of a multi.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Written<'a> {
    /// The path of the node that was created.
    Created(Cow<'a, str>),
    /// The path and the stat of the node that was created.
    CreatedWithStat(Cow<'a, str>, Stat),
    /// The node's stat after the change.
    Updated(Stat),
    /// The node was deleted.
    Deleted,
    /// The condition held.
    Checked,
    /// A counter's new value.
    Sum(i64),
}

impl<'a> Written<'a> {
    /// Reads the body of the successful reply to a write that stands alone. It fails for a write
    /// whose reply is a [`MultiReply`] or a [`Ring`], or that has no result.
    pub fn from_reply(write: &Write<'_>, body: &'a [u8]) -> Result<Self, Malformed> {
        match write {
            Write::Create(_) => Decode::from_bytes(body).map(Self::Created),
            Write::Create2(_)
            | Write::CreateContainer(_)
            | Write::CreateTtl(_)
            | Write::CreateWithParents(_)
            | Write::CreateTtlWithParents(_)
            | Write::Contend(_)
            | Write::ContendUnfair(_)
            | Write::TakeJob(_) => {
                let (path, stat) = Decode::from_bytes(body)?;
                Ok(Self::CreatedWithStat(path, stat))
            }
            Write::SetData(_) | Write::SetAcl(_) => Stat::from_bytes(body).map(Self::Updated),
            Write::Delete(_) => Ok(Self::Deleted),
            Write::Check(_) | Write::CheckCzxid(_) | Write::Fence(_) => Ok(Self::Checked),
            Write::Add(_) => i64::from_bytes(body).map(Self::Sum),
            Write::Multi(_)
            | Write::HandOff(_)
            | Write::DeclareWait(_)
            | Write::CloseSession(()) => Err(Malformed),
        }
    }

    /// The opcode under which the reply to a multi reports this result.
    fn opcode(&self) -> OpCode {
        match self {
            Self::Created(_) => OpCode::CREATE,
            Self::CreatedWithStat(..) => OpCode::CREATE2,
            Self::Updated(_) => OpCode::SET_DATA,
            Self::Deleted => OpCode::DELETE,
            Self::Checked => OpCode::CHECK,
            Self::Sum(_) => OpCode::ADD,
        }
    }
}

impl Encode for Written<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Created(path) => path.encode(out),
            Self::CreatedWithStat(path, stat) => {
                path.encode(out);
                stat.encode(out);
            }
            Self::Updated(stat) => stat.encode(out),
            Self::Sum(sum) => sum.encode(out),
            Self::Deleted | Self::Checked => {}
        }
    }
}

/// The body of a multi's reply. The reply's header reports success either way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MultiReply<'a> {
    /// Every step was applied. These are their results, in order.
    Committed(Vec<Written<'a>>),
    /// A step failed, so none was applied.
    Aborted {
        /// How many steps there were.
        steps: usize,
        /// The index of the step that failed.
        failed: usize,
        /// Why that step failed.
        code: ErrorCode,
    },
}

impl Encode for MultiReply<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Committed(results) => {
                for result in results {
                    StepHeader::in_reply(result.opcode(), 0).encode(out);
                    result.encode(out);
                }
            }
            Self::Aborted { steps, failed, code } => {
                // ZooKeeper reports an error for every step, with the code zero before the failure.
                for step in 0..*steps {
                    let code = match step.cmp(failed) {
                        Ordering::Less => 0,
                        Ordering::Equal => *code as i32,
                        Ordering::Greater => ErrorCode::RuntimeInconsistency as i32,
                    };
                    (StepHeader::in_reply(OpCode::ERROR, code), code).encode(out);
                }
            }
        }
        StepHeader::END.encode(out);
    }
}

impl<'a> Decode<'a> for MultiReply<'a> {
    fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let mut results = Vec::new();
        let mut codes = Vec::new();
        while let StepHeader { opcode, done: false, .. } = StepHeader::decode(input)? {
            match opcode {
                OpCode::CREATE => results.push(Written::Created(Cow::decode(input)?)),
                OpCode::CREATE2 => {
                    let path = Cow::decode(input)?;
                    results.push(Written::CreatedWithStat(path, Stat::decode(input)?));
                }
                OpCode::SET_DATA => results.push(Written::Updated(Stat::decode(input)?)),
                OpCode::DELETE => results.push(Written::Deleted),
                OpCode::CHECK => results.push(Written::Checked),
                OpCode::ADD => results.push(Written::Sum(i64::decode(input)?)),
                OpCode::ERROR => codes.push(ErrorCode::check(i32::decode(input)?)),
                _ => return Err(Malformed),
            }
        }
        match codes.iter().enumerate().find_map(|(step, code)| Some((step, code.err()?))) {
            Some((failed, code)) => Ok(Self::Aborted { steps: codes.len(), failed, code }),
            None if codes.is_empty() => Ok(Self::Committed(results)),
            None => Err(Malformed),
        }
    }
}

/// What one step of a multiRead found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found<'a> {
    /// A node's data and stat.
    Data(Option<&'a [u8]>, Stat),
    /// The names of a node's children.
    Children(Vec<Cow<'a, str>>),
    /// Why the step failed.
    Nothing(ErrorCode),
}

/// The body of a multiRead's reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MultiReadReply<'a>(pub Vec<Found<'a>>);

impl Encode for MultiReadReply<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        for found in &self.0 {
            match found {
                Found::Data(data, stat) => {
                    (StepHeader::in_reply(OpCode::GET_DATA, 0), (*data, *stat)).encode(out)
                }
                Found::Children(names) => {
                    StepHeader::in_reply(OpCode::GET_CHILDREN, 0).encode(out);
                    names.encode(out);
                }
                Found::Nothing(code) => {
                    (StepHeader::in_reply(OpCode::ERROR, *code as i32), *code).encode(out)
                }
            }
        }
        StepHeader::END.encode(out);
    }
}

impl<'a> Decode<'a> for MultiReadReply<'a> {
    fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let steps = StepHeader::decode_all(input, |opcode, input, _| match opcode {
            OpCode::GET_DATA => Ok(Found::Data(Decode::decode(input)?, Stat::decode(input)?)),
            OpCode::GET_CHILDREN => Decode::decode(input).map(Found::Children),
            OpCode::ERROR => {
                ErrorCode::check(i32::decode(input)?).err().map(Found::Nothing).ok_or(Malformed)
            }
            _ => Err(Malformed),
        });
        steps.map(Self)
    }
}
