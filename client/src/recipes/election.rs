//! Leader election, which is a fair lock whose holder others can see.

use futures_util::stream::{self, BoxStream, StreamExt};
use paddock_platform::planted_bug;
use paddock_proto::lock_names::LockKind;
use paddock_proto::{ErrorCode, path};

use super::retry::should_retry;
use crate::client::Client;
use crate::error::{Error, unless};
use crate::lock::{Contender, Lock};
use crate::session::FOREVER;
use crate::watch::Watch;

/// An election that chooses one leader among candidates, in the order of their arrival. Get one
/// from [`Client::election`].
///
/// Candidates that use Curator's `LeaderLatch` can take part in the same election.
///
/// ```
/// # use futures_util::StreamExt;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = paddock_server::LocalCluster::start(1).await?;
/// # let client = paddock_client::Client::connect(&cluster.connect_string()).await?;
/// let election = client.election("/elections/scheduler");
/// let mut leaders = election.observe();
/// assert_eq!(leaders.next().await, Some(None));
///
/// let _term = election.candidate("10.0.0.7:8080").lock().await?;
/// assert_eq!(leaders.next().await.flatten().unwrap().label, "10.0.0.7:8080");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Election {
    client: Client,
    path: String,
}

impl Client {
    /// Returns the election at `path`.
    pub fn election(&self, path: &str) -> Election {
        Election { client: self.clone(), path: path.into() }
    }
}

impl Election {
    /// Returns the lock for a candidate whom observers will know as `id`.
    ///
    /// The candidate leads while it holds the lock. So [`Lock::lead`] runs work whenever the
    /// candidate leads, [`Lock::run`] does so for one term, and dropping a guard resigns.
    pub fn candidate(&self, id: &str) -> Lock {
        Lock::new(&self.client, &self.path, LockKind::Election).label(id)
    }

    /// Returns the leader, if there is one.
    ///
    /// # Errors
    /// Any [`Error`].
    ///
    /// # Cancel safety
    /// This call only reads, so dropping it has no effect.
    pub async fn leader(&self) -> Result<Option<Contender>, Error> {
        let (leader, _) = self.watch_leader().await?;
        Ok(leader)
    }

    /// Returns a stream that yields the present leader, and then the new one after each change. A
    /// leader that comes and goes between two polls is skipped.
    ///
    /// The stream goes on through reconnects and new sessions, and ends when the client closes.
    /// Other failures are logged and retried.
    pub fn observe(&self) -> BoxStream<'static, Option<Contender>> {
        planted_bug!(ObserverSilent => return stream::pending().boxed());
        let election = Self { client: self.client.with_deadline(FOREVER), path: self.path.clone() };
        let observer = LeaderObserver { election, reported: None, changed: None };
        let leaders = stream::unfold(observer, async |mut observer| {
            let leader = observer.next_leader().await?;
            Some((leader, observer))
        });
        leaders.boxed()
    }

    /// Reads the leader, and sets a watch that fires when that may have changed. While there is a
    /// leader, only its znode is watched, so the waiting candidates come and go without waking
    /// anyone.
    async fn watch_leader(&self) -> Result<(Option<Contender>, Watch), Error> {
        let Self { client, path } = self;
        // The loop repeats only if the tree changes between two of its reads.
        loop {
            let listing = unless(ErrorCode::NoNode, client.watch_children(path).await)?;
            let Some((names, children_changed)) = listing else {
                match client.watch_exists(path).await? {
                    (None, created) => return Ok((None, created)),
                    (Some(_), _) => continue,
                }
            };
            let Some(first) = first_in_queue(&names) else { return Ok((None, children_changed)) };
            let first = path::join(path, first);
            let leader = unless(ErrorCode::NoNode, client.watch_data(&first).await)?;
            if let Some((data, stat, leader_changed)) = leader {
                return Ok((Some(Contender::new(first, &data, &stat)), leader_changed));
            }
        }
    }
}

fn first_in_queue(names: &[String]) -> Option<&String> {
    let numbered = names.iter().filter_map(|name| {
        let number = path::Contender::parse(name.as_bytes())?.number;
        Some((number, name))
    });
    planted_bug!(NewestCandidateShown => return numbered.max().map(|(_, name)| name));
    numbered.min().map(|(_, name)| name)
}

/// The state of the stream from [`Election::observe`].
struct LeaderObserver {
    election: Election,
    /// The stream's last item, if there has been one.
    reported: Option<Option<Contender>>,
    /// The watch from the last successful read.
    changed: Option<Watch>,
}

impl LeaderObserver {
    /// Waits until the leader differs from the one last reported. Returns `None` once the client
    /// closes.
    async fn next_leader(&mut self) -> Option<Option<Contender>> {
        let Election { client, path } = &self.election;
        loop {
            if let Some(changed) = self.changed.take() {
                // The end of the session is also a reason to read again.
                _ = changed.await;
            }
            match self.election.watch_leader().await {
                Ok((leader, changed)) => {
                    self.changed = Some(changed);
                    if self.reported.as_ref() != Some(&leader) {
                        self.reported = Some(leader.clone());
                        return Some(leader);
                    }
                }
                Err(error) => {
                    if !should_retry(client, "observing the election", path, &error).await {
                        return None;
                    }
                }
            }
        }
    }
}
