//! Crashes a member at every step that it takes on its disk, with one simulation for each step.
//!
//! The steps are every write, fsync, rename and removal of a first start, a WAL rotation, a
//! compaction and the installation of a snapshot. After each crash the member must recover without
//! an operator.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use paddock_client::{Client, CreateMode};
use paddock_platform::Platform;
use paddock_server::{Config, Server};
use tokio::time::sleep;

use super::disk::{Crash, FakeDisk, mount};
use super::machine::Machine;
use super::simulation::{Settings, Simulation};
use crate::world::World;

/// These writes are enough to fill the WAL's first segment and to cause two snapshots, which purge
/// it.
const WRITES: u32 = 5;
const VALUE: &[u8] = &[7; 70_000];

/// The simulated time that a snapshot and its purge need.
const COMPACTION_TIME: Duration = Duration::from_millis(150);

const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
struct CrashPoint {
    /// How many steps succeed before the crash.
    step: u64,
    crash: Crash,
}

/// A member whose disk outlives its servers.
struct TestMember {
    config: Config,
    machine: Machine,
    disk: FakeDisk,
}

impl TestMember {
    fn new(simulation: &Simulation, id: u64, cluster_size: u64) -> Self {
        // Each member has a disk of its own, so none can read another's key.
        let mut config = Config::new("/data")
            .id(id)
            .client_address(format!("127.0.0.1:{}", 2180 + id))
            .allow_unauthenticated_peers()
            .snapshot_after_bytes(1);
        for peer in 1..=cluster_size {
            config = config.member(peer, format!("127.0.0.1:{}", 2880 + peer));
        }
        let machine = simulation.machine(None, [127, 0, 0, 1].into(), 0x100 + id);
        let disk = FakeDisk::new(machine.clone(), simulation.world.disk_job_time_of(0));
        Self { config, machine, disk }
    }

    async fn start(&self) -> Result<Server> {
        let platform = Platform { disk: mount(&self.disk), ..self.machine.platform() };
        Ok(Server::start(self.config.clone().platform(platform)).await?)
    }

    async fn connect(&self, server: &Server) -> Result<Client> {
        let builder = Client::builder().platform(self.machine.platform());
        Ok(builder.connect(&server.connect_string()).await?)
    }

    /// Runs a server and `work` until the crash point or the end of the work, and then crashes the
    /// member. Returns whether the crash point was reached.
    async fn run_until(
        &self,
        point: CrashPoint,
        work: impl AsyncFnOnce(&Server) -> Result<()>,
    ) -> bool {
        self.disk.die_after(point.step);
        if let Ok(server) = self.start().await {
            tokio::select! {
                biased;
                _ = server.failed() => {}
                result = work(&server) => {
                    assert!(result.is_ok() || self.disk.has_died(), "{result:?}");
                }
            }
        }
        let was_reached = self.disk.has_died();
        self.disk.crash_with(point.crash);
        // The server's tasks end, and so free its ports, when they are next scheduled.
        sleep(Duration::from_millis(1)).await;
        was_reached
    }
}

async fn write_values(client: &Client, acknowledged: &Cell<u32>) -> Result<()> {
    client.create("/value", "", CreateMode::Persistent).await?;
    while acknowledged.get() < WRITES {
        client.set("/value", VALUE).await?;
        acknowledged.update(|count| count + 1);
        sleep(COMPACTION_TIME).await;
    }
    Ok(())
}

async fn become_ready(server: &Server) -> Result<()> {
    Ok(server.ready().await?)
}

/// Runs a scenario with both kinds of crash at step 0, 1, 2 and so on, for as long as the scenario
/// says that it reached its crash point. Returns the number of steps.
fn at_every_crash_point(scenario: impl AsyncFn(Simulation, CrashPoint) -> Result<bool>) -> u64 {
    let is_reached = |point: CrashPoint| {
        let settings =
            Settings { seed: point.step, world: World::default(), time_limit: TIME_LIMIT };
        let (outcome, _) =
            Simulation::run(&settings, async |simulation| scenario(simulation, point).await);
        let outcome = outcome.and_then(|result| result.map_err(|error| error.to_string()));
        outcome.unwrap_or_else(|error| panic!("{point:?}: {error}"))
    };
    let mut step = 0;
    loop {
        let were_reached =
            [Crash::Process, Crash::PowerCut].map(|crash| is_reached(CrashPoint { step, crash }));
        if were_reached.contains(&false) {
            return step;
        }
        step += 1;
    }
}

#[test]
fn a_single_member_restarts_unaided_with_every_acknowledged_write() {
    let steps = at_every_crash_point(async |simulation, point| {
        let member = TestMember::new(&simulation, 1, 1);
        let acknowledged = Cell::new(0);
        let work = async |server: &Server| {
            write_values(&member.connect(server).await?, &acknowledged).await
        };
        let was_reached = member.run_until(point, work).await;

        let server = member.start().await?;
        let stat = member.connect(&server).await?.exists("/value").await?;
        let recovered = stat.map_or(0, |stat| stat.version as u32);
        assert!(recovered >= acknowledged.get(), "{point:?}");
        Ok(was_reached)
    });
    assert!(steps > 80, "only {steps} steps");
}

#[test]
fn a_follower_that_is_installing_a_snapshot_catches_up_unaided() {
    let steps = at_every_crash_point(async |simulation, point| {
        let [first, second, laggard] = [1, 2, 3].map(|id| TestMember::new(&simulation, id, 3));
        let first_server = first.start().await?;
        let _second_server = second.start().await?;
        // The laggard takes part in the bootstrap, and is then down while the others compact their
        // logs.
        let when_ready = CrashPoint { step: u64::MAX, crash: Crash::Process };
        laggard.run_until(when_ready, become_ready).await;
        write_values(&first.connect(&first_server).await?, &Cell::new(0)).await?;

        let was_reached = laggard.run_until(point, become_ready).await;

        let laggard_server = laggard.start().await?;
        while laggard_server.status().zxid != first_server.status().zxid {
            sleep(Duration::from_millis(20)).await;
        }
        assert_eq!(laggard_server.digest(), first_server.digest(), "{point:?}");
        Ok(was_reached)
    });
    assert!(steps > 25, "only {steps} steps");
}
