//! Every compared row, in the order of the table. To add a row, add a line to [`all`].

use paddock_client::Client;

use crate::loads::classic_lock::Fairness::{Fair, Unfair};
use crate::loads::fan_out::WatchKind::{OneShot, PersistentRecursive};
use crate::loads::java::JavaCall;
use crate::loads::requests::Step::{self, *};
use crate::loads::rust_client::Call;
use crate::systems::Environment::{FiveMembers, SlowDisk, SlowLinks};
use crate::systems::System;
use crate::workload::Load::*;
use crate::workload::Workload;

const MOSTLY_READS: &[Step] = &[Get, Get, Get, Get, Set, Get, Get, Get, Get, Get];

const FAIR_LOCK: Call = Call::ExclusiveLock(Client::fair_lock);
const UNFAIR_LOCK: Call = Call::ExclusiveLock(Client::unfair_lock);
const WRITE_LOCK: Call = Call::ExclusiveLock(|client, path| client.rw_lock(path).write());
const ELECTION: Call = Call::ExclusiveLock(|client, path| client.election(path).candidate("me"));
const READ_LOCK: Call = Call::SharedLock(|client, path| client.rw_lock(path).read());
const SEMAPHORE_OF_FOUR: Call = Call::SharedLock(|client, path| client.semaphore(path, 4));

/// The two numbers in a line are the connections, and the operations that each keeps in flight.
///
/// Neighbouring rows with the same environment and peer share their clusters, so keep such rows
/// together.
#[rustfmt::skip]
pub fn all() -> Vec<Workload> {
    let row = Workload::new;
    vec![
        // The rows with targets.
        row("setData, 30 × 100", Throughput(&[Set]), 30, 100).with_target(10.0),
        row("create and delete, 30 × 100", Throughput(&[CreateSibling, DeleteSibling]), 30, 100).with_target(10.0),
        row("getData, 30 × 100", Throughput(&[Get]), 30, 100).with_target(10.0),
        row("90% reads, 30 × 100", Throughput(MOSTLY_READS), 30, 100).with_target(10.0),
        row("setData, 60 × 1", Throughput(&[Set]), 60, 1).with_target(2.5),
        row("getData, 60 × 1", Throughput(&[Get]), 60, 1).with_target(2.0),
        row("sync then getData, 60 × 1", Throughput(&[Sync, Get]), 60, 1).with_target(2.0),
        row("one writer, median latency", Latency(&[Set]), 1, 1).with_target(1.5),
        row("setData of 100 kB, 6 × 4", Throughput(&[Set]), 6, 4).with_value_bytes(100_000).with_target(2.0),
        row("one change to 500 watchers", FanOut(OneShot), 500, 1).with_target(2.0),
        row("fair lock, 1 contender", AgainstCurator(FAIR_LOCK), 1, 1).with_target(3.0),
        row("fair lock, 16 contenders", AgainstCurator(FAIR_LOCK), 16, 1).with_target(8.0),
        row("fair lock, 256 contenders", AgainstCurator(FAIR_LOCK), 256, 1).with_target(20.0),
        row("classic fair recipe, 16 contenders", ClassicLock(Fair), 16, 1).with_target(1.5),
        row("classic unfair recipe, 16 contenders", ClassicLock(Unfair), 16, 1).with_target(1.5),

        // The recipes.
        row("fair lock with `run`, 1 contender", AgainstCurator(Call::Run(Client::fair_lock)), 1, 1),
        row("fair lock with `run`, 16 contenders", AgainstCurator(Call::Run(Client::fair_lock)), 16, 1),
        row("fair lock, 10,000 waiters", Recipe(FAIR_LOCK), 100, 100),
        row("10,000 different locks", Recipe(Call::UncontendedLock), 100, 100),
        row("fair lock, 3 × 64", Recipe(FAIR_LOCK), 3, 64),
        row("unfair lock, 1,000 tasks on one client", Recipe(UNFAIR_LOCK), 1, 1000),
        row("unfair lock with `run`, 16 × 1", Recipe(Call::Run(Client::unfair_lock)), 16, 1),
        row("unfair lock with `run`, 3 × 64", Recipe(Call::Run(Client::unfair_lock)), 3, 64),
        row("fair lock with work, 16 × 1", Recipe(Call::WorkAndPause(Client::fair_lock)), 16, 1),
        row("unfair lock with work, 16 × 1", Recipe(Call::WorkAndPause(Client::unfair_lock)), 16, 1),
        row("fair lock with work, 3 × 64", Recipe(Call::WorkAndPause(Client::fair_lock)), 3, 64),
        row("unfair lock with work, 3 × 64", Recipe(Call::WorkAndPause(Client::unfair_lock)), 3, 64),
        row("write lock, 16 contenders", Recipe(WRITE_LOCK), 16, 1),
        row("read-write lock, 4 writers and 12 readers", Recipe(Call::ReadOrWrite), 16, 1),
        row("set of three locks, 1 contender", Recipe(Call::SetOfThree), 1, 1),
        row("set of three locks, 16 contenders", Recipe(Call::SetOfThree), 16, 1),
        row("read lock, 16 contenders", Recipe(READ_LOCK), 16, 1),
        row("semaphore of 4, 16 contenders", Recipe(SEMAPHORE_OF_FOUR), 16, 1),
        row("election, 16 candidates", Recipe(ELECTION), 16, 1),
        row("work queue of 10 jobs, 4 workers", Recipe(Call::CycleJob { backlog: 10 }), 4, 1),
        row("work queue of 100,000 jobs, 4 workers", Recipe(Call::CycleJob { backlog: 100_000 }), 4, 1),
        row("counter, 16 clients", Recipe(Call::AddToCounter), 16, 1),
        row("counter, 256 clients", Recipe(Call::AddToCounter), 256, 1),
        row("barrier of 2, 16 clients", Recipe(Call::BarrierOfTwo), 16, 1),
        row("joining a group, 16 clients", Recipe(Call::JoinGroup), 16, 1),

        // The other requests, and extreme sizes.
        row("exists, 30 × 100", Throughput(&[Exists]), 30, 100),
        row("getACL, 30 × 100", Throughput(&[GetAcl]), 30, 100),
        row("setACL, 30 × 100", Throughput(&[SetAcl]), 30, 100),
        row("TTL create and delete, 30 × 100", Throughput(&[CreateSiblingWithTtl, DeleteSibling]), 30, 100),
        row("multiRead of ten, 30 × 100", Throughput(&[MultiReadOfTen]), 30, 100),
        row("getAllChildrenNumber, 30 × 100", Throughput(&[CountDescendants]), 30, 100),
        row("getEphemerals, 30 × 100", Throughput(&[ListEphemerals]), 30, 100),
        row("whoAmI, 30 × 100", Throughput(&[WhoAmI]), 30, 100),
        row("setData of nothing, 30 × 100", Throughput(&[Set]), 30, 100).with_value_bytes(0),
        row("setData of 1 MB, 3 × 2", Throughput(&[Set]), 3, 2).with_value_bytes(1_000_000),
        row("getData of 1 MB, 3 × 2", Throughput(&[Get]), 3, 2).with_value_bytes(1_000_000),
        row("getData 100 deep, 30 × 100", Throughput(&[GetDeepPath]), 30, 100),
        row("listing 100,000 children", Throughput(&[ListManyChildren]), 1, 1),
        row("multi of 1,000 steps, 6 × 2", Throughput(&[MultiOfThousandSets]), 6, 2),
        row("one change to 500 recursive watchers", FanOut(PersistentRecursive), 500, 1),
        row("90% reads, 5,000 connections", Throughput(MOSTLY_READS), 5000, 1),

        // The clients that users have.
        row("Rust client: set, 30 × 100", RustClient(Call::Set), 30, 100),
        row("Rust client: linearizable get, 30 × 100", RustClient(Call::LinearizableGet), 30, 100),
        row("Rust client: local get, 30 × 100", RustClient(Call::LocalGet), 30, 100),
        row("Java client: set, 6 × 500", JavaClient(JavaCall::Set), 6, 500),
        row("Java client: get, 6 × 500", JavaClient(JavaCall::Get), 6, 500),
        row("Java client: Curator's mutex, 16 contenders", JavaClient(JavaCall::Mutex), 16, 1),
        row("command: get", Command("get NODE"), 1, 1),
        row("command: set", Command("set NODE value"), 1, 1),
        row("command: lock", Command("lock NODE -- true"), 1, 1),

        // Other environments.
        row("five members: setData, 30 × 100", Throughput(&[Set]), 30, 100).within(FiveMembers),
        row("five members: one writer", Latency(&[Set]), 1, 1).within(FiveMembers),
        row("five members: fair lock, 16 contenders", AgainstCurator(FAIR_LOCK), 16, 1).within(FiveMembers),
        row("2 ms syncs: setData, 30 × 100", Throughput(&[Set]), 30, 100).within(SlowDisk),
        row("2 ms syncs: one writer", Latency(&[Set]), 1, 1).within(SlowDisk),
        row("2 ms syncs: fair lock, 16 contenders", AgainstCurator(FAIR_LOCK), 16, 1).within(SlowDisk),
        row("1 ms between members: setData, 30 × 100", Throughput(&[Set]), 30, 100).within(SlowLinks),
        row("1 ms between members: one writer", Latency(&[Set]), 1, 1).within(SlowLinks),
        row("1 ms between members: fair lock, 16 contenders", AgainstCurator(FAIR_LOCK), 16, 1).within(SlowLinks),

        // Other peers.
        row("etcd: writes, 30 × 100", Throughput(&[Set]), 30, 100).against(System::Etcd),
        row("etcd: lock, 1 contender", Recipe(FAIR_LOCK), 1, 1).against(System::Etcd),
        row("etcd: lock, 16 contenders", Recipe(FAIR_LOCK), 16, 1).against(System::Etcd),
        row("Redis: lock, 1 contender", Recipe(FAIR_LOCK), 1, 1).against(System::Redis),
        row("Redis: lock, 16 contenders", Recipe(FAIR_LOCK), 16, 1).against(System::Redis),
        row("Redis: lock, 256 contenders", Recipe(FAIR_LOCK), 256, 1).against(System::Redis),
        row("Redis at its best: unfair lock, 1 × 1", AgainstLoneContender(UNFAIR_LOCK), 1, 1).against(System::Redis).with_target(2.0),
        row("Redis at its best: unfair lock, 3 × 64", AgainstLoneContender(UNFAIR_LOCK), 3, 64).against(System::Redis).with_target(5.0),
        row("Redis at its best: unfair lock, 16 × 1", AgainstLoneContender(UNFAIR_LOCK), 16, 1).against(System::Redis).with_target(2.0),
        row("Redis at its best: unfair lock, 256 × 1", AgainstLoneContender(UNFAIR_LOCK), 256, 1).against(System::Redis).with_target(1.0),
    ]
}

/// The load of the first row, with which other suites keep a cluster busy.
pub fn pipelined_writes() -> Workload {
    Workload::new("pipelined writes", Throughput(&[Set]), 30, 100)
}
