//! The operations that one member answers alone, and their bodies.

use std::borrow::Cow;

use super::operations::operations;
use super::write::Owned;
use crate::multi::StepHeader;
use crate::wire::{numbered_enums, records};
use crate::{Decode, Encode, Malformed, OpCode, Zxid};

operations! {
    /// An operation that one member answers from its own copy of the state.
    pub enum Read<'a> {
        /// Reads a node's stat. The watch is set even if the node is missing.
        Exists(Lookup<'a>) = EXISTS,
        /// Reads a node's data and stat.
        GetData(Lookup<'a>) = GET_DATA,
        /// Reads the names of a node's children.
        GetChildren(Lookup<'a>) = GET_CHILDREN,
        /// Reads the names of a node's children, and its stat.
        GetChildren2(Lookup<'a>) = GET_CHILDREN2,
        /// Reads the ACL and the stat of the node at this path.
        GetAcl(Cow<'a, str>) = GET_ACL,
        /// Makes several reads of the same state. The reply is a [`crate::reply::MultiReadReply`].
        MultiRead(MultiRead<'a>) = MULTI_READ,
        /// Lists the paths of this session's ephemeral nodes that begin with this text.
        GetEphemerals(Cow<'a, str>) = GET_EPHEMERALS,
        /// Counts all the nodes below this path.
        GetAllChildrenNumber(Cow<'a, str>) = GET_ALL_CHILDREN_NUMBER,
        /// Lists this connection's identities, without password hashes.
        WhoAmI(()) = WHO_AM_I,
        /// Always fails, because Paddock does not change its members in this way. The body is
        /// ignored.
        Reconfig(()) = RECONFIG,
        /// Gets a null token in reply, as it does from a ZooKeeper server that has no SASL.
        Sasl(()) = SASL,
        /// Restores one-shot watches after a reconnect.
        SetWatches(SetWatches<'a>) = SET_WATCHES,
        /// Restores one-shot and persistent watches after a reconnect.
        SetWatches2(SetWatches2<'a>) = SET_WATCHES2,
        /// Sets a persistent watch. The reply is a zero.
        AddWatch(AddWatch<'a>) = ADD_WATCH,
        /// Fails unless this connection has such a watch.
        CheckWatches(SelectWatches<'a>) = CHECK_WATCHES,
        /// Removes watches of this connection.
        RemoveWatches(SelectWatches<'a>) = REMOVE_WATCHES,
        /// Extension: sets a turn watch. The reply is the node's [`crate::reply::Standing`].
        WatchTurn(WatchTurn<'a>) = WATCH_TURN,
        /// Extension, since version 2: reads a node's [`crate::reply::NodeKind`] and its stat.
        GetKind(Cow<'a, str>) = GET_KIND,
    }
}

/// Several reads of data or of children. Each read succeeds or fails alone, and none sets a watch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MultiRead<'a>(pub Vec<Read<'a>>);

impl Encode for MultiRead<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        for read in &self.0 {
            StepHeader::in_request(read.opcode()).encode(out);
            read.encode_body(out);
        }
        StepHeader::END.encode(out);
    }
}

impl<'a> Decode<'a> for MultiRead<'a> {
    fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let reads = StepHeader::decode_all(input, |opcode, input, _| match opcode {
            OpCode::GET_DATA | OpCode::GET_CHILDREN => Read::decode_body(opcode, input),
            _ => Err(Malformed),
        })?;
        Ok(Self(reads))
    }
}

numbered_enums! {
    /// How far a persistent watch reaches.
    pub enum WatchMode {
        /// The watch covers the node and its list of children.
        Persistent = 0,
        /// The watch covers every node at or below the path.
        Recursive = 1,
    }

    /// Which of the watches on a path a request refers to.
    #[derive(PartialOrd, Ord, Hash)]
    pub enum WatchType {
        /// The one-shot watch on the list of children.
        Children = 1,
        /// The one-shot watch on the node itself.
        Data = 2,
        /// The watches of all the other types.
        Any = 3,
        /// The watch that was set with [`WatchMode::Persistent`].
        Persistent = 4,
        /// The watch that was set with [`WatchMode::Recursive`].
        Recursive = 5,
    }
}

records! {
    /// A node to read.
    pub struct Lookup<'a> {
        /// The node's path.
        pub path: Cow<'a, str>,
        /// Whether to set a one-shot watch.
        pub watch: bool,
    }

    /// A watch that fires when a contender's turn comes, and again when its node is deleted.
    pub struct WatchTurn<'a> {
        /// The contender's node.
        pub node: Owned<'a>,
        /// The contender's turn comes when fewer than this many others block it. With zero it has
        /// its turn at once. [`crate::lock_queue`] has the rule.
        pub permits: u32,
    }

    /// The one-shot watches that a client had on its last connection.
    #[derive(Default)]
    pub struct SetWatches<'a> {
        /// The last zxid that the client saw. A watch whose node has changed since fires at once.
        pub seen: Zxid,
        /// The watched paths at which there was a node.
        pub data: Vec<Cow<'a, str>>,
        /// The watched paths at which there was no node.
        pub missing: Vec<Cow<'a, str>>,
        /// The paths whose lists of children were watched.
        pub children: Vec<Cow<'a, str>>,
    }

    /// All the watches that a client had on its last connection.
    #[derive(Default)]
    pub struct SetWatches2<'a> {
        /// The one-shot watches.
        pub one_shot: SetWatches<'a>,
        /// The paths that were watched with [`WatchMode::Persistent`].
        pub persistent: Vec<Cow<'a, str>>,
        /// The paths that were watched with [`WatchMode::Recursive`].
        pub recursive: Vec<Cow<'a, str>>,
    }

    /// A persistent watch to set.
    pub struct AddWatch<'a> {
        /// The path to watch. No node need exist there.
        pub path: Cow<'a, str>,
        /// How far the watch reaches.
        pub mode: WatchMode,
    }

    /// A choice among the watches of the connection that asks.
    pub struct SelectWatches<'a> {
        /// The watched path.
        pub path: Cow<'a, str>,
        /// Which of the watches on that path are meant.
        pub watch_type: WatchType,
    }
}
