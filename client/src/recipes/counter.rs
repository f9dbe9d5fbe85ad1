//! A counter that many clients change atomically.

use paddock_platform::planted_bug;
use paddock_proto::reply::Written;
use paddock_proto::request::{Add, Write};
use paddock_proto::{ErrorCode, Malformed, counter};

use crate::client::Client;
use crate::create_options::CreateMode;
use crate::error::{Error, unless};

/// A signed 64-bit number that many clients can change at once. Get one from [`Client::counter`].
///
/// The number is kept as decimal text in one znode. It is zero until it is first changed.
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
    /// Returns the counter at `path`.
    pub fn counter(&self, path: &str) -> Counter {
        Counter { client: self.clone(), path: path.into() }
    }
}

impl Counter {
    /// Reads the counter's value.
    ///
    /// # Errors
    /// [`Error::BadData`] if the znode holds no number, or any other [`Error`].
    ///
    /// # Cancel safety
    /// This call only reads, so dropping it has no effect.
    pub async fn get(&self) -> Result<i64, Error> {
        let node = unless(ErrorCode::NoNode, self.client.get(&self.path).await)?;
        let Some((data, _)) = node else { return Ok(0) };
        counter::parse(&data).ok_or_else(|| self.error_for(ErrorCode::NotANumber))
    }

    /// Adds `delta` exactly once, and returns the new value.
    ///
    /// The server does the addition, so this takes one write however many clients add at once.
    ///
    /// # Errors
    /// [`Error::BadData`] if the znode holds no number or the sum overflows, or any other
    /// [`Error`].
    ///
    /// # Cancel safety
    /// If this future is dropped, `delta` is added once or not at all.
    pub async fn add(&self, delta: i64) -> Result<i64, Error> {
        let Self { client, path } = self;
        loop {
            let add = Write::Add(Add { path: client.server_path(path)?, delta });
            match client.multi_with(vec![add], read_sum).await? {
                Ok(mut sums) => return Ok(sums.pop().ok_or(Malformed)?),
                Err((_, ErrorCode::NoNode)) => {}
                Err((_, code)) => return Err(self.error_for(code)),
            }

            // This is the first change. If another client creates the znode first, add to that
            // instead.
            let options = CreateMode::Persistent.with_parents();
            let created = client.create(path, delta.to_string(), options).await;
            planted_bug!(FirstAddLost =>
                return unless(ErrorCode::NodeExists, created).map(|_| delta));
            if unless(ErrorCode::NodeExists, created)?.is_some() {
                return Ok(delta);
            }
        }
    }

    fn error_for(&self, code: ErrorCode) -> Error {
        let problem = match code {
            ErrorCode::NotANumber => "the node does not hold a whole number",
            ErrorCode::OutOfRange => "the sum is out of range",
            _ => return Error::refused(&self.path)(code),
        };
        Error::BadData { path: self.path.clone(), problem }
    }
}

fn read_sum(written: Written<'_>) -> Result<i64, Malformed> {
    match written {
        Written::Sum(sum) => Ok(sum),
        _ => Err(Malformed),
    }
}
