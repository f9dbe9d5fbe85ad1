//! The first messages on a link between members.
//!
//! 1. With `sslQuorum`, the two ends make a TLS handshake, in which each proves who it is.
//! 2. The caller sends a [`Hello`].
//! 3. On loopback without TLS, the two ends prove themselves by their [keys](super::key).
//! 4. The callee answers with an [`Introduction`], or says why it turns the caller away.
//!
//! Neither end acts on the other's [`SelfReport`] before that end has proved itself.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Once};

use paddock_platform::{Acceptor, Certificate, Network, Stream, Tls};
use tokio::time::Instant;

use super::address_book::AddressBook;
use super::key::{KeyLocation, PeerKey};
use super::link::{Link, PROGRESS_WITHIN, STEP_WITHIN, decode, within};
use super::message::{
    Hello, HelloAnswer, Introduction, PROTOCOLS, SelfReport, TUNNEL, TunnelHello,
};
use super::peer_reports::PeerReports;
use super::rollback_guard::RollbackGuard;
use super::tunnel::Tunnels;
use crate::raft::log_store::LogStore;
use crate::raft::snapshots::Snapshots;
use crate::raft::store::Store;
use crate::storage::{DataDir, Disqualification, Doing, MemberId};
use crate::{Config, ServerError, ServerId};

/// What a caller that has proved itself wants.
pub enum Accepted {
    /// To make requests, as this member.
    Member(Link, MemberId),
    /// To be served as a client. See [`tunnel`](super::tunnel).
    Client(Stream),
    /// Nothing more. It has had an introduction, or has been turned away.
    Done,
}

/// Both ends' parts of the handshake, and what they learn.
pub struct Handshake {
    pub addresses: Arc<AddressBook>,
    pub reports: Arc<PeerReports>,
    pub rollback_guard: Arc<RollbackGuard>,
    network: Arc<dyn Network>,
    tls: Option<(Tls, Acceptor)>,
    key: Option<PeerKey>,
    dir: Arc<DataDir>,
    log: LogStore,
    snapshots: Arc<Snapshots>,
    configured_servers: BTreeSet<ServerId>,
    configured_observers: BTreeSet<ServerId>,
    old_release_warning: Once,
}

impl Handshake {
    /// Call it once the peer port is bound.
    pub async fn new(config: &Config, store: &Store) -> Result<Self, ServerError> {
        let mut key = None;
        if let Some(reader) = store.key_reader.clone() {
            let random = config.platform.random.clone();
            let generated = store.files.run(move |dir| PeerKey::generate(dir, random, reader));
            key = Some(generated.await.doing("open", &config.data_dir)??);
        }
        Ok(Self {
            addresses: Arc::new(AddressBook::new(config.members.clone())),
            reports: Arc::new(PeerReports::new(config.id, config.max_cluster_version)),
            rollback_guard: Arc::default(),
            network: config.platform.network.clone(),
            tls: config.peer_tls.clone().zip(config.peer_acceptor()?),
            key,
            dir: store.files.dir.clone(),
            log: store.log.clone(),
            snapshots: store.snapshots.clone(),
            configured_servers: config.servers(),
            configured_observers: config.observers.clone(),
            old_release_warning: Once::new(),
        })
    }

    /// What this member tells a caller.
    pub fn own_introduction(&self) -> Introduction {
        Introduction {
            protocol: *PROTOCOLS.end(),
            report: self.own_report(),
            member: self.dir.member(),
            cluster: self.dir.cluster(),
            has_log: !self.log.is_empty(),
            bootstrap_snapshot: self.snapshots.bootstrap_snapshot().map(|found| found.summary),
            servers: self.configured_servers.clone(),
            observers: self.configured_observers.clone(),
        }
    }

    /// The means to reach the other members as a client, which outlast this member.
    pub fn tunnels(&self, config: &Config) -> Tunnels {
        Tunnels {
            own_id: config.id,
            addresses: self.addresses.clone(),
            platform: config.platform.clone(),
            tls: config.peer_tls.clone(),
            key_folder: self.key.as_ref().map(PeerKey::folder),
        }
    }

    fn own_report(&self) -> SelfReport {
        SelfReport {
            max_cluster_version: self.snapshots.max_version,
            watermark: self.log.watermarks.own(),
            seen: self.log.watermarks.seen(),
            longest_lease: self.reports.longest_lease(),
            initialised_cluster: self.reports.initialised_cluster(),
        }
    }

    /// Takes in another server's report. It fails if this member turns out to have been rolled
    /// back.
    fn take_report(&self, server: ServerId, report: &SelfReport) -> Result<(), String> {
        if self.log.watermarks.is_rolled_back(&report.seen) {
            self.rollback_guard.disqualify(Disqualification::Reverted { witness: server });
        }
        if self.rollback_guard.is_disqualified() {
            let own = self.dir.member().server;
            return Err(format!("server {own} cannot trust its data directory, and is stopping"));
        }
        self.reports.record(server, report);
        Ok(())
    }
}

/// The caller's part.
impl Handshake {
    /// Connects to a server. Without the `disk` of its member id, the link ends with the handshake.
    pub(super) async fn dial(
        &self,
        address: &str,
        server: ServerId,
        disk: Option<u64>,
    ) -> io::Result<(Link, Introduction)> {
        let dialled = within(PROGRESS_WITHIN, async {
            loop {
                match self.dial_once(address, server, disk).await {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    dialled => return dialled,
                }
            }
        });
        dialled.await.map_err(|error| io::Error::new(error.kind(), format!("{address}: {error}")))
    }

    async fn dial_once(
        &self,
        address: &str,
        server: ServerId,
        disk: Option<u64>,
    ) -> io::Result<(Link, Introduction)> {
        let dialled_at = Instant::now();
        let tls = self.tls.as_ref().map(|(tls, _)| tls);
        let mut link = Link::dial(&self.network, tls, address).await?;
        let hello = Hello {
            protocol: *PROTOCOLS.end(),
            cluster: self.dir.cluster(),
            from: self.dir.member(),
            to_server: server,
            to_disk: disk,
            oldest_protocol: *PROTOCOLS.start(),
            key_location: self.key.as_ref().map(PeerKey::location),
            report: self.own_report(),
        };
        link.sender.send(&hello).await?;
        if let Some(key) = &self.key {
            within(STEP_WITHIN, key.prove_as_caller(&mut link, &hello, dialled_at)).await?;
        }

        let answer: HelloAnswer = within(STEP_WITHIN, link.receiver.receive()).await?;
        let introduction = answer.map_err(io::Error::other)?;
        let Introduction { protocol, member, report, .. } = &introduction;
        if !PROTOCOLS.contains(protocol) {
            return Err(io::Error::other(format!("it chose the unknown protocol {protocol}")));
        }
        self.take_report(server, report).map_err(io::Error::other)?;
        // The callee checked itself against this member's report before it answered.
        self.log.watermarks.observe(*member, report.watermark);
        link.establish(&self.log.watermarks, *member, report.watermark);
        if disk.is_none() {
            // The callee records this member's watermark only with a frame that follows the check.
            link.sender.send(&()).await?;
        }
        Ok((link, introduction))
    }
}

/// The callee's part.
impl Handshake {
    pub async fn accept(&self, stream: Stream) -> io::Result<Accepted> {
        within(PROGRESS_WITHIN, self.accept_without_limit(stream)).await
    }

    async fn accept_without_limit(&self, stream: Stream) -> io::Result<Accepted> {
        let (stream, certificate) = match &self.tls {
            Some((_, acceptor)) => acceptor.accept(stream).await?,
            None => (stream, None),
        };
        let mut link = Link::new(stream);
        let frame = link.receiver.receive_frame().await?;
        // An older protocol's hello lacks the later fields, so its first field is read alone.
        let newest_protocol: u32 = decode(&frame)?;
        if newest_protocol == TUNNEL {
            return self.accept_tunnel(link, &decode(&frame)?, certificate).await;
        }
        if newest_protocol < *PROTOCOLS.start() {
            self.turn_away_old_release(&mut link).await?;
            return Ok(Accepted::Done);
        }

        let hello: Hello = decode(&frame)?;
        let answer = self.answer(&mut link, &hello, certificate).await?;
        link.sender.send(&answer).await?;
        if answer.is_err() {
            return Ok(Accepted::Done);
        }
        link.establish(&self.log.watermarks, hello.from, hello.report.watermark);
        if hello.to_disk.is_none() {
            link.receiver.receive::<()>().await?;
            return Ok(Accepted::Done);
        }
        Ok(Accepted::Member(link, hello.from))
    }

    async fn accept_tunnel(
        &self,
        mut link: Link,
        hello: &TunnelHello,
        certificate: Option<Certificate>,
    ) -> io::Result<Accepted> {
        let mut answer =
            self.check_ends(hello.from, hello.to_server, &hello.key_location, certificate);
        if let (Ok(()), Some(key), Some(callers_key)) = (&answer, &self.key, &hello.key_location) {
            answer = key.prove_as_callee(&mut link, hello, callers_key).await?;
        }
        link.sender.send(&answer).await?;
        Ok(if answer.is_ok() { Accepted::Client(link.into_stream()) } else { Accepted::Done })
    }

    async fn turn_away_old_release(&self, link: &mut Link) -> io::Result<()> {
        self.old_release_warning.call_once(|| {
            tracing::warn!(
                "another member runs a release that this one cannot talk to; stop all the members, \
                 upgrade them, and start them again"
            );
        });
        let reason = "it runs a later release; stop all the members, and upgrade them together";
        link.sender.send(&HelloAnswer::Err(reason.into())).await
    }

    async fn answer(
        &self,
        link: &mut Link,
        hello: &Hello,
        certificate: Option<Certificate>,
    ) -> io::Result<HelloAnswer> {
        // This comes before the proof, which must be of no use to someone who was dialled in
        // another member's place and passes the hello on.
        if let Err(reason) = self.check_hello(hello, certificate) {
            return Ok(Err(reason));
        }
        if let (Some(key), Some(callers_key)) = (&self.key, &hello.key_location)
            && let Err(reason) = key.prove_as_callee(link, hello, callers_key).await?
        {
            return Ok(Err(reason));
        }
        if let Err(reason) = self.take_report(hello.from.server, &hello.report) {
            return Ok(Err(reason));
        }
        // Only a cluster that has added this member calls it by its whole id, so a member with no
        // log joins the cluster that does.
        if let (Some(_), Some(cluster)) = (hello.to_disk, hello.cluster)
            && Some(cluster) != self.dir.cluster()
        {
            if !self.log.is_empty() {
                return Err(io::Error::other("this member joined another cluster meanwhile"));
            }
            self.snapshots.join_cluster(cluster).await?;
        }
        let protocol = hello.protocol.min(*PROTOCOLS.end());
        Ok(Ok(Introduction { protocol, ..self.own_introduction() }))
    }

    /// The error goes to the caller's log, where "it" is this member.
    fn check_hello(&self, hello: &Hello, certificate: Option<Certificate>) -> Result<(), String> {
        let MemberId { server, disk } = self.dir.member();
        if hello.oldest_protocol > *PROTOCOLS.end() {
            return Err(format!("it runs an older release, with the protocols {PROTOCOLS:?}"));
        }
        self.check_ends(hello.from.server, hello.to_server, &hello.key_location, certificate)?;
        let Some(expected_disk) = hello.to_disk else { return Ok(()) };
        if expected_disk != disk {
            return Err(format!("server {server} has another data directory now"));
        }
        let may_join = hello.cluster.is_some() && self.log.is_empty();
        if hello.cluster != self.dir.cluster() && !may_join {
            return Err(format!("server {server} belongs to another cluster"));
        }
        Ok(())
    }

    /// Checks that the caller may be who it says, and that it wants this server.
    fn check_ends(
        &self,
        caller: ServerId,
        callee: ServerId,
        callers_key: &Option<KeyLocation>,
        certificate: Option<Certificate>,
    ) -> Result<(), String> {
        if callers_key.is_some() != self.key.is_some() {
            return Err("`allowUnauthenticatedPeers` must be set on all members or on none".into());
        }
        // One authority may have signed for clients too, and they must not pass for members.
        if let Some(certificate) = certificate
            && !self.addresses.addresses_of(caller).iter().any(|address| certificate.names(address))
        {
            return Err(format!(
                "it lists no host for server {caller} that this certificate names"
            ));
        }
        let server = self.dir.member().server;
        if callee != server {
            return Err(format!("that address is server {server}'s"));
        }
        Ok(())
    }
}
