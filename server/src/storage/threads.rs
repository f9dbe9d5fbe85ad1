//! Ways to keep blocking work off the runtime, when it is a drop or when no member is running.

use std::io;
use std::ops::Deref;
use std::sync::Arc;

use paddock_platform::{Disk, Worker};

/// Runs blocking work on an I/O thread that is started for it, and has ended when this returns.
pub async fn on_own_thread<T: Send + 'static>(
    disk: &dyn Disk,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let thread = disk.worker("paddock-files")?;
    let result = thread.run(work).await;
    thread.stop().await;
    result
}

/// Sends its value to an I/O thread to be dropped, whichever thread or cancelled future lets go of
/// it.
pub struct DroppedOn<T: Send + 'static> {
    value: Option<T>,
    thread: Arc<dyn Worker>,
}

impl<T: Send + 'static> DroppedOn<T> {
    pub fn new(thread: &Arc<dyn Worker>, value: T) -> Self {
        Self { value: Some(value), thread: thread.clone() }
    }
}

impl<T: Send + 'static> Deref for DroppedOn<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("only the drop takes the value")
    }
}

impl<T: Send + 'static> Drop for DroppedOn<T> {
    fn drop(&mut self) {
        self.thread.dispose(Box::new(self.value.take()));
    }
}
