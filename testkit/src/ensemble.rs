//! The directories, ports and `zoo.cfg` files of a cluster on loopback.
//!
//! Paddock and ZooKeeper read the same files, so one [`Ensemble`] serves either. It starts nothing.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::{fs, io};

use tempfile::TempDir;

use crate::ReservedPort;

/// A temporary directory and three reserved ports for each member of a cluster.
///
/// Methods name a member by its index, from 0. The member's server id is its index plus one.
/// Dropping the ensemble deletes the directories and frees the ports, so drop the members'
/// processes first.
#[derive(Debug)]
pub struct Ensemble {
    root: TempDir,
    members: Vec<MemberPorts>,
}

#[derive(Debug)]
struct MemberPorts {
    client: ReservedPort,
    quorum: ReservedPort,
    election: ReservedPort,
}

/// The two ports in a member's `server.N` line.
#[derive(Clone, Copy, Debug)]
pub struct PeerPorts {
    /// The port for replication.
    pub quorum: u16,
    /// The port for ZooKeeper's elections. Paddock does not listen on it.
    pub election: u16,
}

impl Ensemble {
    /// Reserves the ports, and creates an empty directory for each of `size` members.
    pub fn new(size: usize) -> io::Result<Self> {
        let root = TempDir::with_prefix("paddock-")?;
        let mut ensemble = Self { root, members: Vec::new() };
        for index in 0..size {
            fs::create_dir(ensemble.dir(index))?;
            ensemble.members.push(MemberPorts {
                client: ReservedPort::new()?,
                quorum: ReservedPort::new()?,
                election: ReservedPort::new()?,
            });
        }
        Ok(ensemble)
    }

    /// The number of members.
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// A member's directory, which is its `dataDir` and also holds its `zoo.cfg`.
    pub fn dir(&self, index: usize) -> PathBuf {
        self.root.path().join(index.to_string())
    }

    /// The path of a member's `zoo.cfg`.
    pub fn config_path(&self, index: usize) -> PathBuf {
        self.dir(index).join("zoo.cfg")
    }

    /// The address on which a member serves clients.
    pub fn client_address(&self, index: usize) -> SocketAddr {
        self.members[index].client.address()
    }

    /// Every member's client address, by index.
    pub fn client_addresses(&self) -> Vec<SocketAddr> {
        self.members.iter().map(|member| member.client.address()).collect()
    }

    /// Every member's client address, with commas between them.
    pub fn connect_string(&self) -> String {
        Vec::from_iter(self.client_addresses().iter().map(SocketAddr::to_string)).join(",")
    }

    /// The ports on which each member listens for the others, by index.
    pub fn peer_ports(&self) -> Vec<PeerPorts> {
        let numbers = |member: &MemberPorts| PeerPorts {
            quorum: member.quorum.number(),
            election: member.election.number(),
        };
        self.members.iter().map(numbers).collect()
    }

    /// Writes a member's `myid` and `zoo.cfg`.
    ///
    /// The file holds `dataDir`, `clientPort`, `clientPortAddress`, a `server.N` line for each
    /// member, and then `settings`, which are whole lines. A later line overrides an earlier one
    /// with the same key. ZooKeeper needs `initLimit` and `syncLimit` among the settings.
    pub fn write_config(&self, index: usize, settings: &str) -> io::Result<()> {
        self.write_config_with_peers(index, settings, &self.peer_ports())
    }

    /// Like [`Self::write_config`], but takes the `server.N` lines from `peers`.
    ///
    /// To put proxies between members, start from [`Self::peer_ports`] and replace the other
    /// members' ports with those of the proxies. For a standalone server, pass no peers.
    pub fn write_config_with_peers(
        &self,
        index: usize,
        settings: &str,
        peers: &[PeerPorts],
    ) -> io::Result<()> {
        let dir = self.dir(index);
        let mut config = format!(
            "dataDir={}\nclientPort={}\nclientPortAddress=127.0.0.1\n",
            dir.display(),
            self.client_address(index).port(),
        );
        for (id, PeerPorts { quorum, election }) in (1..).zip(peers) {
            config += &format!("server.{id}=127.0.0.1:{quorum}:{election}\n");
        }
        config += settings;
        fs::write(dir.join("myid"), format!("{}\n", index + 1))?;
        fs::write(self.config_path(index), config)
    }
}
