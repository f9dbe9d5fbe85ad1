//! The `outage` rows: a bystander's longest wait when a cluster with slow disks or far links loses
//! its leader.
//!
//! Each measurement has a new cluster, which forms at full speed and is then slowed. That is how
//! the leader or a follower can be chosen as the slow member. These clusters mostly wait, so many
//! run side by side. Starting a JVM is not light, so all are started before any is measured, and
//! the rows that restart their members run apart from the others.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use nix::sys::signal::Signal;
use paddock_proto::admin::Order;
use tokio::time::{sleep, timeout};

use crate::loads::bystander::Bystander;
use crate::meter::Measurement;
use crate::options::Options;
use crate::report::{Row, Unit};
use crate::systems::{Cluster, Environment, System};

const FSYNC_DELAYS_MS: [u64; 3] = [500, 1300, 2000];
const FAR_ROUND_TRIP: Duration = Duration::from_millis(300);

/// ZooKeeper waits out a pause of this length, and Paddock replaces the leader if that is quick.
const BRIEF_PAUSE: Duration = Duration::from_secs(2);

const ROWS_SIDE_BY_SIDE: usize = 11;

/// Measurements begin this far apart, so that their bursts of work do not meet.
const SPACING: Duration = Duration::from_millis(200);

/// Three JVMs that start keep two cores busy for over a second.
const RESTART_SPACING: Duration = Duration::from_secs(2);

/// A cluster serves a write now and then for this long between being slowed and the fault.
const SETTLING_TIME: Duration = Duration::from_secs(5);
const SETTLING_PAUSE: Duration = Duration::from_millis(100);

const LEADER_POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
struct Outage {
    setting: Setting,
    fault: Fault,
}

#[derive(Clone, Copy)]
enum Setting {
    SlowFsyncs(Duration, SlowMembers),
    FarLinks,
}

#[derive(Clone, Copy, strum::Display)]
enum SlowMembers {
    #[strum(to_string = "a follower")]
    Follower,
    #[strum(to_string = "the leader")]
    Leader,
    #[strum(to_string = "all three")]
    AllThree,
    #[strum(to_string = "all five")]
    AllFive,
}

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Fault {
    /// The leader gets SIGKILL.
    Kill,
    /// The leader gets SIGSTOP, and is never continued.
    Pause,
    /// The leader gets SIGSTOP, and SIGCONT after [`BRIEF_PAUSE`].
    #[strum(to_string = "2 s pause")]
    BriefPause,
    /// Paddock transfers its leadership. ZooKeeper cannot, so its leader gets SIGTERM.
    Transfer,
    /// All members get SIGKILL, and are started again at once.
    Restart,
}

pub async fn run(paddock: &System, options: &Options, rows: &mut Vec<Row>) -> Result<()> {
    let mut outages = all();
    outages.retain(|outage| options.selects(&outage.name()));
    if outages.is_empty() || !Environment::SlowDisk.is_available() {
        return Ok(());
    }
    let peer = System::ZooKeeper;
    let has_peer = !options.no_peers && peer.is_installed();
    let systems = if has_peer { vec![paddock, &peer] } else { vec![paddock] };

    outages.sort_by_key(|outage| outage.spacing());
    let kinds = outages.chunk_by(|a, b| a.spacing() == b.spacing());
    for group in kinds.flat_map(|kind| kind.chunks(ROWS_SIDE_BY_SIDE)) {
        let first_row = rows.len();
        rows.extend(group.iter().map(|outage| Row {
            peer: Some(peer.to_string()),
            ..Row::new(&outage.name(), Unit::Millis)
        }));
        for _ in 0..options.rounds {
            let measurements = measure_side_by_side(group, &systems, options.max_wait).await?;
            for (row, pair) in rows[first_row..].iter_mut().zip(measurements.chunks(systems.len()))
            {
                row.ours.push(pair[0]);
                row.theirs.extend(pair.get(1));
            }
        }
    }
    Ok(())
}

fn all() -> Vec<Outage> {
    use Fault::*;
    use SlowMembers::*;
    let with_each_fault = |setting| {
        [Kill, Pause, BriefPause, Transfer, Restart].map(|fault| Outage { setting, fault })
    };
    let mut outages = Vec::new();
    for delay in FSYNC_DELAYS_MS.map(Duration::from_millis) {
        for members in [Follower, Leader, AllThree] {
            outages.extend(with_each_fault(Setting::SlowFsyncs(delay, members)));
        }
        outages.push(Outage { setting: Setting::SlowFsyncs(delay, AllFive), fault: Kill });
    }
    outages.extend(with_each_fault(Setting::FarLinks));
    outages
}

/// Returns a measurement for each outage on each system, in that order.
async fn measure_side_by_side(
    outages: &[Outage],
    systems: &[&System],
    max_wait: Duration,
) -> Result<Vec<Measurement>> {
    let mut measurements = Vec::new();
    for outage in outages {
        for system in systems {
            let mut cluster = Cluster::start(system, outage.environment()).await?;
            let delay = outage.spacing() * measurements.len() as u32;
            measurements.push(async move {
                sleep(delay).await;
                let label = format!("{}, {system}", outage.name());
                let wait = outage.measure(&mut cluster, &label, max_wait).await;
                let wait = wait.with_context(|| label.clone())?;
                eprintln!("{label}: {}", wait.map_or("gave up".into(), |it| format!("{it:.2?}")));
                Ok(Measurement::of_wait(wait))
            });
        }
    }
    try_join_all(measurements).await
}

impl Outage {
    fn name(self) -> String {
        let setting = match self.setting {
            Setting::SlowFsyncs(delay, members) => {
                format!("{} s fsyncs on {members}", delay.as_secs_f64())
            }
            Setting::FarLinks => format!("{} ms between members", FAR_ROUND_TRIP.as_millis()),
        };
        format!("outage: {setting}, {}", self.fault)
    }

    fn spacing(self) -> Duration {
        if matches!(self.fault, Fault::Restart) { RESTART_SPACING } else { SPACING }
    }

    fn environment(self) -> Environment {
        match self.setting {
            Setting::SlowFsyncs(_, SlowMembers::AllFive) => Environment::FiveMembers,
            Setting::SlowFsyncs(..) => Environment::Standard,
            Setting::FarLinks => Environment::SlowLinks,
        }
    }

    /// Returns `None` if the bystander gave up, before the fault or after it, or if the leader was
    /// not replaced in as long.
    async fn measure(
        self,
        cluster: &mut Cluster,
        label: &str,
        max_wait: Duration,
    ) -> Result<Option<Duration>> {
        let first_leader = cluster.leader().await?;
        let least_wait = self.setting.impose(cluster, first_leader).await?;
        let mut bystander = Bystander::new(cluster.healthiest_follower_of(first_leader), max_wait);
        let Some(usual_wait) = settle(&mut bystander).await else {
            eprintln!("{label}: writes stop even before the fault");
            return Ok(None);
        };
        ensure!(usual_wait >= least_wait, "a write took {usual_wait:?}, so the delay is missing");

        let Ok(leader) = timeout(max_wait, wait_for_leader(cluster, None)).await else {
            return Ok(None);
        };
        if leader != first_leader {
            eprintln!("{label}: another member leads even before the fault");
            bystander = Bystander::new(cluster.healthiest_follower_of(leader), max_wait);
            if bystander.write().await.is_none() {
                return Ok(None);
            }
        }

        let mut is_replaced = false;
        let fault = async {
            let Ok(injected) = timeout(max_wait, self.fault.inject(cluster, leader, label)).await
            else {
                eprintln!("{label}: the leader was not replaced");
                return Ok(());
            };
            is_replaced = true;
            injected
        };
        let longest_wait = bystander.longest_wait_during(fault).await?;
        Ok(longest_wait.filter(|_| is_replaced))
    }
}

impl Setting {
    /// Slows the cluster. Returns the least time that a write must then take.
    async fn impose(self, cluster: &mut Cluster, leader: usize) -> Result<Duration> {
        let Self::SlowFsyncs(delay, members) = self else {
            cluster.set_round_trip(FAR_ROUND_TRIP)?;
            return Ok(FAR_ROUND_TRIP);
        };
        let slow = match members {
            SlowMembers::Follower => vec![cluster.follower_of(leader)],
            SlowMembers::Leader => vec![leader],
            SlowMembers::AllThree | SlowMembers::AllFive => (0..cluster.addresses.len()).collect(),
        };
        for index in &slow {
            cluster.slow_fsyncs(*index, delay).await?;
        }
        // A quorum can do without one slow member.
        Ok(if slow.len() == 1 { Duration::ZERO } else { delay })
    }
}

impl Fault {
    /// Returns once the cluster has a leader again.
    async fn inject(self, cluster: &mut Cluster, leader: usize, label: &str) -> Result<()> {
        let mut deposed = Some(leader);
        match (self, &cluster.system) {
            (Self::Kill, _) => cluster.kill(leader).await?,
            (Self::Pause, _) => cluster.signal(leader, Signal::SIGSTOP)?,
            (Self::BriefPause, _) => {
                cluster.signal(leader, Signal::SIGSTOP)?;
                sleep(BRIEF_PAUSE).await;
                cluster.signal(leader, Signal::SIGCONT)?;
                deposed = None;
            }
            (Self::Transfer, System::Paddock(_)) => {
                // A transfer that is reported to have failed may still end in a new leader.
                let order = Order::TransferLeadership(None);
                if let Err(error) = cluster.admin(leader)?.manage(order).await {
                    eprintln!("{label}: {error}");
                }
            }
            (Self::Transfer, _) => cluster.signal(leader, Signal::SIGTERM)?,
            (Self::Restart, _) => {
                cluster.restart_all().await?;
                deposed = None;
            }
        }
        wait_for_leader(cluster, deposed).await;
        Ok(())
    }
}

/// Lets the members feel how slow they are. Returns the wait of the last write.
async fn settle(bystander: &mut Bystander) -> Option<Duration> {
    let end = Instant::now() + SETTLING_TIME;
    // This write also opens the session.
    bystander.write().await?;
    loop {
        sleep(SETTLING_PAUSE).await;
        let wait = bystander.write().await?;
        if Instant::now() >= end {
            return Some(wait);
        }
    }
}

/// Waits until a member leads. A `deposed` leader is not asked, since it may never answer.
async fn wait_for_leader(cluster: &Cluster, deposed: Option<usize>) -> usize {
    loop {
        for index in (0..cluster.addresses.len()).filter(|index| Some(*index) != deposed) {
            if cluster.is_leader(index).await {
                return index;
            }
        }
        sleep(LEADER_POLL_INTERVAL).await;
    }
}
