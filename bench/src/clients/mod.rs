//! A small client for each system's protocol. These cost little, so a load measures mostly the
//! server.

pub mod etcd;
pub mod raw;
pub mod redis;
