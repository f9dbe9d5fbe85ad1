//! Links between members.
//!
//! After the [handshake], the member that dialled sends [`Request`]s, one at a time. Each use has a
//! link to itself, so a heartbeat never waits behind entries or a snapshot.

// Imports point one way, down this list.
mod network;

mod peers;

mod file_transfer;
mod handshake;
mod laggards;

mod peer_reports;
mod tunnel;

mod message;

mod address_book;
mod idle_links;
mod key;
mod rollback_guard;

mod link;

pub use address_book::AddressBook;
pub use handshake::{Accepted, Handshake};
pub use link::{Link, PROGRESS_WITHIN, within};
pub use message::{AppendAnswer, HandOffHint, IdleTimes, Introduction, Request};
pub use network::{APPEND_WINDOW, Network, VOTE_WITHIN};
pub use peer_reports::PeerReports;
pub use peers::{Peers, Probe};
pub use rollback_guard::RollbackGuard;
pub use tunnel::Tunnels;
