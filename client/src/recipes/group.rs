//! Group membership, for service discovery.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use paddock_proto::request::CreateFlags;
use paddock_proto::{SessionId, Stat, path};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::should_resume;
use crate::lock::claim::Claim;
use crate::session::{Tenure, Terms};
use crate::{Client, Error, LockError, Outcome, SubtreeCache};

/// The live instances of a service. Each is an ephemeral child of one path, so one that dies is gone
/// after its session timeout.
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
    /// Its node's name. Names sort in the order of joining.
    pub name: String,
    /// What it joined with, such as its address.
    pub data: Vec<u8>,
    /// Its session.
    pub session: SessionId,
}

/// A place in a [`Group`], until this is dropped. If the session expires or the node is deleted, the
/// member joins again under a new name, and that is logged.
#[derive(Debug)]
#[must_use = "dropping a membership leaves the group"]
pub struct Membership {
    stay: oneshot::Sender<()>,
    task: JoinHandle<Result<(), LockError>>,
}

impl Client {
    /// The group at `path`.
    pub fn group(&self, path: &str) -> Group {
        Group { client: self.unfenced(), path: path.into() }
    }
}

impl Group {
    /// Joins, and stays until the membership is dropped.
    ///
    /// # Errors
    /// Any [`Error`].
    ///
    /// # Cancel safety
    /// Dropping this future leaves no member behind.
    pub async fn join(&self, data: impl AsRef<[u8]>) -> Result<Membership, Error> {
        let data = Arc::<[u8]>::from(data.as_ref());
        let first = tokio::time::timeout(self.client.deadline, self.register(&data)).await;
        let first = first.unwrap_or(Err(Error::Deadline(Outcome::NoEffect)))?;
        let (stay, left) = oneshot::channel();
        let group = self.clone();
        let task = self.client.spawn(async move {
            let mut place = Some(first);
            tokio::select! {
                biased;
                _ = left => {}
                () = group.keep(&mut place, &data) => {}
            }
            match place {
                Some(place) => place.release().await,
                None => Ok(()),
            }
        });
        Ok(Membership { stay, task })
    }

    /// The members now, in the order of joining. Cancel safe.
    ///
    /// # Errors
    /// Any [`Error`].
    pub async fn members(&self) -> Result<Vec<Member>, Error> {
        let mut members = Vec::new();
        self.client
            .walk(&self.path, |path, data, stat| {
                let name = path::split(&path).filter(|(parent, _)| *parent == self.path);
                members.extend(name.and_then(|(_, name)| member(name, &data, &stat)));
            })
            .await?;
        members.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(members)
    }

    /// The members now, and again after each change. It goes on through reconnects and new sessions,
    /// and ends when the client closes. Cancel safe.
    ///
    /// # Errors
    /// Any [`Error`] from the first reading.
    pub async fn observe(&self) -> Result<BoxStream<'static, Vec<Member>>, Error> {
        let start = (self.client.cache(&self.path).await?, self.path.clone(), None);
        let changes = stream::unfold(
            start,
            async |(mut cache, path, known): (SubtreeCache, String, Option<Vec<Member>>)| {
                loop {
                    let nodes = cache.children(&path);
                    let now = Vec::from_iter(
                        nodes
                            .iter()
                            .filter_map(|(name, node)| member(name, &node.data, &node.stat)),
                    );
                    if known.as_ref() != Some(&now) {
                        return Some((now.clone(), (cache, path, Some(now))));
                    }
                    cache.changed().await.ok()?;
                }
            },
        );
        Ok(changes.boxed())
    }

    async fn register(&self, data: &[u8]) -> Result<Claim, Error> {
        let prefix = path::join(&self.client.server_path(&self.path)?, "member-");
        let terms = Terms { permits: 0, hands_off: false, tenure: Tenure::Unleased, passage: None };
        let made =
            Claim::make(&self.client, &prefix, data, CreateFlags::EPHEMERAL_SEQUENTIAL, terms)
                .await?;
        made.map_err(Error::refused(&self.path))
    }

    /// Joins again whenever the place is lost, until the client closes.
    async fn keep(&self, place: &mut Option<Claim>, data: &[u8]) {
        loop {
            if let Some(claim) = place {
                let reason = claim.lost().await;
                if self.client.is_open() {
                    tracing::warn!("joining {:?} again: {reason}", self.path);
                }
                *place = None;
            }
            match self.register(data).await {
                Ok(claim) => *place = Some(claim),
                Err(error)
                    if should_resume(&self.client, "joining", &self.path, error.clone()).await => {}
                Err(_) => return,
            }
        }
    }
}

fn member(name: &str, data: &[u8], stat: &Stat) -> Option<Member> {
    stat.is_ephemeral().then(|| Member {
        name: name.into(),
        data: data.into(),
        session: stat.ephemeral_owner,
    })
}

impl Membership {
    /// Leaves, and waits until the cluster has it.
    ///
    /// # Errors
    /// After [`Error::Deadline`], the leaving goes on in the background.
    ///
    /// # Cancel safety
    /// The leaving goes on in the background.
    pub async fn leave(self) -> Result<(), Error> {
        drop(self.stay);
        match self.task.await {
            Ok(Err(LockError::Client(error))) => Err(error),
            // However it went, the node is gone.
            _ => Ok(()),
        }
    }
}
