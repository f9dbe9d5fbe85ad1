//! Upgrades and downgrades, and the rules for a cluster of two builds.
//!
//! - The cluster version rises only when every member can follow, and then it does rise.
//! - After that, an old build is never ready. With its old disk it stops and says why, and with an
//!   empty one the leader refuses to add it.
//!
//! Outside a fault, no member runs an old build once the version [may have risen](Builds). So an
//! old build that stops at any other time has stopped unexpectedly.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::builds::{Builds, OLD_VERSION};
use super::host::Host;
use crate::cluster::{AdminReply, AdminRequest, server_id};
use crate::timing::RECOVERY_LIMIT;
use crate::verdict::{Verdict, violation};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Versions<'a> {
    pub hosts: &'a [Host],
    pub builds: &'a Builds,
}

impl Versions<'_> {
    /// Starts a member, unless it is running. Half of an old build's restarts upgrade it.
    pub async fn start(&self, member: usize) {
        let host = &self.hosts[member];
        if self.builds.is_old(member) && host.has_stopped().await && host.machine.toss_coin() {
            self.upgrade(member).await;
        } else {
            host.start().await;
        }
    }

    /// Restarts a member with the new build, unless it has that.
    pub async fn upgrade(&self, member: usize) {
        if self.builds.is_old(member) {
            self.stop(member).await;
            self.disregard(member).await;
            self.builds.set_old(member, false);
            self.hosts[member].start().await;
        }
    }

    /// Restarts a member with the old build. It keeps that only if this holds the version back.
    ///
    /// The other faults go on until `calm` returns. They must then stay away for as long as its
    /// result lives, so that the member is sure to hear from the others.
    pub async fn downgrade(&self, member: usize, is_wiped: bool, calm: impl Future) {
        let host = &self.hosts[member];
        let has_risen = self.has_risen().await;
        self.stop(member).await;
        if is_wiped {
            host.disk.erase();
        }
        self.builds.set_old(member, true);
        host.start().await;

        let outcome = async {
            let _calm = calm.await;
            if has_risen {
                let turned_away = self.until_turned_away(member, is_wiped);
                self.expect(member, "was not turned away", turned_away).await;
            } else if !self.builds.may_have_risen() {
                self.expect(member, "did not join the others", self.until_heard(member)).await;
            }
        };
        tokio::select! {
            biased;
            () = self.until_ready(member), if has_risen => {
                self.report(member, "was ready after the version had risen");
            }
            () = outcome => {}
        }
        if self.builds.may_have_risen() {
            self.upgrade(member).await;
        }
    }

    /// Judges the run, which takes upgrading every member.
    pub async fn check(&self) -> Verdict {
        for member in 0..self.hosts.len() {
            self.upgrade(member).await;
        }
        if let Some(reason) = self.builds.violation.get() {
            return violation(reason, []);
        }
        let all_have_risen = async {
            while !self.versions().await.into_iter().all(|version| version.is_none_or(is_new)) {
                sleep(POLL_INTERVAL).await;
            }
        };
        if timeout(RECOVERY_LIMIT, all_have_risen).await.is_err() {
            return violation("the version did not rise, although every member could follow", []);
        }
        Ok(())
    }

    /// Lets the version rise without this member. The version never falls, so this is the only
    /// time to look whether it has risen too soon.
    pub async fn disregard(&self, member: usize) {
        if self.has_risen().await && !self.builds.may_have_risen() {
            self.builds.violation.get_or_init(|| "the version rose before all could follow".into());
        }
        self.builds.disregard(member);
    }

    async fn has_risen(&self) -> bool {
        self.versions().await.into_iter().flatten().any(is_new)
    }

    async fn stop(&self, member: usize) {
        let host = &self.hosts[member];
        if host.machine.toss_coin() {
            host.shut_down().await;
        } else {
            host.kill().await;
        }
    }

    /// Each member's cluster version, if it is running.
    async fn versions(&self) -> Vec<Option<u32>> {
        let statuses = join_all(self.hosts.iter().map(Host::status)).await;
        statuses.into_iter().map(|status| Some(status?.cluster_version)).collect()
    }

    async fn until_ready(&self, member: usize) {
        while self.hosts[member].admin(AdminRequest::IsReady).await != AdminReply::Yes {
            sleep(POLL_INTERVAL).await;
        }
    }

    /// A member that stops without the advice to upgrade has stopped unexpectedly.
    async fn until_turned_away(&self, member: usize, is_wiped: bool) {
        for other in self.hosts.iter().cycle() {
            if self.hosts[member].has_stopped().await
                || (is_wiped && other.admin(AdminRequest::Add(member)).await == AdminReply::TooOld)
            {
                return;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// A member that has the others' statuses has told each of them its version in a handshake.
    async fn until_heard(&self, member: usize) {
        let request = AdminRequest::SeesAllVote(self.hosts.len());
        while self.hosts[member].admin(request).await != AdminReply::Yes {
            sleep(POLL_INTERVAL).await;
        }
        self.builds.note_heard(member);
    }

    async fn expect(&self, member: usize, otherwise: &str, event: impl Future<Output = ()>) {
        if timeout(RECOVERY_LIMIT, event).await.is_err() {
            self.report(member, otherwise);
        }
    }

    fn report(&self, member: usize, what: &str) {
        let server = server_id(member);
        self.builds.violation.get_or_init(|| format!("an old build {what}, on server {server}"));
    }
}

fn is_new(version: u32) -> bool {
    version > OLD_VERSION
}
