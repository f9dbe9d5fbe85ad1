//! A counter that many clients change atomically.

use paddock_proto::reply::Written;
use paddock_proto::request::{Add, Write};
use paddock_proto::{ErrorCode, Malformed, counter};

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
        let node = unless(ErrorCode::NoNode, self.client.get(&self.path).await)?;
        let value = counter::parse(&node.unwrap_or_default().0);
        value.ok_or_else(|| self.refused(ErrorCode::NotANumber))
    }

    /// Adds `delta`, exactly once, and returns the new value. It is one write, however many clients
    /// add at once.
    ///
    /// # Errors
    /// [`Error::BadData`] if the node holds no number or the sum overflows, or any other [`Error`].
    ///
    /// # Cancel safety
    /// If this future is dropped, `delta` is added once or not at all.
    pub async fn add(&self, delta: i64) -> Result<i64, Error> {
        let Self { client, path } = self;
        let sum_of = |written: Written<'_>| {
            if let Written::Sum(sum) = written { Ok(sum) } else { Err(Malformed) }
        };
        loop {
            let add = Write::Add(Add { path: client.server_path(path)?, delta });
            match client.multi_with(vec![add], sum_of).await? {
                Ok(mut sums) => return Ok(sums.pop().ok_or(Malformed)?),
                Err((_, ErrorCode::NoNode)) => {}
                Err((_, code)) => return Err(self.refused(code)),
            }
            let created =
                client.create(path, delta.to_string(), CreateMode::Persistent.with_parents());
            if unless(ErrorCode::NodeExists, created.await)?.is_some() {
                return Ok(delta);
            }
        }
    }

    fn refused(&self, code: ErrorCode) -> Error {
        let problem = match code {
            ErrorCode::NotANumber => "the node does not hold a whole number",
            ErrorCode::OutOfRange => "the sum is out of range",
            _ => return Error::refused(&self.path)(code),
        };
        Error::BadData { path: self.path.clone(), problem }
    }
}
