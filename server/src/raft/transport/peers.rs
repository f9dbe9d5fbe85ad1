//! Reaches the other members: it dials them, and keeps idle links for the next call.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio_util::task::TaskTracker;

use super::address_book::AddressBook;
use super::file_transfer::FileTransfer;
use super::handshake::Handshake;
use super::link::{Link, within};
use super::message::{Introduction, Request};
use super::rollback_guard::RollbackGuard;
use crate::ServerId;
use crate::storage::{AsyncDir, MemberId, OpenFile};

/// More idle links to one member than this are closed.
const MAX_IDLE_LINKS: usize = 4;

pub struct Peers {
    pub addresses: Arc<AddressBook>,
    pub files: FileTransfer,
    handshake: Arc<Handshake>,
    rollback_guard: Arc<RollbackGuard>,
    idle: Mutex<BTreeMap<MemberId, Vec<Link>>>,
    /// Holds a token for each snapshot that is being sent.
    pub(super) snapshots_in_transit: TaskTracker,
}

impl Peers {
    pub fn new(handshake: Arc<Handshake>, files: AsyncDir) -> Self {
        Self {
            addresses: handshake.addresses.clone(),
            files: FileTransfer::new(files),
            rollback_guard: handshake.rollback_guard.clone(),
            handshake,
            idle: Mutex::default(),
            snapshots_in_transit: TaskTracker::new(),
        }
    }

    pub fn is_sending_snapshot(&self) -> bool {
        !self.snapshots_in_transit.is_empty()
    }

    /// Asks a server which member it is. The link ends with the handshake.
    pub async fn ask_introduction(&self, server: ServerId) -> io::Result<Introduction> {
        let (_, introduction) = self.dial(server, None).await?;
        Ok(introduction)
    }

    /// Like [`Peers::ask_introduction`], for a server whose address is not yet in the book.
    pub async fn ask_introduction_at(
        &self,
        address: &str,
        server: ServerId,
    ) -> io::Result<Introduction> {
        let (_, introduction) = self.handshake.dial(address, server, None).await?;
        Ok(introduction)
    }

    /// Opens a link for requests. A member that may have been rolled back opens none.
    pub async fn connect(&self, member: MemberId) -> io::Result<Link> {
        self.rollback_guard.until_cleared().await;
        let (link, _) = self.dial(member.server, Some(member.disk)).await?;
        Ok(link)
    }

    /// Connects to a member ahead of a [`Peers::call`], unless there is an idle link already.
    pub async fn open_idle_link(&self, member: MemberId) -> io::Result<()> {
        if self.idle.lock().get(&member).is_none_or(Vec::is_empty) {
            let link = self.connect(member).await?;
            self.keep_idle(member, link);
        }
        Ok(())
    }

    /// Sends a request that is safe to repeat, and waits up to `limit` for its answer.
    pub async fn call<T: DeserializeOwned>(
        &self,
        member: MemberId,
        request: &Request,
        limit: Duration,
    ) -> io::Result<T> {
        loop {
            let idle_link = self.idle.lock().get_mut(&member).and_then(Vec::pop);
            let was_idle = idle_link.is_some();
            let mut link = match idle_link {
                Some(link) => link,
                None => self.connect(member).await?,
            };
            match within(limit, link.exchange(request)).await {
                Ok(answer) => {
                    self.keep_idle(member, link);
                    return Ok(answer);
                }
                Err(error) => {
                    self.idle.lock().remove(&member);
                    // The member may have restarted while the link was idle, so a new link may
                    // work.
                    let may_be_stale = was_idle && error.kind() != io::ErrorKind::TimedOut;
                    if !may_be_stale {
                        return Err(error);
                    }
                }
            }
        }
    }

    pub async fn fetch_bootstrap_snapshot(&self, holder: MemberId) -> io::Result<OpenFile> {
        let mut link = self.connect(holder).await?;
        link.sender.send(&Request::FetchBootstrapSnapshot).await?;
        self.files.receive(&mut link).await
    }

    fn keep_idle(&self, member: MemberId, link: Link) {
        let mut idle = self.idle.lock();
        let links = idle.entry(member).or_default();
        if links.len() < MAX_IDLE_LINKS {
            links.push(link);
        }
    }

    /// Tries each of the server's addresses. If none works, it reports the failure of the
    /// likeliest.
    async fn dial(&self, server: ServerId, disk: Option<u64>) -> io::Result<(Link, Introduction)> {
        let mut first_failure = None;
        for address in self.addresses.addresses_of(server) {
            match self.handshake.dial(&address, server, disk).await {
                Ok(dialled) => {
                    self.addresses.note_reached(server, address);
                    return Ok(dialled);
                }
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        Err(first_failure.unwrap_or(io::ErrorKind::NotFound.into()))
    }
}
