//! The operations that go through the Raft log, and their bodies.
//!
//! Members decode a write when they apply it. So any change to what decodes here, a new operation
//! included, must take effect only under a new cluster version.

use std::borrow::Cow;

use super::operations::operations;
use crate::multi::StepHeader;
use crate::reply::MAX_RING_BYTES;
use crate::wire::{newtypes, records};
use crate::{Acl, Decode, Encode, Malformed, OpCode, Zxid};

/// An expected version that matches every version.
pub const ANY_VERSION: i32 = -1;

/// The longest time to live, in milliseconds.
pub const MAX_TTL_MS: i64 = (1 << 40) - 1;

/// The most fencing tokens that one [`ContendUnfair`] reserves.
pub const MAX_RESERVED_TOKENS: u32 = 256;

/// The most by which the reply to one step can be longer than its request. This covers a sequence
/// number, a stat, headers, and what the server counts for keeping the reply.
const REPLY_GROWTH_BYTES: usize = 128;

operations! {
    /// An operation that changes the replicated state.
    pub enum Write<'a> {
        /// Creates a node. The reply is its path.
        Create(Create<'a>) = CREATE,
        /// Creates a node. The reply is its path and stat.
        Create2(Create<'a>) = CREATE2,
        /// Creates a container. The reply is its path and stat.
        CreateContainer(Create<'a>) = CREATE_CONTAINER,
        /// Creates a node with a time to live. The reply is its path and stat.
        CreateTtl(CreateTtl<'a>) = CREATE_TTL,
        /// Deletes a node.
        Delete(Versioned<'a>) = DELETE,
        /// Sets a node's data. The reply is its stat.
        SetData(SetData<'a>) = SET_DATA,
        /// Sets a node's ACL. The reply is its stat.
        SetAcl(SetAcl<'a>) = SET_ACL,
        /// Fails unless a node has the given version. It is valid only as a step of a multi.
        Check(Versioned<'a>) = CHECK,
        /// Applies all of its steps or none. The reply is a [`crate::reply::MultiReply`].
        Multi(Multi<'a>) = MULTI,
        /// Ends the session and deletes its ephemeral nodes.
        CloseSession(()) = CLOSE_SESSION,
        /// Extension: fails unless this session owns the node. It is valid only as a step of a
        /// multi.
        Fence(Owned<'a>) = FENCE,
        /// Extension: fails unless the node at the path is still the given one, whoever owns it. It
        /// is valid only as a step of a multi.
        CheckCzxid(Owned<'a>) = CHECK_CZXID,
        /// Extension: creates a node and its missing parents. The reply is its path and stat.
        CreateWithParents(CreateWithParents<'a>) = CREATE_WITH_PARENTS,
        /// Extension: creates a contender for a lock and sets a turn watch on it. Missing parents
        /// are created as implicit parents. The reply is the node's path, its stat and its
        /// [`crate::reply::Standing`].
        Contend(Contend<'a>) = CONTEND,
        /// Extension: releases an exclusive lock, as a multi of a fence and a delete would. The
        /// holder also promises never to use the lock again, even if this write fails, so the next
        /// contender need not wait for the write to commit.
        HandOff(Owned<'a>) = HAND_OFF,
        /// Extension: adds to a [`crate::counter`]. It needs permission both to read and to write
        /// the node. The reply is the sum.
        Add(Add<'a>) = ADD,
        /// Extension, since version 2: takes an unfair lock's node, or else joins that lock's
        /// queue, and sets a turn watch. The reply is as for [`Write::Contend`], and its path tells
        /// which of the two happened. The zxids from the node's `czxid` to its `mzxid` are the
        /// client's to use as fencing tokens.
        ContendUnfair(ContendUnfair<'a>) = CONTEND_UNFAIR,
        /// Extension, since version 2: says what a waiter holds, so that a deadlock can be found.
        /// The reply is a [`crate::reply::Ring`].
        DeclareWait(DeclareWait<'a>) = DECLARE_WAIT,
        /// Extension, since version 2: marks the first free [job](crate::jobs) of a work queue as
        /// taken, and sets a turn watch on the mark. The reply is as for [`Write::Contend`]. If no
        /// job is free, the error is that there is no node.
        TakeJob(TakeJob<'a>) = TAKE_JOB,
        /// Extension, since version 2: creates a node with a time to live, and its missing parents
        /// as persistent nodes. The reply is its path and stat.
        CreateTtlWithParents(CreateTtl<'a>) = CREATE_TTL_WITH_PARENTS,
    }
}

impl Write<'_> {
    /// The most that the reply to this write can take of [`crate::REPLY_WINDOW_BYTES`], if the
    /// request is `request_bytes` long.
    pub fn reply_bound(&self, request_bytes: usize) -> usize {
        let steps = if let Self::Multi(Multi(steps)) = self { steps.len() } else { 0 };
        let ring = if let Self::DeclareWait(_) = self { MAX_RING_BYTES } else { 0 };
        request_bytes + REPLY_GROWTH_BYTES * (steps + 1) + ring
    }
}

/// The steps of a transaction. Each step sees the effects of those before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Multi<'a>(pub Vec<Write<'a>>);

impl Encode for Multi<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        for step in &self.0 {
            StepHeader::in_request(step.opcode()).encode(out);
            step.encode_body(out);
        }
        StepHeader::END.encode(out);
    }
}

impl<'a> Decode<'a> for Multi<'a> {
    fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let steps = StepHeader::decode_all(input, |opcode, input, earlier| match opcode {
            OpCode::MULTI
            | OpCode::CLOSE_SESSION
            | OpCode::CONTEND
            | OpCode::HAND_OFF
            | OpCode::CONTEND_UNFAIR
            | OpCode::DECLARE_WAIT
            | OpCode::TAKE_JOB => Err(Malformed),
            // ZooKeeper allows no setAcl in a multi. We allow it behind a fence, so that a lock can
            // guard every kind of write.
            OpCode::SET_ACL if !matches!(earlier, [Write::Fence(_), ..]) => Err(Malformed),
            _ => Write::decode_body(opcode, input),
        })?;
        // ZooKeeper refuses the whole request for unknown flags, not just the step that has them.
        if steps.iter().any(has_unknown_flags) { Err(Malformed) } else { Ok(Self(steps)) }
    }
}

fn has_unknown_flags(step: &Write<'_>) -> bool {
    let known = CreateFlags::PERSISTENT..=CreateFlags::TTL_SEQUENTIAL;
    matches!(step, Write::Create(node) | Write::Create2(node) if !known.contains(&node.flags))
}

newtypes! {
    /// The kind of node to create. Despite the name, the values are not bits to combine.
    pub struct CreateFlags(pub i32);
}

#[expect(missing_docs, reason = "the names are those of ZooKeeper's create modes")]
impl CreateFlags {
    pub const PERSISTENT: Self = Self(0);
    pub const EPHEMERAL: Self = Self(1);
    pub const SEQUENTIAL: Self = Self(2);
    pub const EPHEMERAL_SEQUENTIAL: Self = Self(3);
    pub const CONTAINER: Self = Self(4);
    pub const TTL: Self = Self(5);
    pub const TTL_SEQUENTIAL: Self = Self(6);
}

records! {
    /// A node to create.
    pub struct Create<'a> {
        /// The node's path. For a sequential node, the server appends a number to it.
        pub path: Cow<'a, str>,
        /// The node's data. As in ZooKeeper, null data differs from empty data.
        pub data: Option<&'a [u8]>,
        /// The node's access control list.
        pub acl: Vec<Acl>,
        /// The kind of node.
        pub flags: CreateFlags,
    }

    /// A node to create with a time to live.
    pub struct CreateTtl<'a> {
        /// The node to create.
        pub node: Create<'a>,
        /// The node is deleted once it has no children and its data has not been set for this many
        /// milliseconds. The range is 1 to [`MAX_TTL_MS`].
        pub ttl_ms: i64,
    }

    /// A node to create, whose parents may be missing.
    pub struct CreateWithParents<'a> {
        /// The node to create. The missing parents get the same ACL.
        pub node: Create<'a>,
        /// Whether the missing parents are [implicit](crate::reply::NodeKind::ImplicitParent).
        /// Otherwise they are persistent.
        pub containers: bool,
    }

    /// A contender to add to a lock's queue.
    pub struct Contend<'a> {
        /// The contender's node.
        pub node: Create<'a>,
        /// The lock's number of permits, as in [`WatchTurn`](super::WatchTurn). The write fails
        /// unless it agrees with the number in the names of the contenders that are already there.
        pub permits: u32,
    }

    /// A contender for an unfair lock.
    pub struct ContendUnfair<'a> {
        /// The lock's node. It is ephemeral, and its data begins with
        /// [`UNFAIR_MARKER`](crate::lock_names::UNFAIR_MARKER).
        pub node: Create<'a>,
        /// How many fencing tokens the client would like. It gets at least one.
        pub tokens: u32,
    }

    /// A wait that has no time limit.
    pub struct DeclareWait<'a> {
        /// The node of the contender that waits.
        pub waiter: Owned<'a>,
        /// The nodes of holders that will not release their locks before this wait has ended.
        pub holds: Vec<Owned<'a>>,
    }

    /// A worker's request for a job.
    pub struct TakeJob<'a> {
        /// The path of the jobs' parent.
        pub jobs: Cow<'a, str>,
        /// The data for the node that marks the job as taken.
        pub label: Cow<'a, str>,
        /// The ACL for that node.
        pub acl: Vec<Acl>,
    }

    /// A node, and the version that it is expected to have.
    pub struct Versioned<'a> {
        /// The node's path.
        pub path: Cow<'a, str>,
        /// The data version that the node must have, or [`ANY_VERSION`].
        pub version: i32,
    }

    /// New data for a node.
    pub struct SetData<'a> {
        /// The node's path.
        pub path: Cow<'a, str>,
        /// The new data.
        pub data: Option<&'a [u8]>,
        /// The data version that the node must have, or [`ANY_VERSION`].
        pub version: i32,
    }

    /// A change to a counter.
    pub struct Add<'a> {
        /// The path of the counter's node.
        pub path: Cow<'a, str>,
        /// The amount to add, which may be negative.
        pub delta: i64,
    }

    /// A new ACL for a node.
    pub struct SetAcl<'a> {
        /// The node's path.
        pub path: Cow<'a, str>,
        /// The new access control list.
        pub acl: Vec<Acl>,
        /// The ACL version that the node must have, or [`ANY_VERSION`].
        pub version: i32,
    }

    /// One particular node, as opposed to any later node at the same path.
    pub struct Owned<'a> {
        /// The node's path.
        pub path: Cow<'a, str>,
        /// The zxid of the write that created the node.
        pub czxid: Zxid,
    }
}
