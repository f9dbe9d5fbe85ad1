//! How an embedded member's client reaches another member: through the port for members.
//!
//! That is the one port whose address, and the credentials for which, the process is sure to have.
//! The caller proves itself as its member would, and the link then carries the client's protocol.
//! It says nothing of the member's log, so it works after the member has stopped.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use paddock_platform::{Platform, Stream, Tls};
use tokio::time::Instant;

use super::address_book::AddressBook;
use super::key::PeerKey;
use super::link::Link;
use super::message::{TUNNEL, TunnelHello};
use crate::ServerId;

/// Nothing here keeps the member's data directory locked.
pub struct Tunnels {
    pub(super) own_id: ServerId,
    pub(super) addresses: Arc<AddressBook>,
    pub(super) platform: Platform,
    pub(super) tls: Option<Tls>,
    /// Where the member's key is, if members prove themselves by key.
    pub(super) key_folder: Option<PathBuf>,
}

impl Tunnels {
    /// The other servers, as the member knows them or last knew them.
    pub fn other_servers(&self) -> impl Iterator<Item = ServerId> {
        self.addresses.servers().into_iter().filter(|server| *server != self.own_id)
    }

    /// Tries each of the server's addresses. The caller must limit the time.
    pub async fn open(&self, server: ServerId) -> io::Result<Stream> {
        let mut failures = Vec::new();
        for address in self.addresses.addresses_of(server) {
            match self.open_at(&address, server).await {
                Ok(stream) => return Ok(stream),
                Err(error) => failures.push(format!("{address}: {error}")),
            }
        }
        Err(io::Error::other(failures.join(", ")))
    }

    async fn open_at(&self, address: &str, server: ServerId) -> io::Result<Stream> {
        let dialled_at = Instant::now();
        let mut link = Link::dial(&self.platform.network, self.tls.as_ref(), address).await?;
        let key = self.load_key().await?;
        let hello = TunnelHello {
            marker: TUNNEL,
            from: self.own_id,
            to_server: server,
            key_location: key.as_ref().map(PeerKey::location),
        };
        link.sender.send(&hello).await?;
        if let Some(key) = key {
            key.prove_as_caller(&mut link, &hello, dialled_at).await?;
        }
        link.receiver.receive::<Result<(), String>>().await?.map_err(io::Error::other)?;
        Ok(link.into_stream())
    }

    /// The key is read each time, since a member that has been started again has a new one.
    async fn load_key(&self) -> io::Result<Option<PeerKey>> {
        let Some(folder) = self.key_folder.clone() else { return Ok(None) };
        let reader = self.platform.disk.worker("paddock-keys")?;
        PeerKey::load(folder, self.platform.random.clone(), reader).await.map(Some)
    }
}
