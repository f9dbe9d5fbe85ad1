//! The history of a run as it grows, with the run's clock and its time limit.
//!
//! All processes run on one thread. They record an invocation before they send anything, and a
//! completion after they have the result. So if one operation's completion comes before another's
//! invocation in the history, it did so in real time too. Every checker relies on that.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::history::{Event, Point};
use crate::observer::Observer;

/// How soon a long sleep notices that the time is up.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Recorder {
    began: Instant,
    events: RefCell<Vec<Event>>,
    is_running: Cell<bool>,
    wants_faults: Cell<bool>,
    /// Only a simulation has one.
    pub observer: Option<Rc<Observer>>,
}

impl Recorder {
    pub fn start() -> Self {
        Self {
            began: Instant::now(),
            events: RefCell::default(),
            is_running: Cell::new(true),
            wants_faults: Cell::new(true),
            observer: None,
        }
    }

    pub fn with_observer(self, observer: Rc<Observer>) -> Self {
        Self { observer: Some(observer), ..self }
    }

    /// The line of the last event, and the present time.
    pub fn now(&self) -> Point {
        Point { line: self.events.borrow().len(), micros: self.began.elapsed().as_micros() as u64 }
    }

    pub fn record(&self, event: Event) {
        self.events.borrow_mut().push(event);
    }

    pub fn events(&self) -> Ref<'_, Vec<Event>> {
        self.events.borrow()
    }

    pub fn take_events(&self) -> Vec<Event> {
        self.events.take()
    }

    /// Whether the nemesis should begin new faults.
    pub fn wants_faults(&self) -> bool {
        self.is_running() && self.wants_faults.get()
    }

    pub fn stop_faults(&self) {
        self.wants_faults.set(false);
    }

    /// Whether processes should begin new operations.
    pub fn is_running(&self) -> bool {
        self.is_running.get()
    }

    /// Says that the time is up. Events are still recorded afterwards.
    pub fn stop_running(&self) {
        self.is_running.set(false);
    }

    /// Sleeps for `time`, or until the run's time is up. Returns whether the run goes on.
    pub async fn sleep_while_running(&self, time: Duration) -> bool {
        let end = Instant::now() + time;
        while self.is_running() && Instant::now() < end {
            sleep((end - Instant::now()).min(POLL_INTERVAL)).await;
        }
        self.is_running()
    }
}
