//! ZooKeeper's client protocol and Paddock's extensions to it: records, codec, paths and ids.
//!
//! This crate does no I/O. Records borrow from the frame that they were decoded from. Decoding any
//! bytes gives either a record or [`Malformed`], and never panics.
//!
//! A connection opens with a [`ConnectRequest`] and a [`ConnectResponse`]. After that the client
//! sends [requests](request), and the server sends [replies](reply) and [watch
//! events](Notification), all encoded as [`wire`] describes. The rules on which client and server
//! must agree are here too: valid [paths](path), [who holds a lock](lock_queue), and how a node
//! holds a [`counter`].

#![warn(missing_debug_implementations)]

mod acl;
#[cfg(feature = "admin")]
pub mod admin;
pub mod counter;
mod error;
mod event;
mod handshake;
mod ids;
pub mod jobs;
pub mod lock_names;
pub mod lock_queue;
mod multi;
mod opcode;
pub mod path;
pub mod reply;
pub mod request;
mod stat;
pub mod wait_graph;
pub mod wire;

pub use acl::{Acl, Identity, Permissions};
pub use error::ErrorCode;
pub use event::{EventKind, Notification};
pub use handshake::{ConnectRequest, ConnectResponse, Extensions, Password};
pub use ids::{ClusterId, SessionId, Xid, Zxid};
pub use multi::StepHeader;
pub use opcode::OpCode;
pub use stat::Stat;
pub use wire::{Decode, Encode, Malformed};

/// The longest request frame, not counting its length prefix. It is ZooKeeper's default.
pub const MAX_REQUEST_BYTES: usize = 1_048_575;

/// The most steps in one multi. A request has space for few more than this anyway.
pub const MAX_MULTI_STEPS: usize = 25_000;

/// How many bytes of replies a session keeps for the numbered writes that its client has not yet
/// acknowledged. A client stays within this by adding up [`request::Write::reply_bound`].
pub const REPLY_WINDOW_BYTES: usize = 16 << 20;

/// A server stops reading a connection that has this many requests unanswered.
pub const MAX_UNANSWERED: usize = 4096;

/// A server stops reading a connection whose unanswered requests take this many bytes.
pub const MAX_UNANSWERED_BYTES: usize = 8 << 20;

const _: () = assert!(MAX_UNANSWERED_BYTES <= REPLY_WINDOW_BYTES);
