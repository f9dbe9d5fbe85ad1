//! Keeps openraft's events out of the host's log.
//!
//! openraft warns of every failed heartbeat, which is many times a second while a member is down.
//! A library may not touch the host's subscriber. So while a member calls into openraft, its thread
//! has another subscriber, which passes everything else on to the host's.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, OnceLock};

use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::{Interest, NoSubscriber};
use tracing::{Dispatch, Event, Metadata, Subscriber, dispatcher};

/// The default filters nothing.
#[derive(Clone, Default)]
pub struct LogFilter(Option<Arc<OnceLock<Dispatch>>>);

impl LogFilter {
    /// Filters for the caller's subscriber. If there is none yet, it filters for the first that a
    /// task of the member meets.
    pub fn without_openraft() -> Self {
        let filter = Self(Some(Arc::default()));
        filter.subscriber();
        filter
    }

    pub async fn apply<F: Future>(self, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|cx| self.apply_to_call(|| future.as_mut().poll(cx))).await
    }

    pub fn apply_to_call<T>(&self, call: impl FnOnce() -> T) -> T {
        match self.subscriber() {
            Some(subscriber) => dispatcher::with_default(subscriber, call),
            None => call(),
        }
    }

    fn subscriber(&self) -> Option<&Dispatch> {
        let cell = self.0.as_ref()?;
        cell.get().or_else(|| {
            let host = dispatcher::get_default(Dispatch::clone);
            let is_missing = host.is::<NoSubscriber>();
            (!is_missing).then(|| cell.get_or_init(|| Dispatch::new(WithoutOpenraft { host })))
        })
    }
}

struct WithoutOpenraft {
    host: Dispatch,
}

fn is_openrafts(metadata: &Metadata<'_>) -> bool {
    metadata.target().starts_with("openraft")
}

impl Subscriber for WithoutOpenraft {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_openrafts(metadata) {
            Interest::never()
        } else {
            self.host.register_callsite(metadata)
        }
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        !is_openrafts(metadata) && self.host.enabled(metadata)
    }

    /// The process has the highest level that any subscriber hints at, which must stay the host's.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::OFF)
    }

    fn event(&self, event: &Event<'_>) {
        self.host.event(event);
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.host.new_span(span)
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        self.host.record(span, values);
    }

    fn record_follows_from(&self, span: &Id, follows: &Id) {
        self.host.record_follows_from(span, follows);
    }

    fn enter(&self, span: &Id) {
        self.host.enter(span);
    }

    fn exit(&self, span: &Id) {
        self.host.exit(span);
    }

    fn clone_span(&self, span: &Id) -> Id {
        self.host.clone_span(span)
    }

    fn try_close(&self, span: Id) -> bool {
        self.host.try_close(span)
    }
}
