//! Reaches the other members: it dials them, and keeps idle links for the next call.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::address_book::AddressBook;
use super::file_transfer::FileTransfer;
use super::handshake::Handshake;
use super::idle_links::{IdleLinks, SPARE_LINKS};
use super::laggards::Laggards;
use super::link::{Link, PROGRESS_WITHIN, within};
use super::message::{Introduction, Request};
use super::rollback_guard::RollbackGuard;
use crate::ServerId;
use crate::raft::timing::{DiskReport, Timing};
use crate::storage::{AsyncDir, MemberId, OpenFile};

pub struct Probe {
    pub round_trip: Duration,
    pub disk: DiskReport,
}

pub struct Peers {
    pub addresses: Arc<AddressBook>,
    pub files: FileTransfer,
    pub laggards: Laggards,
    pub timing: Arc<Timing>,
    handshake: Arc<Handshake>,
    rollback_guard: Arc<RollbackGuard>,
    idle: IdleLinks,
}

impl Peers {
    pub fn new(handshake: Arc<Handshake>, files: AsyncDir, timing: Arc<Timing>) -> Self {
        Self {
            addresses: handshake.addresses.clone(),
            files: FileTransfer::new(files),
            rollback_guard: handshake.rollback_guard.clone(),
            handshake,
            timing,
            idle: IdleLinks::default(),
            laggards: Laggards::default(),
        }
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

    /// Takes an idle link, or else opens one.
    pub async fn connect(&self, member: MemberId) -> io::Result<Link> {
        match self.idle.take_newest(member) {
            Some(link) => Ok(link),
            None => self.open_link(member).await,
        }
    }

    /// Connects to a member ahead of a [`Peers::call`], unless there is an idle link already.
    pub async fn open_idle_link(&self, member: MemberId) -> io::Result<()> {
        let link = self.connect(member).await?;
        self.idle.keep(member, link);
        Ok(())
    }

    /// Opens the spare links to a member that are missing, side by side.
    pub async fn open_spare_links(&self, member: MemberId) {
        let opening = (self.idle.count(member)..SPARE_LINKS).map(|_| self.open_link(member));
        for link in join_all(opening).await.into_iter().flatten() {
            self.idle.keep(member, link);
        }
    }

    /// Call it when a link to the member has failed, since the others have probably failed too.
    pub fn close_idle_links(&self, member: MemberId) {
        self.idle.close_all(member);
    }

    /// Sends a request that is safe to repeat, and waits up to `limit` for its answer.
    pub async fn call<T: DeserializeOwned>(
        &self,
        member: MemberId,
        request: &Request,
        limit: Duration,
    ) -> io::Result<T> {
        if let Some(link) = self.idle.take_newest(member) {
            match self.exchange(member, link, request, limit).await {
                // The member may have restarted while the link was idle, so a new link may work.
                Err(error) if error.kind() != io::ErrorKind::TimedOut => {}
                answer => return answer,
            }
        }
        self.exchange(member, self.open_link(member).await?, request, limit).await
    }

    /// Times one exchange. Probes use the idle links in rotation, and so find any that are dead.
    pub async fn probe(&self, member: MemberId) -> io::Result<Probe> {
        let link = match self.idle.take_oldest(member) {
            Some(link) => link,
            None => self.open_link(member).await?,
        };
        let sent_at = Instant::now();
        let disk = self.exchange(member, link, &Request::Probe, PROGRESS_WITHIN).await?;
        Ok(Probe { round_trip: sent_at.elapsed(), disk })
    }

    pub async fn fetch_bootstrap_snapshot(&self, holder: MemberId) -> io::Result<OpenFile> {
        let mut link = self.connect(holder).await?;
        link.sender.send(&Request::FetchBootstrapSnapshot).await?;
        let (file, _) = self.files.receive(&mut link).await?;
        Ok(file)
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        member: MemberId,
        mut link: Link,
        request: &Request,
        limit: Duration,
    ) -> io::Result<T> {
        let answer = within(limit, link.exchange(request)).await;
        match answer {
            Ok(_) => self.idle.keep(member, link),
            Err(_) => self.close_idle_links(member),
        }
        answer
    }

    /// Opens a link for requests. A member that may have been rolled back gets no further than the
    /// handshake.
    async fn open_link(&self, member: MemberId) -> io::Result<Link> {
        let dialled = self.dial(member.server, Some(member.disk)).await;
        self.rollback_guard.until_cleared().await;
        let (link, _) = dialled?;
        Ok(link)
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
