//! Notes panics in the product's tasks, such as failed assertions, so that they become violations.

use std::cell::RefCell;
use std::panic;
use std::sync::Once;

thread_local! {
    /// A run has all its tasks on one thread.
    static FIRST: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Forgets this thread's earlier panics, and notes the next one.
pub fn watch() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let message = format!("a task {info}").replace('\n', " ");
            FIRST.with_borrow_mut(|first| _ = first.get_or_insert(message));
            print(info);
        }));
    });
    FIRST.take();
}

pub fn first() -> Option<String> {
    FIRST.with_borrow(Clone::clone)
}
