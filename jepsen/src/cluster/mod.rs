//! What a run needs of the cluster under test, whether that is real processes or a simulation.
//!
//! [`Cluster`] plays the part of Jepsen's `DB`: it starts, kills and pauses members. The harness
//! numbers members from zero.

mod admin;

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use paddock_client::{Admin, Client};
use paddock_platform::{Network, Platform};
use paddock_proto::admin::MemberStatus;
use paddock_testkit::words;
use tokio::time::{Instant, sleep, timeout};

use crate::fabric::Fabric;
use crate::timing::RECOVERY_LIMIT;
use crate::verdict::NamedVerdict;
pub use admin::{AdminReply, AdminRequest, server_id};

/// A member that is paused or down is not waited for longer than this when looking for the leader.
const LEADER_PROBE_TIMEOUT: Duration = Duration::from_millis(200);

/// A member answers for the others within a second, unless it is paused itself.
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

const ADMIN_RETRY_DELAY: Duration = Duration::from_millis(100);

/// The administrator's credential, which every member is configured with.
pub const ADMIN_TOKEN: &str = "the-harness-is-the-administrator";

/// The id of the process whose connections bypass the fabric and its faults.
pub const OPERATOR: u64 = 0;

const ONLY_IN_SIMULATION: &str =
    "a plan for real processes has nothing that needs a fake clock, disk or old build";

/// A fault of a running member's clock or disk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Affliction {
    /// The wall clock is off by this many milliseconds.
    ClockJump(i64),
    /// The member's clock runs fast by this share, and every client's runs slow by it. That is the
    /// dangerous direction for a lease.
    ClockDrift(f64),
    FullDisk,
    StalledSyncs,
    FailedSyncs,
}

/// A change to the disk of a stopped member.
#[derive(Clone, Copy, Debug)]
pub enum Tampering {
    /// The disk goes back to its last copy, as a reverted volume does.
    Revert,
    /// One bit of one file changes.
    FlipBit { after_clean_stop: bool },
}

pub trait Cluster {
    /// Whether time is simulated, so that work takes none and nothing else can cause a delay.
    const IS_SIMULATED: bool;

    fn fabric(&self) -> &Fabric;

    /// The address at which each member serves clients.
    fn addresses(&self) -> Vec<SocketAddr>;

    /// A machine for the process with this id. Its network does not go through the fabric.
    fn platform(&self, process: u64) -> Platform;

    /// Starts a member, unless it is running.
    async fn start(&self, member: usize);

    /// Ends a member without warning. Returns whether it was running.
    async fn kill(&self, member: usize) -> bool;

    /// Stops a member as SIGTERM does. A real one only transfers its leadership before a kill.
    async fn shut_down(&self, member: usize) {
        self.admin(member, AdminRequest::HandOver).await;
        self.kill(member).await;
    }

    /// Empties the disk of a member that is not running.
    fn erase(&self, member: usize);

    /// Makes each fsync of a member take this much longer, whether or not it is running now.
    fn set_fsync_delay(&self, member: usize, delay: Duration);

    /// Freezes a member, as SIGSTOP does.
    fn pause(&self, member: usize);

    /// Lets a paused member go on. Returns whether the pause had any effect.
    fn resume(&self, member: usize) -> bool;

    /// Returns `None` if the member does not answer. ZooKeeper never does.
    async fn admin(&self, member: usize, request: AdminRequest) -> Option<AdminReply>;

    /// The reason for each time that a member stopped although nothing was done to it.
    fn unexpected_stops(&self) -> Vec<String>;

    /// Makes a member's clock or disk misbehave until [`Cluster::cure`].
    fn afflict(&self, _member: usize, _affliction: Affliction) {
        unreachable!("{ONLY_IN_SIMULATION}")
    }

    /// Ends an affliction. Returns whether it had any effect.
    fn cure(&self, _member: usize, _affliction: Affliction) -> bool {
        unreachable!("{ONLY_IN_SIMULATION}")
    }

    /// Copies a member's disk as it is at this moment, for [`Tampering::Revert`].
    fn copy_disk(&self, _member: usize) {
        unreachable!("{ONLY_IN_SIMULATION}")
    }

    /// Stops a member, changes its disk, and starts it again. If the member then refuses its data,
    /// this does what the error tells an operator to do. Returns whether the disk was changed.
    async fn tamper(&self, _member: usize, _tampering: Tampering) -> bool {
        unreachable!("{ONLY_IN_SIMULATION}")
    }

    /// Copies a real data directory to the disk of a member that is not running.
    fn copy_data_dir(&self, _from: &Path, _member: usize) {
        unreachable!("{ONLY_IN_SIMULATION}")
    }

    /// Whether a member runs a build that has only cluster version 1.
    fn runs_old_build(&self, _member: usize) -> bool {
        false
    }

    /// Restarts a member with the new build.
    async fn upgrade(&self, _member: usize) {
        unreachable!("{ONLY_IN_SIMULATION}")
    }

    /// Restarts a member with the old build, and upgrades it again unless the cluster version is
    /// sure not to have risen. No link may be cut for as long as the result of `calm` lives.
    async fn downgrade(&self, _member: usize, _is_wiped: bool, _calm: impl Future) {
        unreachable!("{ONLY_IN_SIMULATION}")
    }

    /// Upgrades every member, and judges how the cluster version has risen.
    async fn check_versions(&self) -> Option<NamedVerdict> {
        None
    }

    /// Returns whether the member answered yes.
    async fn ask(&self, member: usize, request: AdminRequest) -> bool {
        self.admin(member, request).await == Some(AdminReply::Yes)
    }

    /// Repeats a request, at whichever member is picked each time, for as long as a recovery may
    /// take.
    async fn ask_until_yes(&self, pick_member: impl Fn() -> usize, request: AdminRequest) -> bool {
        let deadline = Instant::now() + RECOVERY_LIMIT;
        while Instant::now() < deadline {
            if self.ask(pick_member(), request).await {
                return true;
            }
            sleep(ADMIN_RETRY_DELAY).await;
        }
        false
    }

    fn size(&self) -> usize {
        self.addresses().len()
    }

    /// An operator's client for these members. Its network does not go through the fabric.
    fn operator(&self, addresses: &[SocketAddr]) -> Admin {
        let hosts: Vec<_> = addresses.iter().map(ToString::to_string).collect();
        let admin = Client::builder().platform(self.platform(OPERATOR)).admin(&hosts.join(","));
        admin.expect("socket addresses make a connect string").token(ADMIN_TOKEN)
    }

    /// The members as the first one that answers sees them. There are none if none answers.
    async fn statuses(&self) -> Vec<MemberStatus> {
        match timeout(STATUS_TIMEOUT, self.operator(&self.addresses()).members()).await {
            Ok(Ok(cluster)) => cluster.members,
            _ => Vec::new(),
        }
    }

    /// Whether every member votes and is ready.
    async fn all_vote(&self) -> bool {
        let members = self.statuses().await;
        members.len() == self.size()
            && members.iter().all(|member| member.votes && member.is_ready())
    }

    /// The highest Raft term that a member reports.
    async fn term(&self) -> Option<u64> {
        self.statuses().await.into_iter().filter_map(|member| Some(member.status?.term)).max()
    }

    /// The first member that claims to lead. A deposed leader may still claim that.
    async fn leader(&self) -> Option<usize> {
        let network = self.platform(OPERATOR).network;
        let probes = self
            .addresses()
            .into_iter()
            .map(|address| timeout(LEADER_PROBE_TIMEOUT, claims_to_lead(&*network, address)));
        join_all(probes).await.into_iter().position(|claim| claim == Ok(true))
    }
}

async fn claims_to_lead(network: &dyn Network, address: SocketAddr) -> bool {
    let Ok(stream) = network.connect(address).await else { return false };
    let answer = words::ask_over(stream, "srvr").await.unwrap_or_default();
    answer.contains("Mode: leader") || answer.contains("Mode: standalone")
}
