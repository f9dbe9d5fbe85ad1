//! Writes that take several calls, and start again if another client gets in between.

use paddock_proto::request::{Owned, SetData, Write};
use paddock_proto::{ErrorCode, Malformed, Stat};
use tokio::time::Instant;

use crate::client::Client;
use crate::create_options::CreateMode;
use crate::error::{Error, Outcome, unless};
use crate::writes::StepResult;

/// Writes to a znode that may be missing.
///
/// Each of these changes the znode at most once, and gives up starting again at the client's
/// deadline. Await one before you make a call that must follow it, since it is several calls.
/// Dropping its future is as for any write: see [`Client`].
impl Client {
    /// Sets a znode's data, or creates it as a persistent znode with any missing parents. Returns
    /// its new stat.
    ///
    /// # Errors
    /// Any [`Error`].
    pub async fn put(&self, path: &str, data: impl AsRef<[u8]>) -> Result<Stat, Error> {
        let began = Instant::now();
        loop {
            if let Some(stat) = unless(ErrorCode::NoNode, self.set(path, &data).await)? {
                return Ok(stat);
            }
            if let Some(stat) = self.create_if_missing(path, data.as_ref()).await? {
                return Ok(stat);
            }
            self.check_deadline(began)?;
        }
    }

    /// Replaces a znode's data with what `change` makes of it, so that no concurrent change is
    /// lost. Returns the new data and stat.
    ///
    /// `change` is called again whenever someone else has written first. It gets `None` if the znode
    /// is missing, which is then created as by [`Client::put`].
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = paddock_server::Server::start(paddock_server::Config::in_memory()).await?;
    /// # let client = server.client().await?;
    /// client.update("/guests", |old| [old.unwrap_or_default(), b"ada\n"].concat()).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// Any [`Error`].
    pub async fn update<T: Into<Vec<u8>>>(
        &self,
        path: &str,
        mut change: impl FnMut(Option<&[u8]>) -> T,
    ) -> Result<(Vec<u8>, Stat), Error> {
        self.try_update(path, |old| Ok(change(old))).await
    }

    /// Does what [`Client::update`] does, with a `change` that can fail.
    ///
    /// # Errors
    /// The error of `change`, in which case nothing is written, or any [`Error`].
    pub async fn try_update<T: Into<Vec<u8>>, E: From<Error>>(
        &self,
        path: &str,
        mut change: impl FnMut(Option<&[u8]>) -> Result<T, E>,
    ) -> Result<(Vec<u8>, Stat), E> {
        let began = Instant::now();
        loop {
            let old = unless(ErrorCode::NoNode, self.get(path).await)?;
            let new = change(old.as_ref().map(|(data, _)| &data[..]))?.into();
            let written = match old {
                Some((_, stat)) => self.set_if_unchanged(path, &new, &stat).await?,
                None => self.create_if_missing(path, &new).await?,
            };
            if let Some(stat) = written {
                return Ok((new, stat));
            }
            self.check_deadline(began)?;
        }
    }

    /// Returns `None` if the znode exists.
    async fn create_if_missing(&self, path: &str, data: &[u8]) -> Result<Option<Stat>, Error> {
        // The plain create comes first, because ZooKeeper has no other.
        let mut created = self.create(path, data, CreateMode::Persistent).await;
        if created.as_ref().is_err_and(|error| error.code() == Some(ErrorCode::NoNode)) {
            created = self.create(path, data, CreateMode::Persistent.with_parents()).await;
        }
        Ok(unless(ErrorCode::NodeExists, created)?.map(|created| created.stat))
    }

    /// Returns `None` if the znode has changed since it had the stat `seen`.
    async fn set_if_unchanged(
        &self,
        path: &str,
        data: &[u8],
        seen: &Stat,
    ) -> Result<Option<Stat>, Error> {
        let server_path = self.server_path(path)?;
        let mut steps = Vec::new();
        // A znode that was deleted and created again can have the same version. Only Paddock can
        // check for that.
        if self.cluster_id().is_some() {
            steps.push(Write::CheckCzxid(Owned { path: server_path.clone(), czxid: seen.czxid }));
        }
        let set = SetData { path: server_path, data: Some(data), version: seen.version };
        steps.push(Write::SetData(set));
        match self.multi(steps).await?.as_deref() {
            Ok([.., StepResult::Set(stat)]) => Ok(Some(*stat)),
            Ok(_) => Err(Malformed.into()),
            Err((_, ErrorCode::BadVersion | ErrorCode::NoNode)) => Ok(None),
            Err((_, code)) => Err(Error::refused(path)(*code)),
        }
    }

    fn check_deadline(&self, began: Instant) -> Result<(), Error> {
        if began.elapsed() < self.deadline {
            Ok(())
        } else {
            Err(Error::Deadline(Outcome::NoEffect))
        }
    }
}
