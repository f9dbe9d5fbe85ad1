//! The first messages on a connection between members.
//!
//! The caller sends a [`Hello`]. On loopback the two then prove themselves ([`key`](super::key)), as TLS
//! has done already elsewhere. The callee answers with an [`Introduction`] or a refusal. Neither end
//! acts on the other's [`Standing`] before it has proved itself.

use std::io;
use std::time::Duration;

use paddock_platform::{Certificate, Stream};
use tokio::time::Instant;

use super::Peers;
use super::link::{Link, decode, within};
use super::message::{Hello, Introduction, PROTOCOLS, Standing, Welcome};
use crate::ServerId;
use crate::replication::Replica;
use crate::storage::{Disqualification, MemberId};

const CONNECT_WITHIN: Duration = Duration::from_secs(1);

impl Peers {
    /// Connects to a server. Without the `disk` of its member id, the link ends with the handshake.
    pub(super) async fn dial_at(
        &self,
        address: &str,
        server: ServerId,
        disk: Option<u64>,
    ) -> io::Result<(Link, Introduction)> {
        let dialled = within(CONNECT_WITHIN, async {
            loop {
                match self.greet(address, server, disk).await {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    dialled => return dialled,
                }
            }
        });
        dialled.await.map_err(|error| io::Error::new(error.kind(), format!("{address}: {error}")))
    }

    async fn greet(
        &self,
        address: &str,
        server: ServerId,
        disk: Option<u64>,
    ) -> io::Result<(Link, Introduction)> {
        let dialled_at = Instant::now();
        let stream = self.platform.network.dial(address).await?;
        let mut link = Link::new(match &self.tls {
            Some((tls, _)) => tls.connect(stream, address).await?,
            None => stream,
        });
        let hello = Hello {
            protocol: *PROTOCOLS.end(),
            cluster: self.snapshots.dir.cluster(),
            from: self.snapshots.dir.member(),
            server,
            disk,
            oldest_protocol: *PROTOCOLS.start(),
            claim: self.key.as_ref().map(|key| key.claim(&*self.platform.random)),
            standing: self.standing(),
        };
        link.sender.send(&hello).await?;
        if let Some(key) = &self.key {
            key.prove(&mut link, &hello, dialled_at).await?;
        }
        let welcome: Welcome = link.receiver.receive().await?;
        let introduction = welcome.map_err(io::Error::other)?;
        let Introduction { member, standing, .. } = &introduction;
        self.hear(server, standing).map_err(io::Error::other)?;
        self.watermarks.observe(*member, standing.watermark);

        let mut link = link.established(&self.watermarks, *member, standing.watermark);
        if disk.is_none() {
            // Any frame shows the callee that this member has checked itself.
            link.sender.send(&()).await?;
        }
        Ok((link, introduction))
    }

    fn standing(&self) -> Standing {
        Standing {
            max_cluster_version: self.snapshots.max_version,
            watermark: self.watermarks.own(),
            seen: self.watermarks.seen(),
            longest_lease: self.longest_lease(),
        }
    }

    /// Takes note of another server's standing. It fails if this member has turned out to be reverted.
    fn hear(&self, server: ServerId, standing: &Standing) -> Result<(), String> {
        if self.watermarks.is_behind(&standing.seen) {
            self.disqualification.set(Disqualification::Reverted { witness: server }).ok();
        }
        if self.disqualification.initialized() {
            let own = self.snapshots.dir.member().server;
            return Err(format!("server {own} cannot trust its data directory, and is stopping"));
        }
        self.versions.lock().insert(server, standing.max_cluster_version);
        if let Some(lease) = standing.longest_lease {
            self.note_lease(lease);
        }
        Ok(())
    }
}

impl Replica {
    /// The callee's part. It gives nothing if the caller is turned away, or only wanted an introduction.
    pub(super) async fn accept_link(&self, stream: Stream) -> io::Result<Option<(Link, MemberId)>> {
        let (stream, certificate) = match &self.peers.tls {
            Some((_, acceptor)) => acceptor.accept(stream).await?,
            None => (stream, None),
        };
        let mut link = Link::new(stream);
        let frame = link.receiver.receive_frame().await?;
        // An older protocol's hello lacks the later fields.
        if decode::<u32>(&frame)? < *PROTOCOLS.start() {
            if self.peers.has_met_old_release.set(()).is_ok() {
                tracing::warn!(
                    "another member runs a release that this one cannot talk to; stop all the \
                     members, upgrade them, and start them again"
                );
            }
            let refusal =
                "it runs a later release; stop all the members, and upgrade them together";
            return link.sender.send(&Welcome::Err(refusal.into())).await.map(|()| None);
        }
        let hello: Hello = decode(&frame)?;
        let welcome = self.welcome(&mut link, &hello, certificate).await?;
        link.sender.send(&welcome).await?;
        if welcome.is_err() {
            return Ok(None);
        }
        let watermarks = &self.peers.watermarks;
        let mut link = link.established(watermarks, hello.from, hello.standing.watermark);
        if hello.disk.is_none() {
            return link.receiver.receive().await.map(|()| None);
        }
        Ok(Some((link, hello.from)))
    }

    async fn welcome(
        &self,
        link: &mut Link,
        hello: &Hello,
        certificate: Option<Certificate>,
    ) -> io::Result<Welcome> {
        // First, so that this member's proof is of no use to anyone who was dialled in another's place.
        let mut verdict = self.check_hello(hello, certificate);
        if let (Ok(()), Some(key), Some(claim)) = (&verdict, &self.peers.key, &hello.claim) {
            verdict = key.challenge(link, hello, claim, &*self.scope.random).await?;
        }
        if let Err(refusal) =
            verdict.and_then(|()| self.peers.hear(hello.from.server, &hello.standing))
        {
            return Ok(Err(refusal));
        }
        // Only a cluster that lists this member knows its whole id.
        if let (Some(_), Some(cluster)) = (hello.disk, hello.cluster)
            && Some(cluster) != self.cluster()
        {
            if !self.log.is_empty() {
                return Err(io::Error::other("this member joined another cluster meanwhile"));
            }
            self.snapshots.join_cluster(cluster).await?;
        }
        let protocol = hello.protocol.min(*PROTOCOLS.end());
        Ok(Ok(Introduction { protocol, ..self.introduction() }))
    }

    fn check_hello(&self, hello: &Hello, certificate: Option<Certificate>) -> Result<(), String> {
        let MemberId { server, disk } = self.id;
        if hello.oldest_protocol > *PROTOCOLS.end() {
            return Err(format!("it runs an older release, with the protocols {PROTOCOLS:?}"));
        }
        if hello.claim.is_some() != self.peers.key.is_some() {
            return Err("`allowUnauthenticatedPeers` must be set on all members or on none".into());
        }
        // One authority may have signed for clients too, and they must not pass for members.
        let caller = hello.from.server;
        if certificate
            .is_some_and(|shown| !self.peers.addresses_of(caller).iter().any(|at| shown.names(at)))
        {
            return Err(format!(
                "it lists no host for server {caller} that this certificate names"
            ));
        }
        if hello.server != server {
            return Err(format!("that address is server {server}'s"));
        }
        if hello.disk.is_some_and(|expected| expected != disk) {
            return Err(format!("server {server} has another data directory now"));
        }
        let may_join = hello.cluster.is_some() && self.log.is_empty();
        if hello.disk.is_some() && hello.cluster != self.cluster() && !may_join {
            return Err(format!("server {server} belongs to another cluster"));
        }
        Ok(())
    }

    pub(in crate::replication) fn introduction(&self) -> Introduction {
        Introduction {
            protocol: *PROTOCOLS.end(),
            standing: self.peers.standing(),
            member: self.id,
            cluster: self.cluster(),
            has_log: !self.log.is_empty(),
            seed: self.snapshots.seed().map(|(seed, _)| seed),
            servers: self.config.servers(),
            observers: self.config.observers.clone(),
        }
    }
}
