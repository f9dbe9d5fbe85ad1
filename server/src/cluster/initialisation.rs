//! Initialisation: the step that opens a newly bootstrapped cluster to clients.
//!
//! The leader draws the administrator's credential and puts it in the log, with the other cluster
//! settings. A member serves clients only once it has applied that.
//!
//! A cluster that replaces another first waits until the old cluster's leases have lapsed, since
//! holders of the old locks trust them until then. It knows that it replaces one from its bootstrap
//! snapshot, or else from any member that has served clients before or has met an initialised
//! cluster.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, io};

use paddock_platform::{Clock, Moment, Random, planted_bug};
use paddock_proto::Password;
use tokio::sync::SetOnce;
use tokio::time::sleep;

use crate::Config;
use crate::config::Secret;
use crate::raft::{PeerReports, RaftNode, Replicated};
use crate::state::Command;
use crate::storage::AsyncDir;

/// The default `maxSessionTimeout`. A far higher setting would keep a restored cluster closed for
/// hours, so a longer lease is waited for only if the old state shows that one was ever granted.
const LONGEST_USUAL_LEASE: Duration = Duration::from_secs(60);

const FIRST_WARNING_AFTER: Duration = Duration::from_millis(250);
const MIN_TIME_BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

/// How long to wait for sessions that no state records: those that were opened after a backup was
/// taken, or that a survivor missed.
pub fn unrecorded_lease_bound(max_session_timeout: Duration) -> Duration {
    LONGEST_USUAL_LEASE.min(max_session_timeout)
}

/// A cluster's wait for the leases of the cluster that it replaces. It displays as advice to an
/// operator.
#[derive(Debug)]
pub struct LeaseWait {
    pub time_left: Duration,
    has_bootstrap_snapshot: bool,
}

impl fmt::Display for LeaseWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.time_left.as_millis().div_ceil(1000);
        write!(
            f,
            "the cluster is closed for {seconds} s more, until the old cluster's locks have lapsed: "
        )?;
        f.write_str(if self.has_bootstrap_snapshot {
            "it was restored, recovered or imported. To wait less, do that again with `--lease-wait`"
        } else {
            "it has formed from emptied members, and has none of the old data. To skip the wait, \
             stop them all and remove each `paddock.served`"
        })
    }
}

pub struct Initialisation {
    node: Arc<RaftNode>,
    replicated: Arc<Replicated>,
    reports: Arc<PeerReports>,
    files: AsyncDir,
    clock: Arc<dyn Clock>,
    random: Arc<dyn Random>,
    max_session_timeout: Duration,
    max_tree_bytes: usize,
    /// A member that is configured with a credential does not store the drawn one.
    stores_token: bool,
    /// When this member first saw the cluster bootstrapped and not yet initialised. The old cluster
    /// had stopped by then, so the wait for its leases counts from this.
    bootstrapped_by: OnceLock<Moment>,
    /// The drawn credential. It is set when this member may serve clients.
    token: SetOnce<Secret>,
}

impl Initialisation {
    pub fn new(
        config: &Config,
        node: Arc<RaftNode>,
        replicated: Arc<Replicated>,
        reports: Arc<PeerReports>,
        files: AsyncDir,
    ) -> Self {
        let max_session_timeout = *config.session_timeouts.end();
        if files.dir.has_served {
            reports.note_possible_lease(max_session_timeout);
        }
        Self {
            node,
            replicated,
            reports,
            files,
            clock: config.platform.clock.clone(),
            random: config.platform.random.clone(),
            max_session_timeout,
            max_tree_bytes: config.max_tree_bytes,
            stores_token: config.admin_token.is_none(),
            bootstrapped_by: OnceLock::new(),
            token: SetOnce::new(),
        }
    }

    /// Follows the initialisation on this member, and returns when it is done.
    pub async fn run(&self) -> io::Result<()> {
        tokio::select! {
            biased;
            finished = self.finish() => finished,
            never = self.warn_while_waiting() => match never {},
        }
    }

    pub fn is_done(&self) -> bool {
        self.token.initialized()
    }

    pub async fn until_done(&self) {
        self.token.wait().await;
    }

    /// The credential that the cluster drew, once the initialisation is done.
    pub fn drawn_token(&self) -> Option<&Secret> {
        self.token.get()
    }

    /// The wait for old leases, if the cluster is in one. The initialisation may be in a part of
    /// the log that this member has yet to apply. So it can tell only if it is in touch with a
    /// leader, and no other member has reported the initialisation.
    pub fn lease_wait(&self) -> Option<LeaseWait> {
        let wait = self.lease_wait_by_own_state()?;
        let is_reported = self.reports.initialised_cluster() == self.files.dir.cluster();
        (self.node.role().is_some() && !is_reported).then_some(wait)
    }

    /// The leader's command that initialises the cluster or changes its settings, if one is due.
    pub(super) fn settings_update(&self) -> Option<Command<'static>> {
        let settings = self.replicated.state.read().settings();
        let is_up_to_date = settings.max_tree_bytes == Some(self.max_tree_bytes);
        if is_up_to_date || self.lease_wait_by_own_state().is_some() {
            return None;
        }
        // Apply keeps the first token that it is given, and ignores those of later updates.
        let token = Password(self.random.u128().to_be_bytes());
        Some(Command::SetSettings { token, max_tree_bytes: self.max_tree_bytes })
    }

    fn lease_wait_by_own_state(&self) -> Option<LeaseWait> {
        let state = self.replicated.state.read();
        let settings = state.settings();
        let is_bootstrapped = self.replicated.last_applied().is_some();
        if !is_bootstrapped || settings.token.is_some() {
            return None;
        }
        planted_bug!(RestoreWithoutLeaseWait => return None);
        let now = self.clock.now();
        let waited = now.since(*self.bootstrapped_by.get_or_init(|| now));

        let recorded = settings.old_leases_ms.map(|millis| Duration::from_millis(millis.into()));
        let longest_lease = match recorded {
            Some(lease) if state.predecessors().are_leases_known => lease,
            Some(lease) => lease.max(unrecorded_lease_bound(self.max_session_timeout)),
            None => self.reports.longest_lease()?,
        };
        let time_left = longest_lease.saturating_sub(waited);
        let has_bootstrap_snapshot = recorded.is_some();
        (!time_left.is_zero()).then_some(LeaseWait { time_left, has_bootstrap_snapshot })
    }

    async fn finish(&self) -> io::Result<()> {
        let Password(drawn) = self.until_token_is_applied().await;
        let token = format!("{:032x}", u128::from_be_bytes(drawn));
        if self.stores_token {
            let token = token.clone();
            self.files.run(move |dir| dir.store_admin_token(&token)).await??;
        }
        if let Some(cluster) = self.files.dir.cluster() {
            self.reports.note_initialised(cluster);
        }
        // This member is about to grant leases, which any cluster that replaces this one must wait
        // out.
        self.reports.note_possible_lease(self.max_session_timeout);
        if !self.files.dir.has_served
            && let Err(error) = self.files.run(|dir| dir.mark_served()).await?
        {
            tracing::warn!(
                "if every member is emptied, old leases will not be waited out: {error}"
            );
        }
        self.token.set(Secret(token)).expect("the initialisation finishes once for each start");
        Ok(())
    }

    async fn until_token_is_applied(&self) -> Password {
        let mut applied = self.replicated.watch_applied();
        loop {
            if let Some(token) = self.replicated.state.read().settings().token {
                return token;
            }
            // Asking starts the count, which a follower will need if it becomes the leader.
            self.lease_wait_by_own_state();
            applied.changed().await.expect("`self.replicated` holds the sender");
        }
    }

    async fn warn_while_waiting(&self) -> Infallible {
        let mut pause = FIRST_WARNING_AFTER;
        loop {
            sleep(pause).await;
            if let Some(wait) = self.lease_wait() {
                tracing::warn!("{wait}");
                pause = (wait.time_left / 2).max(MIN_TIME_BETWEEN_WARNINGS);
            }
        }
    }
}
