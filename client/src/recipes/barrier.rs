//! A barrier for a fixed number of parties.
//!
//! Each party takes a place in a queue and waits for its node to go. Whoever finds enough places
//! taken deletes the first ones in one transaction, so they all pass together or none does.

use paddock_proto::{ErrorCode, path};

use crate::error::unless;
use crate::lock::claim::Claim;
use crate::session::{FOREVER, Tenure, Terms};
use crate::{Client, Error, LockError, LossReason};

/// Holds parties back until enough have arrived, and then lets them all go. It can be used again:
/// later arrivals make up the next group.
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
    /// The barrier at `path`, for groups of `parties`. All must give the same number.
    pub fn barrier(&self, path: &str, parties: u32) -> Barrier {
        Barrier { client: self.unfenced(), path: path.into(), parties }
    }
}

impl Barrier {
    /// Arrives, and waits for the rest of the group, however long that takes.
    ///
    /// # Errors
    /// [`LockError::WrongSize`] if those that are waiting expect another number, and
    /// [`LockError::SessionEnded`] if the session ends first. A party that has died counts until its
    /// session expires.
    ///
    /// # Cancel safety
    /// Dropping this future withdraws the party, unless its group has just been let go.
    pub async fn wait(&self) -> Result<(), LockError> {
        let client = self.client.this_session().local_reads().with_deadline(FOREVER);
        let name = path::permits_marker(self.parties) + "party-";
        let prefix = path::join(&client.server_path(&self.path)?, &name);
        let terms = Terms {
            permits: self.parties,
            hands_off: false,
            tenure: Tenure::Unleased,
            passage: None,
        };
        let place =
            Claim::enqueue(&client, &prefix, client.session().settings.label.as_bytes(), terms)
                .await?;
        while self.release_a_group(&client, &name).await? {}
        match place.lost().await {
            LossReason::Deleted => Ok(()),
            _ => Err(LockError::SessionEnded),
        }
    }

    /// Returns whether there were enough parties, in which case there may be more.
    async fn release_a_group(&self, client: &Client, name: &str) -> Result<bool, Error> {
        if client.exists(&self.path).await?.is_none_or(|stat| stat.num_children < self.parties) {
            return Ok(false);
        }
        let mut waiting =
            unless(ErrorCode::NoNode, client.children(&self.path).await)?.unwrap_or_default();
        waiting.retain(|party| party.starts_with(name));
        let Some(group) = waiting.get(..self.parties as usize) else { return Ok(false) };
        let release = group
            .iter()
            .fold(client.transaction(), |all, party| all.delete(&path::join(&self.path, party)));
        // A missing node means that someone else released the group first, or that a party left.
        unless(ErrorCode::NoNode, release.commit().await).map(|_| true)
    }
}
