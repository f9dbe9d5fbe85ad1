//! Replies. Each frame is a [`ReplyHeader`] and then, unless it reports an error, a body.
//!
//! Most bodies are a value or a pair of values, as [`crate::request`] says for each operation.

use std::borrow::Cow;
use std::cmp::Ordering;

use crate::multi::StepHeader;
use crate::wire::{numbered_enums, records};
use crate::{Decode, Encode, ErrorCode, Malformed, OpCode, Stat, Xid, Zxid};

records! {
    /// Opens every reply and every watch event.
    #[derive(Copy)]
    pub struct ReplyHeader {
        /// The request's xid.
        pub xid: Xid,
        /// The last write that the server has applied.
        pub zxid: Zxid,
        /// Zero, or an [`ErrorCode`].
        pub code: i32,
    }
}

/// Where a contender stands when its turn watch is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(i32)]
pub enum Standing {
    /// Others are ahead of it. An event follows when its turn comes.
    Waiting = 0,
    /// It has its turn.
    HasTurn = 1,
    /// Its node is gone, so no watch was set.
    Gone = 2,
}
numbered_enums!(Standing);

/// How a node ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    /// It stays until it is deleted.
    Persistent,
    /// It goes with its session.
    Ephemeral,
    /// It goes a few seconds after its last child does.
    Container,
    /// It goes once it has no children and its data has not been set for a while.
    Ttl {
        /// That while.
        millis: i64,
    },
    /// Paddock made it for a lock, a recipe or a container below it. It goes as a container does,
    /// unless someone first sets its data or its ACL, creates it, or creates a persistent child.
    ImplicitParent,
}

/// A number, and then any time to live.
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

/// What a write gives back, alone or as a step of a multi.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Written<'a> {
    /// The path of the node that was created.
    Created(Cow<'a, str>),
    /// The path and the stat of the node that was created.
    CreatedWithStat(Cow<'a, str>, Stat),
    /// The node's stat after the change.
    Updated(Stat),
    /// The node is gone.
    Deleted,
    /// The condition held.
    Checked,
    /// A counter's new value.
    Sum(i64),
}

impl Written<'_> {
    /// The opcode under which a multi reports this.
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
    /// Every step was made.
    Committed(Vec<Written<'a>>),
    /// No step was made.
    Aborted {
        /// How many steps there were.
        steps: usize,
        /// The index of the first that failed.
        failed: usize,
        /// Why it failed.
        code: ErrorCode,
    },
}

impl Encode for MultiReply<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Committed(results) => {
                for result in results {
                    StepHeader::new(result.opcode(), 0).encode(out);
                    result.encode(out);
                }
            }
            Self::Aborted { steps, failed, code } => {
                for step in 0..*steps {
                    let code = match step.cmp(failed) {
                        Ordering::Less => 0,
                        Ordering::Equal => *code as i32,
                        Ordering::Greater => ErrorCode::RuntimeInconsistency as i32,
                    };
                    (StepHeader::new(OpCode::ERROR, code), code).encode(out);
                }
            }
        }
        StepHeader::END.encode(out);
    }
}

impl<'a> Decode<'a> for MultiReply<'a> {
    fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let (mut results, mut codes) = (Vec::new(), Vec::new());
        while let StepHeader { opcode, done: false, .. } = StepHeader::decode(input)? {
            match opcode {
                OpCode::CREATE => results.push(Written::Created(Cow::decode(input)?)),
                OpCode::CREATE2 => {
                    results
                        .push(Written::CreatedWithStat(Cow::decode(input)?, Stat::decode(input)?));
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
                    (StepHeader::new(OpCode::GET_DATA, 0), (*data, *stat)).encode(out)
                }
                Found::Children(names) => {
                    StepHeader::new(OpCode::GET_CHILDREN, 0).encode(out);
                    names.encode(out);
                }
                Found::Nothing(code) => {
                    (StepHeader::new(OpCode::ERROR, *code as i32), *code).encode(out)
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
