//! A measured time that follows a lasting change at once, and ignores a single outlier.

use std::time::Duration;

/// The last three samples of a time.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecentTimes(Option<[Duration; 3]>);

impl RecentTimes {
    pub fn record(&mut self, sample: Duration) {
        let [_, older, newer] = self.0.unwrap_or([sample; 3]);
        self.0 = Some([older, newer, sample]);
    }

    /// The median, or zero before the first sample.
    pub fn typical(&self) -> Duration {
        let mut samples = self.0.unwrap_or_default();
        samples.sort_unstable();
        samples[1]
    }

    /// The least, which a lasting change raises only with its third sample.
    pub fn quickest(&self) -> Duration {
        self.0.into_iter().flatten().min().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_sample_counts_alone_and_later_it_takes_two() {
        let mut times = RecentTimes::default();
        let typical_after = |millis| {
            times.record(Duration::from_millis(millis));
            times.typical().as_millis()
        };
        let typical = [500, 1, 1, 9000, 1, 1, 700, 800].map(typical_after);
        assert_eq!(typical, [500, 500, 1, 1, 1, 1, 1, 700]);
    }
}
