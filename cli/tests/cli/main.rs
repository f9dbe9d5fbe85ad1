//! The `paddock` command, run as real processes.

mod cluster;
mod config;
mod copy;
mod crashes;
mod lock;
mod operations;
mod security;
mod support;
mod tree;
