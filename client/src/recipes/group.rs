//! Group membership, for service discovery.
//!
//! A member is a claim that excludes nobody. So the session removes its znode however the joining
//! task ends, and reports when the znode has gone.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use paddock_platform::planted_bug;
use paddock_proto::request::CreateFlags;
use paddock_proto::{SessionId, Stat, path};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::cache::SubtreeCache;
use super::retry::should_retry;
use crate::client::Client;
use crate::error::{Error, Outcome};
use crate::lock::{ClaimGuard, LockError};
use crate::session::ClaimOptions;

/// The live instances of a service. Get one from [`Client::group`].
///
/// Each member is an ephemeral child of the group's path, so a member that dies is gone after its
/// session timeout.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = paddock_server::LocalCluster::start(1).await?;
/// # let client = paddock_client::Client::connect(&cluster.connect_string()).await?;
/// let api = client.group("/services/api");
/// let membership = api.join("10.0.0.7:8080").await?;
/// assert_eq!(api.members().await?[0].data, b"10.0.0.7:8080");
/// membership.leave().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Group {
    client: Client,
    path: String,
}

/// One member of a [`Group`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// The name of the member's znode. Names sort in the order of joining.
    pub name: String,
    /// The data that the member joined with, such as its address.
    pub data: Vec<u8>,
    /// The member's session.
    pub session: SessionId,
}

impl Member {
    /// The member that a child of the group stands for. Only an ephemeral child is a member.
    fn from_child(name: &str, data: &[u8], stat: &Stat) -> Option<Self> {
        let session = stat.ephemeral_owner;
        stat.is_ephemeral().then(|| Self { name: name.into(), data: data.into(), session })
    }
}

impl Client {
    /// Returns the group at `path`.
    pub fn group(&self, path: &str) -> Group {
        Group { client: self.unfenced(), path: path.into() }
    }
}

impl Group {
    /// Joins the group with `data`, and stays in it until the returned membership is dropped.
    ///
    /// # Errors
    /// Any [`Error`].
    ///
    /// # Cancel safety
    /// Dropping this future leaves no member behind.
    pub async fn join(&self, data: impl AsRef<[u8]>) -> Result<Membership, Error> {
        let data = Arc::<[u8]>::from(data.as_ref());
        let claim = match timeout(self.client.deadline, self.create_member(&data)).await {
            Ok(result) => result?,
            // If the znode is created after all, the session deletes it at once.
            Err(_) => return Err(Error::Deadline(Outcome::NoEffect)),
        };
        let (stay, left) = oneshot::channel();
        let (renamed, name) = watch::channel(name_of(&claim));
        let task = self.client.spawn(self.clone().stay_until(left, claim, data, renamed));
        Ok(Membership { stay, task, name })
    }

    /// Lists the members, in the order of joining.
    ///
    /// # Errors
    /// Any [`Error`].
    ///
    /// # Cancel safety
    /// This call only reads, so dropping it has no effect.
    pub async fn members(&self) -> Result<Vec<Member>, Error> {
        let mut members = Vec::new();
        let visit = |path: String, data: Vec<u8>, stat| {
            if let Some((parent, name)) = path::split(&path)
                && parent == self.path
                && let Some(member) = Member::from_child(name, &data, &stat)
            {
                members.push(member);
            }
        };
        self.client.walk(&self.path, visit).await?;
        members.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(members)
    }

    /// Returns a stream that yields the present members, and then the new list after each change.
    ///
    /// The stream goes on through reconnects and new sessions, and ends when the client closes.
    ///
    /// # Errors
    /// Any [`Error`] from the first reading of the group.
    ///
    /// # Cancel safety
    /// This call only reads, so dropping it has no effect.
    pub async fn observe(&self) -> Result<BoxStream<'static, Vec<Member>>, Error> {
        planted_bug!(ObserverSilent => return Ok(stream::pending().boxed()));
        let cache = self.client.cache(&self.path).await?;
        let observer = GroupObserver { cache, path: self.path.clone(), reported: None };
        let lists = stream::unfold(observer, async |mut observer| {
            let members = observer.next_members().await?;
            Some((members, observer))
        });
        Ok(lists.boxed())
    }

    async fn create_member(&self, data: &[u8]) -> Result<ClaimGuard, Error> {
        let prefix = path::join(&self.client.server_path(&self.path)?, "member-");
        let flags = CreateFlags::EPHEMERAL_SEQUENTIAL;
        // With zero permits, the members stand in no queue.
        let options = ClaimOptions::presence(0);
        let created = ClaimGuard::create(&self.client, &prefix, data, flags, options).await?;
        created.map_err(Error::refused(&self.path))
    }

    /// A membership's task. It stays in the group until `left` resolves, and then leaves.
    async fn stay_until(
        self,
        left: oneshot::Receiver<()>,
        claim: ClaimGuard,
        data: Arc<[u8]>,
        name: watch::Sender<String>,
    ) -> Result<(), LockError> {
        let mut claim = Some(claim);
        tokio::select! {
            biased;
            _ = left => {}
            () = self.keep_rejoining(&mut claim, &data, &name) => {}
        }
        if let Some(claim) = claim {
            return claim.release(self.client.deadline).await;
        }
        // A create to join again may be unanswered, and the session deletes its znode when the
        // answer comes. The first sync waits for that answer, and the second for the delete.
        planted_bug!(LeaveIgnoresRejoin => return Ok(()));
        self.client.sync().await?;
        Ok(self.client.sync().await?)
    }

    /// Joins again whenever the member's znode goes, until the client closes. `claim` is `None`
    /// while the member is out of the group.
    async fn keep_rejoining(
        &self,
        claim: &mut Option<ClaimGuard>,
        data: &[u8],
        name: &watch::Sender<String>,
    ) {
        loop {
            if let Some(present) = claim {
                let reason = present.lost().await;
                if self.client.is_open() {
                    tracing::warn!("joining {:?} again: {reason}", self.path);
                }
                *claim = None;
                planted_bug!(MemberDoesNotRejoin => return);
            }
            match self.create_member(data).await {
                Ok(new) => {
                    name.send_replace(name_of(&new));
                    *claim = Some(new);
                }
                Err(error) => {
                    if !should_retry(&self.client, "joining", &self.path, &error).await {
                        return;
                    }
                }
            }
        }
    }
}

fn name_of(member: &ClaimGuard) -> String {
    path::name(&member.node().path).into()
}

/// The state of the stream from [`Group::observe`].
struct GroupObserver {
    cache: SubtreeCache,
    path: String,
    /// The stream's last item, if there has been one.
    reported: Option<Vec<Member>>,
}

impl GroupObserver {
    /// Waits until the members differ from those last reported. Returns `None` once the client
    /// closes.
    async fn next_members(&mut self) -> Option<Vec<Member>> {
        loop {
            let children = self.cache.children(&self.path);
            let members: Vec<_> = children
                .iter()
                .filter_map(|(name, node)| Member::from_child(name, &node.data, &node.stat))
                .collect();
            if self.reported.as_ref() != Some(&members) {
                self.reported = Some(members.clone());
                return Some(members);
            }
            self.cache.changed().await.ok()?;
        }
    }
}

/// A place in a [`Group`], which lasts until this is dropped.
///
/// If the session expires or someone deletes the member's znode, the member joins again under a new
/// name, and the client logs a warning.
#[derive(Debug)]
#[must_use = "dropping a membership leaves the group"]
pub struct Membership {
    /// Nothing is ever sent on this. Dropping it tells the task to leave.
    stay: oneshot::Sender<()>,
    task: JoinHandle<Result<(), LockError>>,
    name: watch::Receiver<String>,
}

impl Membership {
    /// Returns the [name](Member::name) under which this member is listed, so that it can find
    /// itself in a list. The name changes when the member joins again.
    pub fn name(&self) -> String {
        self.name.borrow().clone()
    }

    /// Leaves the group, and waits until that has committed.
    ///
    /// # Errors
    /// [`Error::Deadline`] if the cluster does not answer in time. The leaving then goes on in the
    /// background.
    ///
    /// # Cancel safety
    /// If this future is dropped, the leaving goes on in the background.
    pub async fn leave(self) -> Result<(), Error> {
        drop(self.stay);
        match self.task.await {
            Ok(Err(LockError::Client(error))) => Err(error),
            // Any other failure means that the znode or its session had gone already.
            _ => Ok(()),
        }
    }
}
