//! The workloads. Each generates operations and performs them; its checker sees only the history.

mod bank;
mod hand_off;
mod lock;
mod register;
mod sessions;
mod set;
mod stock;
mod watches;

use futures_util::future::LocalBoxFuture;
use paddock_client::{Client, CreateMode, ErrorCode};

use crate::checkers::{self, Checker};
use crate::process::Process;

type Activity = for<'a> fn(&'a Process) -> LocalBoxFuture<'a, ()>;

pub struct Workload {
    pub name: &'static str,
    pub needs: Needs,
    pub processes: u64,
    /// What each process does until the run ends.
    pub work: Activity,
    /// What one more process does after that, when the faults have stopped.
    pub conclude: Activity,
    pub check: Checker,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    /// It runs against ZooKeeper too.
    PlainOperations,
    Paddock,
    /// It is wrong on purpose, and runs only when it is named.
    ToBeCaught,
}

macro_rules! workloads {
    ($($name:literal, $needs:ident, $processes:literal: $work:path $(, $argument:expr)?; $conclude:path; $check:path;)*) => {
        pub const ALL: &[Workload] = &[$(Workload {
            name: $name,
            needs: Needs::$needs,
            processes: $processes,
            work: |process| Box::pin($work(process $(, $argument)?)),
            conclude: |process| Box::pin($conclude(process)),
            check: $check,
        }),*];
    };
}

workloads! {
    "register", PlainOperations, 4: register::work, register::Reads::Linearizable; nothing; checkers::register::check;
    "set", PlainOperations, 3: set::work; set::conclude; checkers::set::check;
    "bank", PlainOperations, 3: bank::work; bank::conclude; checkers::bank::check;
    "sessions", PlainOperations, 12: sessions::work; sessions::conclude; checkers::sessions::check;
    "watches", PlainOperations, 3: watches::work; nothing; checkers::watches::check;
    "stock", PlainOperations, 3: stock::work; nothing; checkers::stock::check;
    "fair-lock", Paddock, 4: lock::work, lock::Style::Fair; lock::conclude; checkers::lock::check;
    "unfair-lock", Paddock, 4: lock::work, lock::Style::Unfair; lock::conclude; checkers::lock::check;
    "rw-lock", Paddock, 4: lock::work, lock::Style::ReadWrite; lock::conclude; checkers::lock::check;
    "semaphore", Paddock, 5: lock::work, lock::Style::Semaphore; lock::conclude; checkers::lock::check;
    "hand-off", Paddock, 5: hand_off::work; lock::conclude; checkers::lock::check;
    "local-reads", ToBeCaught, 5: register::work, register::Reads::Local; nothing; checkers::register::check;
    "unfenced-counter", ToBeCaught, 3: lock::work, lock::Style::Unfenced; lock::conclude; checkers::lock::check;
}

pub fn named(name: &str) -> Option<&'static Workload> {
    ALL.iter().find(|workload| workload.name == name)
}

async fn nothing(_: &Process) {}

/// Makes the workload's root and these children of it, unless they are there.
async fn ensure_nodes(process: &Process, client: &Client, names: &[String], data: &str) {
    let children = names.iter().map(|name| (process.path(name), data));
    for (path, data) in [(process.root(), "")].into_iter().chain(children) {
        let create = async || match client.create(&path, data, CreateMode::Persistent).await {
            Err(error) if error.code() != Some(ErrorCode::NodeExists) => Err(error),
            _ => Ok(()),
        };
        process.persist(create).await;
    }
}

/// A node's data as a number. An empty node holds none.
fn number<T: std::str::FromStr>(data: &[u8]) -> Option<T> {
    str::from_utf8(data).ok()?.parse().ok()
}
