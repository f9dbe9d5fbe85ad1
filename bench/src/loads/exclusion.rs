//! The critical section of every lock load. A fast lock counts for nothing if it lets two holders
//! in.

use std::cell::Cell;

use anyhow::{Result, ensure};

#[derive(Default)]
pub struct CriticalSection {
    is_occupied: Cell<bool>,
}

impl CriticalSection {
    /// Enters and leaves at once. This fails if another contender is inside.
    pub async fn pass_through(&self) -> Result<()> {
        ensure!(!self.is_occupied.get(), "two contenders held the lock at once");
        self.is_occupied.set(true);
        // Any other contender that has been granted the lock gets to run here, and is caught.
        tokio::task::yield_now().await;
        self.is_occupied.set(false);
        Ok(())
    }
}
