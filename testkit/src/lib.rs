//! What Paddock's tests, harness and benchmark share. This crate is not published.
//!
//! | To | Use |
//! |---|---|
//! | speak ZooKeeper's protocol frame by frame | [`RawClient`] and [`requests`] |
//! | send a four-letter word | [`words`] |
//! | keep a port for a server that starts later, or restarts | [`ReservedPort`] |
//! | lay out the directories, ports and `zoo.cfg` files of a cluster | [`Ensemble`] |
//! | run Debian's ZooKeeper | [`zookeeper`] |
//! | run a child process that does not outlive its handle | [`Process`] |
//! | watch a disk's operations, or make them slow or fail | [`HookedDisk`] |
//! | wait for something without guessing how long it takes | [`soon`] and [`until`] |
//!
//! Together they start three ZooKeeper servers and write to one:
//!
//! ```no_run
//! use paddock_proto::request::CreateFlags;
//! use paddock_testkit::{Ensemble, Process, RawClient, requests, until, words, zookeeper};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let ensemble = Ensemble::new(3)?;
//! let mut servers = Vec::new();
//! for index in 0..3 {
//!     ensemble.write_config(index, "initLimit=10\nsyncLimit=5\n")?;
//!     let mut java = zookeeper::command(&["-Xmx512m"], &ensemble.config_path(index))?;
//!     servers.push(Process::spawn(&mut java)?);
//! }
//! let address = ensemble.client_address(0).to_string();
//! until(async || words::mode(&address).await.is_some()).await;
//!
//! let mut client = RawClient::open(&address).await?;
//! assert_eq!(client.code(requests::create("/a", CreateFlags::PERSISTENT)).await?, 0);
//! # Ok(())
//! # }
//! ```

mod disk;
mod ensemble;
mod ports;
mod process;
mod raw_client;
pub mod requests;
mod waiting;
pub mod words;
pub mod zookeeper;

pub use disk::{DiskHook, DiskOperation, HookedDisk};
pub use ensemble::{Ensemble, PeerPorts};
pub use ports::{ReservedPort, loopback};
pub use process::Process;
pub use raw_client::{Encoded, Event, Frame, RawClient, Reply};
pub use waiting::{soon, until};
