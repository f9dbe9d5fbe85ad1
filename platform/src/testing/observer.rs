//! The hook through which a simulation watches for rare states, and asks for rare branches and
//! small limits.
//!
//! An observer belongs to one thread, as a simulation does. Production installs none.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::{RareBranch, RareState, SmallLimit};

thread_local! {
    static OBSERVER: RefCell<Option<Rc<dyn Observer>>> = const { RefCell::new(None) };
}

/// A simulation, as the marks in the server and the client see it. They call it with their locks
/// held, so it must not call them back.
pub trait Observer {
    /// Is told that the running task has entered a state.
    fn enter(&self, state: RareState);

    /// Whether the running task takes a branch this time.
    fn takes(&self, branch: RareBranch) -> bool;

    /// How long a branch waits, if it is a delay and has been taken.
    fn draw_delay(&self) -> Duration;

    /// The value that replaces a limit at present, if any does.
    fn limit(&self, limit: SmallLimit) -> Option<u32>;
}

/// Gives this thread an observer, or with `None` takes it away.
pub fn set_observer(observer: Option<Rc<dyn Observer>>) {
    OBSERVER.set(observer);
}

/// Gives the default unless this thread has an observer.
pub(super) fn ask<T: Default>(question: impl FnOnce(&dyn Observer) -> T) -> T {
    let answer = OBSERVER.try_with(|observer| observer.borrow().as_deref().map(question));
    answer.ok().flatten().unwrap_or_default()
}
