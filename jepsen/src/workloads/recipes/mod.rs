//! The recipes that are not locks, side by side. Each process uses one of them.

mod barrier;
mod counter;
mod group;

use super::workload::{Category, NO_FINAL_PHASE, Workload};
use super::znodes::ensure_root;
use crate::checkers::recipes::check;
use crate::process::Process;

pub const RECIPES: Workload = Workload {
    name: "recipes",
    category: Category::PaddockOnly,
    concurrency: 10,
    main_phase: |process| Box::pin(run(process)),
    final_phase: NO_FINAL_PHASE,
    checker: check,
};

async fn run(process: &Process) {
    let client = process.connect().await;
    ensure_root(process, &client).await;
    match process.index {
        0..3 => counter::count(process, &client).await,
        3..7 => barrier::keep_arriving(process, &client).await,
        7 => group::observe(process, &client).await,
        _ => group::keep_joining(process, &client).await,
    }
}
