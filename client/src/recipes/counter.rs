//! A counter that many clients change atomically.

use paddock_proto::request::{Owned, SetData, Write};
use paddock_proto::{ErrorCode, Stat};

use crate::error::unless;
use crate::{Client, CreateMode, Error};

/// A signed 64-bit number, kept as decimal text in one node. It is zero until it is first changed.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = paddock_server::LocalCluster::start(1).await?;
/// # let client = paddock_client::Client::connect(&cluster.connect_string()).await?;
/// let visits = client.counter("/counters/visits");
/// assert_eq!(visits.add(5).await?, 5);
/// assert_eq!(visits.add(-1).await?, 4);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Counter {
    client: Client,
    path: String,
}

impl Client {
    /// The counter at `path`.
    pub fn counter(&self, path: &str) -> Counter {
        Counter { client: self.clone(), path: path.into() }
    }
}

impl Counter {
    /// The present value. Cancel safe.
    ///
    /// # Errors
    /// [`Error::BadData`] if the node holds no number, or any other [`Error`].
    pub async fn get(&self) -> Result<i64, Error> {
        Ok(self.read().await?.0)
    }

    /// Adds `delta`, exactly once, and returns the new value.
    ///
    /// # Errors
    /// [`Error::BadData`] if the node holds no number or the sum overflows, or any other [`Error`].
    ///
    /// # Cancel safety
    /// If this future is dropped, `delta` is added once or not at all.
    pub async fn add(&self, delta: i64) -> Result<i64, Error> {
        let Self { client, path } = self;
        // This client's own tasks would only make each other's writes fail. No path has a NUL, so
        // this is no lock's turnstile.
        let _turn =
            client.shared.turnstiles.pass(&format!("\0{}", client.server_path(path)?)).await;
        loop {
            let (value, stat) = self.read().await?;
            let sum =
                value.checked_add(delta).ok_or_else(|| self.bad("the sum is out of range"))?;
            let written = match stat {
                Some(stat) => self.replace(&stat, sum).await,
                None => client
                    .create(path, sum.to_string(), CreateMode::Persistent.with_parents())
                    .await
                    .map(drop),
            };
            match written.as_ref().map_err(Error::code) {
                Err(Some(ErrorCode::BadVersion | ErrorCode::NodeExists | ErrorCode::NoNode)) => {}
                _ => return written.map(|()| sum),
            }
        }
    }

    /// The version alone would not tell the node from one that was deleted and made again.
    async fn replace(&self, read: &Stat, value: i64) -> Result<(), Error> {
        let (path, text) = (self.client.server_path(&self.path)?, value.to_string());
        let is_same = Write::CheckCzxid(Owned { path: path.clone(), czxid: read.czxid });
        let set =
            Write::SetData(SetData { path, data: Some(text.as_bytes()), version: read.version });
        self.client
            .multi(vec![is_same, set])
            .await?
            .map(drop)
            .map_err(|(_, code)| Error::refused(&self.path)(code))
    }

    /// The value, and the node's stat if there is a node.
    async fn read(&self) -> Result<(i64, Option<Stat>), Error> {
        let Some((data, stat)) = unless(ErrorCode::NoNode, self.client.get(&self.path).await)?
        else {
            return Ok((0, None));
        };
        let value = match String::from_utf8_lossy(&data).trim() {
            "" => 0,
            text => text.parse().map_err(|_| self.bad("the node does not hold a whole number"))?,
        };
        Ok((value, Some(stat)))
    }

    fn bad(&self, problem: &'static str) -> Error {
        Error::BadData { path: self.path.clone(), problem }
    }
}
