//! The total of all balances never changes.

use std::time::Duration;

use super::{Doubt, Verdict, successes, violation};
use crate::history::Operation;

pub const ACCOUNTS: u64 = 4;
pub const OPENING_BALANCE: i64 = 100;

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    let mut last_good = None;
    for read in successes(operations, "read") {
        let total: i128 = read.output::<Vec<i64>>()?.into_iter().map(i128::from).sum();
        if total != (ACCOUNTS as i64 * OPENING_BALANCE).into() {
            return violation(
                format!("the balances add up to {total}"),
                last_good.into_iter().chain([read]),
            );
        }
        last_good = Some(read);
    }
    last_good.map(drop).ok_or(Doubt::NoVerdict("the balances were never read".into()))
}
