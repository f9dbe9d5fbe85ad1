//! Tests of what the harness makes of mistakes in a user's workload.

use clap::Parser;

use crate::history::{self, EventType, NO_KEY};
use crate::options::{Arguments, Command};
use crate::plan::Plan;
use crate::process::Process;
use crate::runner::Record;
use crate::workloads::{Workload, check_names};

fn simulate(workload: &'static Workload) -> Record {
    let arguments = ["", "sim", "--time=10ms", "--nodes=1", "--fault=pause-clients"];
    let Command::Sim(options) = Arguments::parse_from(arguments).command else { unreachable!() };
    super::run(&Plan { workloads: vec![workload], ..options.plan(1) }).record
}

#[test]
fn an_operation_that_is_dropped_or_overtaken_has_an_unknown_outcome() {
    async fn run(process: &Process) {
        let _ = process.invoke("dropped", NO_KEY, ());
        let overtaken = process.invoke("overtaken", NO_KEY, ());
        let last = process.invoke("last", NO_KEY, ());
        overtaken.fail("this comes too late");
        last.ok(());
    }
    const CARELESS: Workload =
        Workload::new("careless", |process| Box::pin(run(process)), |_, _| Ok(())).processes(1);
    let operations = history::operations(&simulate(&CARELESS).events);
    let own = operations.iter().filter(|operation| operation.is_of(CARELESS.name));
    let outcomes: Vec<_> = own.map(|operation| operation.outcome).collect();
    assert_eq!(outcomes, [EventType::Info, EventType::Info, EventType::Ok]);
}

#[test]
fn a_name_that_is_no_znodes_or_is_taken_is_refused() {
    let named = |name| Workload::new(name, |_| Box::pin(async {}), |_, _| Ok(()));
    assert!(check_names(&[named("my-queue_2"), named("set")]).is_ok());
    for name in ["", "..", "a/b", "a,b", "-a", "nemesis", "restore", "twice"] {
        assert!(check_names(&[named("twice"), named(name)]).is_err(), "{name:?}");
    }
}
