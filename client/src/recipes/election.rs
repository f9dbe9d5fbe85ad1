//! Leader election: a fair lock whose holder others can see.

use futures_util::stream::{self, BoxStream, StreamExt};
use paddock_proto::{ErrorCode, path};

use super::should_resume;
use crate::error::unless;
use crate::lock::Kind;
use crate::session::FOREVER;
use crate::{Client, Contender, Error, Lock, Watch};

/// Chooses one leader among candidates, in the order of their arrival. It shares a path with
/// Curator's `LeaderLatch`.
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
    /// The election at `path`.
    pub fn election(&self, path: &str) -> Election {
        Election { client: self.clone(), path: path.into() }
    }
}

impl Election {
    /// A candidate that observers know as `id`. It leads while it holds this lock, so
    /// [`Lock::run`] runs work for as long as it leads, and dropping the guard resigns.
    pub fn candidate(&self, id: &str) -> Lock {
        Lock::new(&self.client, &self.path, Kind::Leader).label(id)
    }

    /// The leader, if there is one. Cancel safe.
    ///
    /// # Errors
    /// Any [`Error`].
    pub async fn leader(&self) -> Result<Option<Contender>, Error> {
        Ok(look(&self.client, &self.path).await?.0)
    }

    /// The leader now, and again after each change; a leader that comes and goes between two polls
    /// is skipped. It goes on through reconnects and new sessions, and ends when the client closes.
    /// Other failures are logged and tried again.
    pub fn observe(&self) -> BoxStream<'static, Option<Contender>> {
        let election = Self { client: self.client.with_deadline(FOREVER), path: self.path.clone() };
        let last: Option<(Option<Contender>, Watch)> = None;
        let changes = stream::unfold((election, last), async |(election, mut last)| {
            let Self { client, path } = &election;
            let known = last.as_ref().map(|(leader, _)| leader.clone());
            loop {
                if let Some((_, changed)) = last.take() {
                    changed.await.ok();
                }
                match look(client, path).await {
                    Ok(now) if Some(&now.0) == known.as_ref() => last = Some(now),
                    Ok(now) => return Some((now.0.clone(), (election, Some(now)))),
                    Err(error) => should_resume(client, "observing the election", path, error)
                        .await
                        .then_some(())?,
                }
            }
        });
        changes.boxed()
    }
}

/// The leader, and a watch that fires when that may have changed. Waiters come and go unwatched.
async fn look(client: &Client, path: &str) -> Result<(Option<Contender>, Watch), Error> {
    loop {
        let Some((names, changed)) = unless(ErrorCode::NoNode, client.watch_children(path).await)?
        else {
            match client.watch_exists(path).await? {
                (None, created) => return Ok((None, created)),
                (Some(_), _) => continue,
            }
        };
        let places = names
            .iter()
            .filter_map(|name| Some((path::Contender::parse(name.as_bytes())?.number, name)));
        let Some(first) = places.min().map(|(_, name)| path::join(path, name)) else {
            return Ok((None, changed));
        };
        if let Some((data, stat, gone)) =
            unless(ErrorCode::NoNode, client.watch_data(&first).await)?
        {
            return Ok((Some(Contender::new(first, &data, &stat)), gone));
        }
    }
}
