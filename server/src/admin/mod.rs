//! What operators ask of a member, without a session.
//!
//! [`Operators`] serves Paddock's own requests on the client port: status, membership changes and
//! backups, some of which need the administrator's credential. [`Words`] answers ZooKeeper's
//! four-letter words there, so that existing monitoring keeps working. The HTTP port and the public
//! [`Server`](crate::Server) are built from the same parts.

// Imports point one way, down this list.
mod operator;
mod words;

mod backup;
mod cluster_status;
mod credential;
mod orders;

mod catch_up;
mod sessions;
mod state_hash;
mod status;

mod problems;
mod readiness;

mod diagnosis;

pub use backup::Backups;
pub use cluster_status::ClusterSurvey;
pub use credential::AdminCredential;
pub use diagnosis::{ProblemKind, Signs};
pub use operator::Operators;
pub use orders::Orders;
pub use problems::Problems;
pub use readiness::Readiness;
pub use state_hash::StateHashes;
pub use status::OwnStatus;
pub use words::Words;
