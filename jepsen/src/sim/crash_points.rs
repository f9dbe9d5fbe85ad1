//! A crash at each step that a member takes on its disk, one run for each: every write, sync, rename
//! and removal of a first start, a log's rotation, a snapshot, a purge and the install of a snapshot.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use paddock_client::{Client, CreateMode};
use paddock_platform::{Gate, Platform};
use paddock_server::{Config, Server};
use tokio::time::sleep;

use super::disk::FakeDisk;
use super::machine::Machine;

/// Enough to fill the first segment, and to take two snapshots, so that it is purged.
const WRITES: u32 = 5;
const VALUE: &[u8] = &[7; 70_000];

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

struct Member {
    config: Config,
    machine: Machine,
    disk: FakeDisk,
}

impl Member {
    fn new(id: u64, size: u64, seed: u64) -> Self {
        let config = Config::new("/data").id(id).client_address(format!("127.0.0.1:{}", 2180 + id));
        let config = (1..=size)
            .fold(config, |config, id| config.member(id, format!("127.0.0.1:{}", 2880 + id)));
        let machine = Machine::new(seed << 8 | id);
        Self {
            // Each has a disk of its own, so none can read another's key.
            config: config.allow_unauthenticated_peers().snapshot_after_bytes(1),
            disk: FakeDisk::new(machine.clone(), Gate::default()),
            machine,
        }
    }

    async fn start(&self) -> Result<Server> {
        let platform = Platform { disk: self.disk.boot(), ..self.machine.platform() };
        Ok(Server::start(self.config.clone().platform(platform)).await?)
    }

    async fn connect(&self, server: &Server) -> Result<Client> {
        Ok(Client::builder()
            .platform(self.machine.platform())
            .connect(&server.connect_string())
            .await?)
    }

    /// Runs the member and `work` until its disk dies at that step. Returns whether it came that far.
    async fn crash_at(
        &self,
        step: u64,
        is_power_cut: bool,
        work: impl AsyncFnOnce(&Server) -> Result<()>,
    ) -> bool {
        self.disk.die_after(step);
        if let Ok(server) = self.start().await {
            tokio::select! {
                biased;
                _ = server.failed() => {}
                result = work(&server) => assert!(result.is_ok() || self.disk.is_dead(), "{result:?}"),
            }
        }
        let has_crashed = self.disk.is_dead();
        self.disk.crash_as(is_power_cut);
        // Its tasks, and so its ports, go when they are next scheduled.
        sleep(Duration::from_millis(1)).await;
        has_crashed
    }
}

async fn write(client: &Client, acknowledged: &Cell<u32>) -> Result<()> {
    client.create("/value", "", CreateMode::Persistent).await?;
    while acknowledged.get() < WRITES {
        client.set("/value", VALUE).await?;
        acknowledged.update(|count| count + 1);
        // Time for the snapshot and the purge that it causes.
        sleep(Duration::from_millis(150)).await;
    }
    Ok(())
}

/// Tells the story at each step in turn, until there is no such step. Returns how many there were.
fn at_every_step<F: Future<Output = Result<bool>> + 'static>(story: fn(u64, bool) -> F) -> usize {
    let tell = |step: u64, is_power_cut| {
        let mut builder = turmoil::Builder::new();
        builder
            .rng_seed(step)
            .tick_duration(Duration::from_millis(5))
            .simulation_duration(Duration::from_secs(60));
        let (mut sim, has_crashed) =
            (builder.tcp_capacity(1 << 14).build(), Rc::new(Cell::new(false)));
        let result = has_crashed.clone();
        sim.client("host", async move {
            story(step, is_power_cut).await.map(|crashed| result.set(crashed))
        });
        sim.run()
            .unwrap_or_else(|error| panic!("at step {step}, power cut {is_power_cut}: {error}"));
        has_crashed.get()
    };
    (0..).take_while(|step| tell(*step, false) & tell(*step, true)).count()
}

#[test]
fn a_single_node_starts_unaided_with_every_acknowledged_write() {
    let steps = at_every_step(|step, is_power_cut| async move {
        let (member, acknowledged) = (Member::new(1, 1, 1), Cell::new(0));
        let work =
            async |server: &Server| write(&member.connect(server).await?, &acknowledged).await;
        let has_crashed = member.crash_at(step, is_power_cut, work).await;
        let server = member.start().await?;
        let stat = member.connect(&server).await?.exists("/value").await?;
        assert!(stat.map_or(0, |stat| stat.version as u32) >= acknowledged.get(), "at step {step}");
        Ok(has_crashed)
    });
    assert!(steps > 80, "only {steps} steps");
}

#[test]
fn a_follower_that_is_taking_a_snapshot_catches_up_unaided() {
    let steps = at_every_step(|step, is_power_cut| async move {
        let members = [1, 2, 3].map(|id| Member::new(id, 3, 1));
        let (first, _second) = (members[0].start().await?, members[1].start().await?);
        members[2].crash_at(u64::MAX, false, async |third| Ok(third.ready().await?)).await;
        write(&members[0].connect(&first).await?, &Cell::new(0)).await?;

        let has_crashed =
            members[2].crash_at(step, is_power_cut, async |third| Ok(third.ready().await?)).await;
        let third = members[2].start().await?;
        while third.status().zxid != first.status().zxid {
            sleep(Duration::from_millis(20)).await;
        }
        assert_eq!(third.digest(), first.digest(), "at step {step}");
        Ok(has_crashed)
    });
    assert!(steps > 25, "only {steps} steps");
}
