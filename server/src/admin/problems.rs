//! What is wrong with a member that still runs: a slow disk, a far peer, a lagging follower, or a
//! list of servers that differs from the voters.
//!
//! The log, the status and the metrics all show the one [`Diagnosis`] that is kept here.

use std::sync::Arc;
use std::time::Duration;

use paddock_proto::admin::Problem;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::diagnosis::{Change, Diagnosis, Signs};
use crate::Config;
use crate::cluster::membership::voters_difference;
use crate::raft::RaftNode;
use crate::storage::AsyncDir;

const CHECK_EVERY: Duration = Duration::from_millis(500);

pub struct Problems {
    config: Config,
    node: Arc<RaftNode>,
    files: AsyncDir,
    diagnosis: Mutex<Diagnosis>,
}

impl Problems {
    pub fn new(config: &Config, node: Arc<RaftNode>, files: AsyncDir) -> Self {
        Self { config: config.clone(), node, files, diagnosis: Mutex::default() }
    }

    pub fn list(&self) -> Vec<Problem> {
        self.diagnosis.lock().problems()
    }

    /// What the member measures at this moment.
    pub fn signs(&self) -> Signs {
        let membership = self.node.membership();
        let timing = &self.node.timing;
        let mut signs = Signs { fsync_time: timing.fsync_time(), ..Signs::default() };
        for member in membership.ids().filter(|member| member.server != self.config.id) {
            // Of a server's old self and its new one, only the new one answers.
            let round_trip = signs.round_trips.entry(member.server).or_default();
            *round_trip = round_trip.or(timing.round_trip(member));
            if membership.replication.matched_lengths.contains_key(&member) {
                let lag = signs.lags.entry(member.server).or_default();
                *lag = lag.or(membership.is_in_touch(member).then(|| membership.lag(member)));
            }
        }
        // A newcomer passes through old memberships as it catches up.
        if membership.contains(self.node.id()) {
            signs.voters_difference = voters_difference(&self.config, &membership.participants());
        }
        signs
    }

    /// Keeps the diagnosis up to date for as long as the member lives.
    pub async fn run(self: Arc<Self>) {
        // The checks must go on while the disk hangs, so they never wait for the file.
        tokio::join!(biased; self.keep_checking(), self.keep_noting_voters());
    }

    async fn keep_checking(&self) {
        loop {
            let signs = self.signs();
            let changes = self.diagnosis.lock().check(signs);
            for change in changes {
                let (Change::Began(line) | Change::Ended(line)) = change;
                // Whoever sees the beginning in the log must see the end too.
                tracing::warn!("{line}");
            }
            sleep(CHECK_EVERY).await;
        }
    }

    /// Notes the voters in a file, where a check of the configuration finds them without the log.
    async fn keep_noting_voters(&self) {
        let mut noted = None;
        loop {
            let membership = self.node.membership();
            let voters = membership.participants();
            if membership.contains(self.node.id()) && noted.as_ref() != Some(&voters) {
                noted = Some(voters.clone());
                if let Ok(Err(error)) = self.files.run(move |dir| dir.note_voters(&voters)).await {
                    tracing::warn!("`--check` will not know the present voters: {error}");
                }
            }
            sleep(CHECK_EVERY).await;
        }
    }
}
