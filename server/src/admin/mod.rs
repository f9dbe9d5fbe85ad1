//! What operators ask of a member over its client port, without a session.
//!
//! [`Operators`] serves Paddock's own requests, some of which need the administrator's credential.
//! [`Words`] answers ZooKeeper's four-letter words, so that existing monitoring keeps working.

mod operator;
mod words;

pub use operator::Operators;
pub use words::Words;
