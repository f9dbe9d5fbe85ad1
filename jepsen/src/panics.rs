//! Notes the first panic of a run, so that a failed assertion in any task becomes a violation.

use std::cell::RefCell;
use std::future::poll_fn;
use std::panic;
use std::sync::Once;
use std::task::{Poll, Waker};

thread_local! {
    /// A run has all its tasks on one thread, and other threads may be running other seeds.
    static FIRST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
    static WAITER: RefCell<Option<Waker>> = const { RefCell::new(None) };
}

/// Forgets this thread's earlier panics, and notes the next one.
pub fn watch() {
    static INSTALL_HOOK: Once = Once::new();
    INSTALL_HOOK.call_once(|| {
        let default_hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if first().is_none() {
                FIRST_PANIC.set(Some(format!("a task {info}").replace('\n', " ")));
            }
            if let Some(waiter) = WAITER.take() {
                waiter.wake();
            }
            default_hook(info);
        }));
    });
    FIRST_PANIC.set(None);
}

/// The message of this thread's first panic since [`watch`].
pub fn first() -> Option<String> {
    FIRST_PANIC.with_borrow(Clone::clone)
}

/// Waits for [`first`] to have a message. Only one task of a thread may wait.
pub async fn until_first() -> String {
    poll_fn(|cx| {
        WAITER.set(Some(cx.waker().clone()));
        first().map_or(Poll::Pending, Poll::Ready)
    })
    .await
}
