//! **Property:** transactions are atomic and isolated, so the accounts' total never changes.
//!
//! **Why the check is sound:** a transfer keeps the total whether it commits or not, so its outcome
//! does not matter. A successful `read` shows all balances as they were at one moment, because it
//! ends with a transaction that checks every account's version. Any other total can therefore come
//! only from a transaction that was applied in part, or whose version checks were ignored.

use std::time::Duration;

use super::select::successes;
use crate::history::Operation;
use crate::verdict::{Verdict, no_verdict, violation};

pub const ACCOUNTS: u64 = 4;
pub const OPENING_BALANCE: i64 = 100;
const TOTAL: i128 = ACCOUNTS as i128 * OPENING_BALANCE as i128;

pub fn check(operations: &[&Operation], _: Duration) -> Verdict {
    let mut last_good_read = None;
    for read in successes(operations, "read") {
        let balances: Vec<i64> = read.output()?;
        let total: i128 = balances.into_iter().map(i128::from).sum();
        if total != TOTAL {
            let evidence = last_good_read.into_iter().chain([read]);
            return violation(
                format!("the balances add up to {total} instead of {TOTAL}"),
                evidence,
            );
        }
        last_good_read = Some(read);
    }
    if last_good_read.is_none() {
        return no_verdict("the balances were never read");
    }
    Ok(())
}
