//! Counts of requests and how long they took, cheap enough to keep for every one.

use std::time::Duration;

use paddock_platform::Moment;

/// What one outbox holds. Latency is worked out when it is released, with one look at the clock.
#[derive(Default)]
pub struct Tally {
    events: u64,
    replies: u32,
    first_and_last_asked: Option<(Moment, Moment)>,
    /// The sum, over the replies, of how long after the first each was asked for.
    asked_later: Duration,
}

impl Tally {
    pub fn count_event(&mut self) {
        self.events += 1;
    }

    pub fn count_reply(&mut self, asked: Moment) {
        let (first, last) = self.first_and_last_asked.get_or_insert((asked, asked));
        self.replies += 1;
        if asked != *first {
            *last = asked.max(*last);
            self.asked_later += asked.since(*first);
        }
    }
}

#[derive(Clone, Default)]
pub struct Traffic {
    pub events: u64,
    pub replies: u64,
    pub shortest: Option<Duration>,
    pub longest: Duration,
    pub total: Duration,
}

impl Traffic {
    pub fn add(&mut self, sent: &Tally, now: Moment) {
        self.events += sent.events;
        let Some((first, last)) = sent.first_and_last_asked else { return };
        self.replies += u64::from(sent.replies);
        self.shortest = Some(now.since(last).min(self.shortest.unwrap_or(Duration::MAX)));
        self.longest = self.longest.max(now.since(first));
        self.total += (now.since(first) * sent.replies).saturating_sub(sent.asked_later);
    }
}
