//! The command line and the files of each member. Paddock and ZooKeeper get the same `zoo.cfg`.

use std::fs::File;

use anyhow::Result;
use paddock_testkit::{Ensemble, loopback, zookeeper};
use tokio::process::Command;

use super::slow_link;
use super::system::{ETCD, Environment, REDIS, STRACE, System};

/// ZooKeeper's sample settings, with TTL znodes and with no limit on connections from one address.
const ZOO_CFG_SETTINGS: &str =
    "tickTime=2000\ninitLimit=10\nsyncLimit=5\nmaxClientCnxns=0\nextendedTypesEnabled=true\n";

const JVM_OPTIONS: [&str; 2] = ["-Xmx2g", "-XX:+UseParallelGC"];

/// Writes a member's files, and returns the command that runs it. The member's output goes to the
/// file `log` in its directory.
pub fn prepare_member(
    system: &System,
    environment: Environment,
    ensemble: &Ensemble,
    index: usize,
) -> Result<Command> {
    let mut command = match system {
        System::Paddock(binary) => {
            write_zoo_cfg(ensemble, index, environment)?;
            let mut paddock = Command::new(std::path::absolute(binary)?);
            paddock.arg("serve").arg("--config").arg(ensemble.config_path(index));
            paddock
        }
        System::ZooKeeper => {
            write_zoo_cfg(ensemble, index, environment)?;
            zookeeper::command(&JVM_OPTIONS, &ensemble.config_path(index))?
        }
        System::Etcd => etcd_command(ensemble, index),
        System::Redis => redis_command(ensemble, index),
    };
    if environment == Environment::SlowDisk {
        command = with_slow_fsyncs(&command);
    }
    let dir = ensemble.dir(index);
    let log = File::create(dir.join("log"))?;
    command.current_dir(dir).stdout(log.try_clone()?).stderr(log);
    Ok(command)
}

fn write_zoo_cfg(ensemble: &Ensemble, index: usize, environment: Environment) -> Result<()> {
    let mut peers = ensemble.peer_ports();
    for (peer, ports) in peers.iter_mut().enumerate() {
        if environment == Environment::SlowLinks && peer != index {
            ports.quorum = slow_link::start_proxy(loopback(ports.quorum))?;
        }
    }
    Ok(ensemble.write_config_with_peers(index, ZOO_CFG_SETTINGS, &peers)?)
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

/// Runs a command under strace, which delays the return of each fsync by 2,000 µs. The seccomp
/// filter keeps all other system calls at full speed.
fn with_slow_fsyncs(command: &Command) -> Command {
    let mut strace = Command::new(STRACE);
    strace
        .args(["-f", "-o", "/dev/null", "--seccomp-bpf"])
        .args(["-e", "trace=fsync,fdatasync"])
        .args(["-e", "inject=fsync,fdatasync:delay_exit=2000"])
        .arg(command.as_std().get_program())
        .args(command.as_std().get_args());
    strace
}
