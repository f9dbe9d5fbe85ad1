//! A new cluster opens to clients when its leader has drawn the administrator's credential.
//!
//! A cluster that replaces another stays closed until the old one's leases have lapsed, since holders
//! of its locks trust them until then. It knows that it replaces one from its seed, or else from any
//! member that has served before or has met an open cluster.

use std::time::Duration;
use std::{fmt, io};

use paddock_proto::Password;
use sha1::{Digest, Sha1};
use subtle::ConstantTimeEq;

use super::Replica;
use crate::Config;
use crate::config::Secret;
use crate::state::Command;

/// The default `maxSessionTimeout`. A far higher setting would keep a restored cluster closed for hours,
/// so a longer lease is waited for only if the old state shows that one was ever granted.
const LONGEST_USUAL_LEASE: Duration = Duration::from_secs(60);

/// How long to wait for the sessions that were opened after a backup, or that a survivor missed.
pub fn unknown_leases(config: &Config) -> Duration {
    LONGEST_USUAL_LEASE.min(*config.session_timeouts.end())
}

/// Why a cluster serves nobody yet, and for how much longer.
#[derive(Debug)]
pub struct Closed {
    pub time_left: Duration,
    has_seed: bool,
}

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.time_left.as_millis().div_ceil(1000);
        write!(
            f,
            "the cluster is closed for {seconds} s more, until the old cluster's locks have lapsed: "
        )?;
        f.write_str(if self.has_seed {
            "it was restored, recovered or imported. To wait less, do that again with `--lease-wait`"
        } else {
            "it has formed from emptied members, and has none of the old data. To skip the wait, \
             stop them all and remove each `paddock.served`"
        })
    }
}

impl Replica {
    /// Waits until the cluster is open, and this member has the credential in its file.
    pub async fn opened(&self) {
        self.token.wait().await;
    }

    pub fn is_open(&self) -> bool {
        self.token.initialized()
    }

    /// Whether the cluster waits for old leases. Only a member that is in touch with a leader can tell,
    /// since the opening may be in a part of the log that it has yet to apply.
    pub fn closed(&self) -> Option<Closed> {
        self.wait_for_old_leases().filter(|_| self.role().is_some())
    }

    fn wait_for_old_leases(&self) -> Option<Closed> {
        let state = self.replicated.state.read();
        let (charter, now) = (state.charter(), self.clock.now());
        if charter.token.is_some() || self.replicated.applied.borrow().is_none() {
            return None;
        }
        // The old cluster had stopped by the time that this one formed.
        let waited = now.since(*self.formed_by.get_or_init(|| now));
        let wait = match charter.old_leases_ms.map(|millis| Duration::from_millis(millis.into())) {
            Some(wait) if state.predecessors().are_leases_known => wait,
            Some(wait) => wait.max(unknown_leases(&self.config)),
            None => self.peers.longest_lease()?,
        };
        let time_left = wait.checked_sub(waited).filter(|left| !left.is_zero())?;
        Some(Closed { time_left, has_seed: charter.old_leases_ms.is_some() })
    }

    pub fn is_admin_token(&self, shown: &str) -> bool {
        let token = self.config.admin_token.as_ref().or(self.token.get());
        token.is_some_and(|token| {
            Sha1::digest(&token.0).as_slice().ct_eq(&Sha1::digest(shown)).into()
        })
    }

    pub(super) async fn open(&self) -> io::Result<()> {
        let mut applied = self.replicated.applied.subscribe();
        let Password(drawn) = loop {
            if let Some(token) = self.replicated.state.read().charter().token {
                break token;
            }
            // This starts the count, which a follower may later need as the leader.
            self.wait_for_old_leases();
            applied.changed().await.map_err(io::Error::other)?;
        };
        let token = format!("{:032x}", u128::from_be_bytes(drawn));
        if self.config.admin_token.is_none() {
            let (dir, token) = (self.snapshots.dir.clone(), token.clone());
            self.snapshots.worker.run(move || dir.keep_admin_token(&token)).await??;
        }
        self.peers.note_lease(*self.config.session_timeouts.end());
        let dir = self.snapshots.dir.clone();
        if !dir.has_served
            && let Err(error) = self.snapshots.worker.run(move || dir.mark_served()).await?
        {
            tracing::warn!(
                "if every member is emptied, old leases will not be waited out: {error}"
            );
        }
        self.token.set(Secret(token)).map_err(io::Error::other)
    }

    /// Says in the log, now and then, why the cluster is closed.
    pub(super) async fn report_while_closed(&self) -> io::Result<()> {
        let mut pause = Duration::from_millis(250);
        while tokio::time::timeout(pause, self.opened()).await.is_err() {
            if let Some(closed) = self.closed() {
                tracing::warn!("{closed}");
                pause = (closed.time_left / 2).max(Duration::from_secs(10));
            }
        }
        Ok(())
    }

    /// The leader's command that opens the cluster or changes the tree's limit, if one is due.
    pub(super) fn charter_due(&self) -> Option<Command<'static>> {
        let (charter, max_tree_bytes) =
            (self.replicated.state.read().charter(), self.config.max_tree_bytes);
        let is_due =
            charter.max_tree_bytes != Some(max_tree_bytes) && self.wait_for_old_leases().is_none();
        is_due.then(|| Command::Charter {
            token: Password(self.scope.random.u128().to_be_bytes()),
            max_tree_bytes,
        })
    }
}
