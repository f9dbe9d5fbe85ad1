//! A barrier for a fixed number of parties.
//!
//! Each party creates a sequential znode, and passes when that is deleted. A party that finds
//! enough znodes deletes the first group of them in one transaction, so that group passes together
//! or not at all.

use paddock_platform::planted_bug;
use paddock_proto::{ErrorCode, path};

use crate::client::Client;
use crate::error::{Error, unless};
use crate::lock::{ClaimGuard, LockError};
use crate::session::{ClaimOptions, FOREVER, LossReason};

/// A barrier that holds parties back until enough have arrived, and then lets them all go. Get one
/// from [`Client::barrier`].
///
/// A barrier can be used again and again: later arrivals make up the next group.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = paddock_server::LocalCluster::start(1).await?;
/// # let client = paddock_client::Client::connect(&cluster.connect_string()).await?;
/// let start = client.barrier("/barriers/start", 2);
/// tokio::try_join!(start.wait(), start.wait())?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Barrier {
    client: Client,
    path: String,
    parties: u32,
}

impl Client {
    /// Returns the barrier at `path`, for groups of `parties`. Every party must give the same
    /// number.
    pub fn barrier(&self, path: &str, parties: u32) -> Barrier {
        Barrier { client: self.unfenced(), path: path.into(), parties }
    }
}

impl Barrier {
    /// Arrives at the barrier, and waits for the rest of the group, however long that takes.
    ///
    /// A party that has died still counts as arrived until its session expires.
    ///
    /// # Errors
    /// [`LockError::WrongSize`] if the parties that are waiting expect another number, or
    /// [`LockError::SessionEnded`] if the session ends first.
    ///
    /// # Cancel safety
    /// Dropping this future withdraws the party, unless its group has just been let go.
    pub async fn wait(&self) -> Result<(), LockError> {
        // Local reads suffice: they see this party's own znode, so the last party sees the whole
        // group.
        let client = self.client.this_session().local_reads().with_deadline(FOREVER);
        let prefix = path::join(&client.server_path(&self.path)?, &self.name_prefix());
        let label = client.session().settings.label.as_bytes();
        let options = ClaimOptions::presence(self.parties);
        let party = ClaimGuard::join_queue(&client, &prefix, label, options).await?;

        while let Some(group) = self.first_full_group(&client).await? {
            let mut transaction = client.transaction();
            for name in &group {
                transaction = transaction.delete(&path::join(&self.path, name));
            }
            // A missing znode means that another party let the group go first, or that a party
            // left.
            unless(ErrorCode::NoNode, transaction.commit().await)?;
        }
        match party.lost().await {
            LossReason::Deleted => Ok(()),
            _ => Err(LockError::SessionEnded),
        }
    }

    /// The start of each party's name. It has the group's size, so the server can refuse another
    /// size.
    fn name_prefix(&self) -> String {
        path::permits_marker(self.parties) + "party-"
    }

    /// The names of the earliest parties, if there are enough of them to make a group.
    async fn first_full_group(&self, client: &Client) -> Result<Option<Vec<String>>, Error> {
        let size = self.parties as usize;
        planted_bug!(BarrierOpensEarly => let size = size - 1);
        // Counting first spares all but the last party from listing the children.
        if client.exists(&self.path).await?.is_none_or(|stat| (stat.num_children as usize) < size) {
            return Ok(None);
        }
        let mut names =
            unless(ErrorCode::NoNode, client.children(&self.path).await)?.unwrap_or_default();
        let prefix = self.name_prefix();
        names.retain(|name| name.starts_with(&prefix));
        names.truncate(size);
        Ok((names.len() == size).then_some(names))
    }
}
