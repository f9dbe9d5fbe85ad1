//! The command line and the files of each member. Paddock and ZooKeeper get the same `zoo.cfg`.

use std::fs::File;
use std::time::Duration;

use anyhow::Result;
use paddock_testkit::{Ensemble, PeerPorts, loopback, zookeeper};
use tokio::process::Command;

use super::slow_link::{MEMBER_IP, PROXY_IP};
use super::strace;
use super::system::{ETCD, Environment, REDIS, System};

/// ZooKeeper's sample settings, with TTL znodes, two more four-letter words, and no limit on
/// connections from one address.
const ZOO_CFG_SETTINGS: &str = "\
tickTime=2000
initLimit=10
syncLimit=5
maxClientCnxns=0
extendedTypesEnabled=true
4lw.commands.whitelist=srvr,wchs,wchp
";

const JVM_OPTIONS: [&str; 2] = ["-Xmx2g", "-XX:+UseParallelGC"];

/// Writes a member's `myid` and `zoo.cfg`. With slow links, it reaches the others through their
/// proxies.
pub fn write_zoo_cfg(
    ensemble: &Ensemble,
    index: usize,
    environment: Environment,
    more_settings: &str,
) -> Result<()> {
    let mut settings = ZOO_CFG_SETTINGS.to_owned() + more_settings;
    if environment == Environment::SlowLinks {
        // Only members on one machine use key files, and ZooKeeper's prove nothing to each other.
        settings += "allowUnauthenticatedPeers=true\n";
    }
    for (peer, PeerPorts { quorum, election }) in ensemble.peer_ports().into_iter().enumerate() {
        let is_proxied = environment == Environment::SlowLinks && peer != index;
        let ip = if is_proxied { PROXY_IP } else { MEMBER_IP };
        settings += &format!("server.{}={ip}:{quorum}:{election}\n", peer + 1);
    }
    Ok(ensemble.write_config_with_peers(index, &settings, &[])?)
}

/// The command that runs a member, with `fsync_delay` added to each fsync. The member's output is
/// appended to the file `log` in its directory.
pub fn command(
    system: &System,
    ensemble: &Ensemble,
    index: usize,
    fsync_delay: Option<Duration>,
) -> Result<Command> {
    let dir = ensemble.dir(index);
    let mut command = match system {
        System::Paddock(paddock) => {
            let mut serve = Command::new(std::path::absolute(&paddock.binary)?);
            serve.arg("serve").arg("--config").arg(ensemble.config_path(index));
            if let Some(threads) = paddock.threads {
                serve.args(["--threads", &threads.to_string()]);
            }
            serve
        }
        System::ZooKeeper => zookeeper::command(&JVM_OPTIONS, &ensemble.config_path(index))?,
        System::Etcd => etcd_command(ensemble, index),
        System::Redis => redis_command(ensemble, index),
    };
    if let Some(delay) = fsync_delay {
        command = strace::wrap(&command, delay);
    }
    let log = File::options().create(true).append(true).open(dir.join("log"))?;
    command.current_dir(dir).stdout(log.try_clone()?).stderr(log);
    Ok(command)
}

fn etcd_command(ensemble: &Ensemble, index: usize) -> Command {
    let name = |index: usize| format!("m{index}");
    let peer_ports = ensemble.peer_ports();
    let peer_url = |index: usize| format!("http://{}", loopback(peer_ports[index].quorum));
    let client_url = format!("http://{}", ensemble.client_address(index));
    let members: Vec<_> =
        (0..ensemble.size()).map(|peer| format!("{}={}", name(peer), peer_url(peer))).collect();

    let mut etcd = Command::new(ETCD);
    etcd.args(["--name", &name(index)])
        .args(["--initial-cluster", &members.join(",")])
        .args(["--listen-peer-urls", &peer_url(index)])
        .args(["--initial-advertise-peer-urls", &peer_url(index)])
        .args(["--listen-client-urls", &client_url])
        .args(["--advertise-client-urls", &client_url]);
    etcd
}

/// The empty `--save` turns Redis's snapshots off, so it writes nothing to disk.
fn redis_command(ensemble: &Ensemble, index: usize) -> Command {
    let port = ensemble.client_address(index).port().to_string();
    let mut redis = Command::new(REDIS);
    redis.args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]);
    redis
}
