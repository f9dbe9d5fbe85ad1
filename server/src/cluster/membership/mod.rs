//! Who is in the cluster, and how that changes.
//!
//! Every newcomer takes the same way in, whether it is an observer, a new server, or a server that
//! has lost its disk and so has a new member id:
//!
//! 1. It is added as a learner, by an operator's order or because it is a configured server.
//! 2. It catches up, from the log or from a snapshot.
//! 3. Unless it is an observer, it becomes a voter through joint consensus. The same change removes
//!    its old self, if it has one, so one server never has two votes in a set of voters.
//!
//! Each step is decided afresh from the membership in the log, so any later leader finishes what an
//! earlier one began. The [`decisions`] are pure, and the [`Reconciler`] acts on them.

pub mod decisions;
mod reconciler;

mod servers;

pub use reconciler::Reconciler;
pub use servers::{check_stored_voters, config_node_text, known_servers, voters_difference};
