//! The znode under which one run keeps all its others, from its creation to its removal.
//!
//! Only the client in here has the user's login. The root is open to all, and an ACL does not
//! reach down the tree, so the workloads need no login and never hold the user's privileges.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use paddock_client::{Client, CreateMode, Error, ErrorCode, Outcome};
use tokio::time::{Instant, sleep};

use crate::plan::System;

/// How long one call waits for its answer.
const DEADLINE: Duration = Duration::from_secs(10);

/// The removal is given up this long after its first failure, which leaves time for an election.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(30);

const RETRY_DELAY: Duration = Duration::from_millis(200);
const DELETES_IN_FLIGHT: usize = 128;

pub struct Root {
    /// This client's paths are relative to the chroot.
    client: Client,
    chroot: String,
    /// The name is random, and not sequential, so it is known even if its create gets no reply.
    name: String,
    may_exist: Cell<bool>,
}

impl Root {
    /// Connects and chooses a name, but changes nothing. `login` is a digest user and a password.
    pub async fn connect(connect_string: &str, login: Option<(&str, &str)>) -> Result<Self> {
        let mut builder = Client::builder().deadline(DEADLINE);
        if let Some((user, password)) = login {
            builder = builder.digest(user, password);
        }
        let client = builder.connect(connect_string).await?;
        let chroot = connect_string.find('/').map_or("", |start| &connect_string[start..]);
        Ok(Self {
            client,
            chroot: chroot.trim_end().trim_end_matches('/').into(),
            name: format!("/paddock-jepsen-{:016x}", rand::random::<u64>()),
            may_exist: Cell::new(false),
        })
    }

    pub fn system(&self) -> System {
        if self.client.cluster_id().is_some() { System::Paddock } else { System::ZooKeeper }
    }

    /// The whole path, with the chroot.
    pub fn path(&self) -> String {
        format!("{}{}", self.chroot, self.name)
    }

    pub async fn create(&self) -> Result<()> {
        let path = self.path();
        self.may_exist.set(true);
        let Err(error) = self.client.create(&self.name, "", CreateMode::Persistent).await else {
            return Ok(());
        };
        self.may_exist.set(error.outcome() == Outcome::Unknown);
        match error.code() {
            Some(ErrorCode::NoNode) => {
                bail!("the chroot {:?} does not exist; create it first", self.chroot)
            }
            Some(ErrorCode::NoAuth) => bail!(
                "the cluster does not let this client create {path:?}; log in with \
                 `--auth USER:PASSWORD`, or end `--server` with a chroot that it may write to"
            ),
            _ => Err(error).with_context(|| format!("cannot create {path:?}")),
        }
    }

    /// Whether a create was sent, and was not refused.
    pub fn may_exist(&self) -> bool {
        self.may_exist.get()
    }

    /// Deletes the root and everything below it. The workloads' connections must be closed.
    pub async fn remove(&self) -> Result<()> {
        let mut first_failure = None;
        while let Err(error) = self.try_to_remove().await {
            if first_failure.get_or_insert_with(Instant::now).elapsed() > REMOVAL_PATIENCE {
                return Err(error.into());
            }
            sleep(RETRY_DELAY).await;
        }
        // A session that cannot be closed expires, and it owns nothing.
        self.client.close().await.ok();
        Ok(())
    }

    async fn try_to_remove(&self) -> Result<(), Error> {
        let paths = unless_gone(self.client.descendants(&self.name, |_| {}).await)?;
        // A session's writes take effect in order, so no parent has to wait for its children.
        let deletes = stream::iter(paths.iter().rev())
            .map(async |path| unless_gone(self.client.delete(path).await));
        deletes.buffered(DELETES_IN_FLIGHT).try_collect().await
    }
}

/// An ephemeral znode or a container may go by itself at any moment.
fn unless_gone<T: Default>(result: Result<T, Error>) -> Result<T, Error> {
    match result {
        Err(error) if error.code() == Some(ErrorCode::NoNode) => Ok(T::default()),
        result => result,
    }
}
