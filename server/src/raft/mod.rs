//! All that knows openraft: the log store, the state machine adapter, snapshots, the proposer and
//! the transport.
//!
//! The layers above see four things. They submit commands to the [`proposer`], hear them applied as
//! an [`ApplyListener`], read the [`Replicated`] state, and ask the [`RaftNode`] who leads and who
//! the members are. `docs/architecture.md` lists where Paddock departs from the Raft paper.

// Imports point one way, down this list.
mod forwarding;
mod inbound;
mod prober;

mod fail_over;

mod elections;

mod node;

mod election_timer;
mod membership;
mod openraft_config;
mod replay;
mod store;
mod transport;

mod state_machine;

mod listener;
mod log_store;
mod replicated;
mod snapshots;

mod pending_hashes;
mod proposer;
pub mod state_file;
mod timing;
mod watermarks;

mod progress;
mod types;

mod batch;
mod runtime;

mod log_filter;

#[cfg(test)]
mod storage_tests;

pub use batch::Leadership;
#[cfg(test)]
pub use batch::{Batch, BatchId, Origin};
pub use elections::Elections;
pub use fail_over::FailOver;
pub use forwarding::Forwarder;
pub use inbound::Inbound;
pub use listener::ApplyListener;
#[cfg(test)]
pub use listener::NoListener;
pub use log_filter::LogFilter;
pub use log_store::{LogStore, LogUsage, Tail};
pub use membership::{CAUGHT_UP_WITHIN_ENTRIES, Membership, MembershipChange};
pub use node::{Proposed, RaftNode, TransferListener};
pub use prober::Prober;
#[cfg(test)]
pub use progress::Progress;
pub use proposer::Linger;
pub use replay::{Replayed, replay_whole_log};
pub use replicated::{Replicated, Succession};
pub use runtime::Scope;
pub use snapshots::Snapshots;
pub use store::{Store, Workers};
pub use transport::{
    Accepted, AddressBook, HandOffHint, Handshake, IdleTimes, Introduction, Link, PeerReports,
    Peers, Request, RollbackGuard, Tunnels,
};
pub use types::{LogId, MemberInfo};
pub use watermarks::SeenWatermarks;
