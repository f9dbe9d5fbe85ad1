//! Requests. After the handshake, each frame is a [`RequestHeader`] and the body that it names.
//!
//! A [`Write`] goes through the log, and a [`Read`] is answered by one member. The rest concern the
//! connection: a ping has no body, a sync has a path, and an auth has a [`Credential`].

use std::borrow::Cow;

pub use crate::multi::{Multi, MultiRead};
use crate::wire::{newtypes, numbered_enums, records};
use crate::{Acl, Decode, Encode, Malformed, OpCode, Xid, Zxid};

/// The version that matches any version.
pub const ANY_VERSION: i32 = -1;

/// The longest time to live, in milliseconds.
pub const MAX_TTL_MS: i64 = (1 << 40) - 1;

/// Defines an enum of operations, each with its body and its opcode.
macro_rules! operations {
    (
        $(#[$meta:meta])*
        pub enum $name:ident<'a> { $($(#[$doc:meta])* $variant:ident($body:ty) = $opcode:ident,)* }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum $name<'a> { $($(#[$doc])* $variant($body),)* }

        impl<'a> $name<'a> {
            /// Whether `opcode` is one of these operations.
            pub fn includes(opcode: OpCode) -> bool {
                matches!(opcode, $(OpCode::$opcode)|*)
            }

            /// This operation's number.
            pub fn opcode(&self) -> OpCode {
                match self { $(Self::$variant(_) => OpCode::$opcode,)* }
            }

            /// Reads the body that follows `opcode`.
            #[inline]
            pub fn decode_body(opcode: OpCode, input: &mut &'a [u8]) -> Result<Self, Malformed> {
                match opcode {
                    $(OpCode::$opcode => Decode::decode(input).map(Self::$variant),)*
                    _ => Err(Malformed),
                }
            }

            pub(crate) fn encode_body(&self, out: &mut Vec<u8>) {
                match self { $(Self::$variant(body) => body.encode(out),)* }
            }
        }

        /// The opcode and then the body: a request's frame without its xid.
        impl Encode for $name<'_> {
            fn encode(&self, out: &mut Vec<u8>) {
                self.opcode().encode(out);
                self.encode_body(out);
            }
        }

        impl<'a> Decode<'a> for $name<'a> {
            #[inline]
            fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
                Self::decode_body(OpCode::decode(input)?, input)
            }
        }
    };
}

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
        /// Fails unless a node has a version. Only a step of a multi.
        Check(Versioned<'a>) = CHECK,
        /// Makes all of its steps or none. The reply is a [`crate::reply::MultiReply`].
        Multi(Multi<'a>) = MULTI,
        /// Ends the session and deletes its ephemeral nodes.
        CloseSession(()) = CLOSE_SESSION,
        /// Extension: fails unless this session owns the node. Only a step of a multi.
        Fence(Owned<'a>) = FENCE,
        /// Extension: fails unless the node is still this one, whoever owns it. Only a step of a multi.
        CheckCzxid(Owned<'a>) = CHECK_CZXID,
        /// Extension: creates a node and its missing parents. The reply is its path and stat.
        CreateWithParents(CreateWithParents<'a>) = CREATE_WITH_PARENTS,
        /// Extension: creates a node, and its missing parents as implicit ones, and sets a turn watch
        /// on it. The reply is its path, its stat and its [`crate::reply::Standing`].
        Contend(Contend<'a>) = CONTEND,
        /// Extension: a multi of a fence and a delete, from the holder of an exclusive lock that has
        /// finished with it for good. So the next in line need not wait for this to commit.
        HandOff(Owned<'a>) = HAND_OFF,
        /// Extension: adds to a [`crate::counter`], and needs the right to read and to write it. The
        /// reply is the sum.
        Add(Add<'a>) = ADD,
    }
}

operations! {
    /// An operation that one member answers from its own copy of the state.
    pub enum Read<'a> {
        /// The reply is the stat. The watch is set even if the node is missing.
        Exists(Lookup<'a>) = EXISTS,
        /// The reply is the data and the stat.
        GetData(Lookup<'a>) = GET_DATA,
        /// The reply is the children's names.
        GetChildren(Lookup<'a>) = GET_CHILDREN,
        /// The reply is the children's names and the stat.
        GetChildren2(Lookup<'a>) = GET_CHILDREN2,
        /// The reply is the ACL and the stat of the node at this path.
        GetAcl(Cow<'a, str>) = GET_ACL,
        /// Several reads of one state. The reply is a [`crate::reply::MultiReadReply`].
        MultiRead(MultiRead<'a>) = MULTI_READ,
        /// The reply is the paths of this session's ephemeral nodes that begin with this text.
        GetEphemerals(Cow<'a, str>) = GET_EPHEMERALS,
        /// The reply is how many nodes there are below this path.
        GetAllChildrenNumber(Cow<'a, str>) = GET_ALL_CHILDREN_NUMBER,
        /// The reply is this connection's identities, without password hashes.
        WhoAmI(()) = WHO_AM_I,
        /// Changing members in this way is not enabled, so the body is not read.
        Reconfig(()) = RECONFIG,
        /// SASL is not enabled, so the reply is a null token, as from a ZooKeeper without it.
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
        /// Extension, version 2: the reply is the node's [`crate::reply::NodeKind`] and its stat.
        GetKind(Cow<'a, str>) = GET_KIND,
    }
}

impl Write<'_> {
    /// A bound on the room that the reply takes in a session's window, for a request of
    /// `request_bytes`. Each step gives at most its own path, a sequence number and a stat.
    pub fn reply_bound(&self, request_bytes: usize) -> usize {
        let steps = if let Self::Multi(Multi(steps)) = self { steps.len() } else { 0 };
        request_bytes + 128 * (steps + 1)
    }
}

/// A write, taken out of the [`Numbered`] envelope that it may have come in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// Its number. Stock clients send none.
    pub numbered: Option<Numbered>,
    /// The opcode and body of the [`Write`], not yet decoded.
    pub write: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// Opens a request's frame, less its xid. It fails only if the envelope itself is cut short.
    #[inline]
    pub fn open(request: &'a [u8]) -> Result<Self, Malformed> {
        let mut rest = request;
        if OpCode::decode(&mut rest) != Ok(OpCode::NUMBERED) {
            return Ok(Self { numbered: None, write: request });
        }
        let numbered = Numbered::decode(&mut rest)?;
        Ok(Self { numbered: Some(numbered), write: rest })
    }

    /// The opcode of the write inside, unless that is too short to have one.
    #[inline]
    pub fn opcode(&self) -> Option<OpCode> {
        OpCode::from_bytes(self.write).ok()
    }
}

newtypes! {
    /// What kind of node to create. These are an enumeration, not bits.
    pub struct CreateFlags(pub i32);
}

#[expect(missing_docs, reason = "the names say it")]
impl CreateFlags {
    pub const PERSISTENT: Self = Self(0);
    pub const EPHEMERAL: Self = Self(1);
    pub const SEQUENTIAL: Self = Self(2);
    pub const EPHEMERAL_SEQUENTIAL: Self = Self(3);
    pub const CONTAINER: Self = Self(4);
    pub const TTL: Self = Self(5);
    pub const TTL_SEQUENTIAL: Self = Self(6);
}

/// How far a persistent watch reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(i32)]
pub enum WatchMode {
    /// The node and its list of children.
    Persistent = 0,
    /// Every node at or below the path.
    Recursive = 1,
}

/// Which watches on a path a request means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::FromRepr)]
#[repr(i32)]
pub enum WatchType {
    /// One-shot, on the list of children.
    Children = 1,
    /// One-shot, on the node itself.
    Data = 2,
    /// All of the others.
    Any = 3,
    /// See [`WatchMode::Persistent`].
    Persistent = 4,
    /// See [`WatchMode::Recursive`].
    Recursive = 5,
}
numbered_enums!(WatchMode, WatchType);

records! {
    /// Opens every request.
    #[derive(Copy)]
    pub struct RequestHeader {
        /// Comes back in the reply.
        pub xid: Xid,
        /// Says what follows.
        pub opcode: OpCode,
    }

    /// Extension: follows [`OpCode::NUMBERED`], and makes the [`Write`] after it exactly-once.
    #[derive(Copy)]
    pub struct Numbered {
        /// Counts the session's writes from 1. A repeat gets the first one's reply.
        pub number: u64,
        /// The client has the replies up to this number, so the session may forget them.
        pub acknowledged: u64,
    }

    /// A node to create.
    pub struct Create<'a> {
        /// Its path, less the number if it is sequential.
        pub path: Cow<'a, str>,
        /// Its data. Null is kept apart from empty.
        pub data: Option<&'a [u8]>,
        /// Who may use it.
        pub acl: Vec<Acl>,
        /// Its kind.
        pub flags: CreateFlags,
    }

    /// A node to create that goes once it has no children and its data has not been set for a while.
    pub struct CreateTtl<'a> {
        /// The node.
        pub node: Create<'a>,
        /// That while, from 1 to [`MAX_TTL_MS`].
        pub ttl_ms: i64,
    }

    /// A node to create, whose parents may be missing.
    pub struct CreateWithParents<'a> {
        /// The node. Its parents get the same ACL.
        pub node: Create<'a>,
        /// Whether the parents are [implicit](crate::reply::NodeKind::ImplicitParent), or else persistent.
        pub containers: bool,
    }

    /// A contender to create.
    pub struct Contend<'a> {
        /// Its node.
        pub node: Create<'a>,
        /// As in [`WatchTurn::permits`]. It must agree with the names of the other contenders.
        pub permits: u32,
    }

    /// A node at a version.
    pub struct Versioned<'a> {
        /// The node.
        pub path: Cow<'a, str>,
        /// The data version that it must have, or [`ANY_VERSION`].
        pub version: i32,
    }

    /// New data for a node.
    pub struct SetData<'a> {
        /// The node.
        pub path: Cow<'a, str>,
        /// The data.
        pub data: Option<&'a [u8]>,
        /// The data version that it must have, or [`ANY_VERSION`].
        pub version: i32,
    }

    /// A change to a counter.
    pub struct Add<'a> {
        /// The counter's node.
        pub path: Cow<'a, str>,
        /// What to add.
        pub delta: i64,
    }

    /// A new ACL for a node.
    pub struct SetAcl<'a> {
        /// The node.
        pub path: Cow<'a, str>,
        /// The list.
        pub acl: Vec<Acl>,
        /// The ACL version that it must have, or [`ANY_VERSION`].
        pub version: i32,
    }

    /// A node, told apart from any later node at its path.
    pub struct Owned<'a> {
        /// The node.
        pub path: Cow<'a, str>,
        /// The write that created it.
        pub czxid: Zxid,
    }

    /// A watch that fires when a contender's turn comes, and again when its node is deleted.
    pub struct WatchTurn<'a> {
        /// The contender.
        pub node: Owned<'a>,
        /// Its turn comes when fewer than this many earlier contenders block it. With zero it
        /// stands in no queue, and has its turn at once.
        pub permits: u32,
    }

    /// A node to read.
    pub struct Lookup<'a> {
        /// The node.
        pub path: Cow<'a, str>,
        /// Whether to set a one-shot watch.
        pub watch: bool,
    }

    /// The one-shot watches that a client had on its last connection.
    #[derive(Default)]
    pub struct SetWatches<'a> {
        /// A watch whose node has changed since this zxid fires at once.
        pub seen: Zxid,
        /// Watches on nodes that were there.
        pub data: Vec<Cow<'a, str>>,
        /// Watches on nodes that were missing.
        pub missing: Vec<Cow<'a, str>>,
        /// Watches on lists of children.
        pub children: Vec<Cow<'a, str>>,
    }

    /// All the watches that a client had on its last connection.
    #[derive(Default)]
    pub struct SetWatches2<'a> {
        /// The one-shot watches.
        pub one_shot: SetWatches<'a>,
        /// See [`WatchMode::Persistent`].
        pub persistent: Vec<Cow<'a, str>>,
        /// See [`WatchMode::Recursive`].
        pub recursive: Vec<Cow<'a, str>>,
    }

    /// A persistent watch to set.
    pub struct AddWatch<'a> {
        /// Where. There need be no node.
        pub path: Cow<'a, str>,
        /// How far it reaches.
        pub mode: WatchMode,
    }

    /// Some watches of the asking connection.
    pub struct SelectWatches<'a> {
        /// Where they are.
        pub path: Cow<'a, str>,
        /// Which of them.
        pub watch_type: WatchType,
    }

    /// Proof of an identity, which lasts as long as the connection.
    pub struct Credential<'a> {
        /// Always zero.
        pub kind: i32,
        /// Such as `digest`.
        pub scheme: Cow<'a, str>,
        /// For `digest`, `user:password`.
        pub secret: Option<&'a [u8]>,
    }
}
