//! The load generators. Each takes a [`Round`], sets up its znodes or keys, runs for the round's
//! time, and returns a [`Measurement`](crate::meter::Measurement). Setting up and cleaning up are
//! not measured. A [`neighbour`] measures nothing, and the [`bystander`] measures its own waits.

pub mod bystander;
pub mod classic_lock;
pub mod command;
pub mod etcd;
mod exclusion;
pub mod fan_out;
pub mod java;
pub mod neighbour;
pub mod redis;
pub mod requests;
mod round;
pub mod rust_client;

pub use round::{Round, Shape};
