//! Several writes that take effect together or not at all. ZooKeeper calls this a multi.

use paddock_proto::request::{ANY_VERSION, SetData, Versioned, Write};

use crate::client::Client;
use crate::create_options::CreateOptions;
use crate::error::Error;
use crate::writes::StepResult;

/// A list of steps that take effect together or not at all. Begin one with [`Client::transaction`].
///
/// Each step sees the effects of the steps before it.
///
/// ```
/// # use paddock_client::{Client, CreateMode};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = paddock_server::LocalCluster::start(1).await?;
/// # let client = Client::connect(&cluster.connect_string()).await?;
/// # client.create("/pending", "", CreateMode::Persistent).await?;
/// client.transaction().delete("/pending").create("/done", "ok", CreateMode::Persistent).commit().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a transaction does nothing until it is committed"]
pub struct Transaction {
    client: Client,
    steps: Vec<Step>,
}

#[derive(Debug)]
struct Step {
    /// The user's path. It is validated at the commit, so that adding a step cannot fail.
    path: String,
    operation: Operation,
}

#[derive(Debug)]
enum Operation {
    Create { data: Vec<u8>, options: CreateOptions },
    Set { data: Vec<u8>, version: i32 },
    Delete { version: i32 },
    Check { version: i32 },
}

impl Client {
    /// Begins a transaction. Nothing is sent until [`Transaction::commit`].
    pub fn transaction(&self) -> Transaction {
        Transaction { client: self.clone(), steps: Vec::new() }
    }
}

impl Transaction {
    /// Adds a step that creates a znode, as [`Client::create`] does.
    pub fn create(
        self,
        path: &str,
        data: impl AsRef<[u8]>,
        options: impl Into<CreateOptions>,
    ) -> Self {
        self.with_step(
            path,
            Operation::Create { data: data.as_ref().into(), options: options.into() },
        )
    }

    /// Adds a step that sets a znode's data, as [`Client::set`] does.
    pub fn set(self, path: &str, data: impl AsRef<[u8]>) -> Self {
        self.set_if(path, data, ANY_VERSION)
    }

    /// Adds a step that sets a znode's data if it has this version, as [`Client::set_if`] does.
    pub fn set_if(self, path: &str, data: impl AsRef<[u8]>, version: i32) -> Self {
        self.with_step(path, Operation::Set { data: data.as_ref().into(), version })
    }

    /// Adds a step that deletes a znode, as [`Client::delete`] does.
    pub fn delete(self, path: &str) -> Self {
        self.delete_if(path, ANY_VERSION)
    }

    /// Adds a step that deletes a znode if it has this version, as [`Client::delete_if`] does.
    pub fn delete_if(self, path: &str, version: i32) -> Self {
        self.with_step(path, Operation::Delete { version })
    }

    /// Adds the condition that a znode exists and has this [`Stat::version`](crate::Stat::version).
    pub fn check(self, path: &str, version: i32) -> Self {
        self.with_step(path, Operation::Check { version })
    }

    /// Makes all the steps, and returns their results in order.
    ///
    /// # Errors
    /// [`Error::Aborted`] names the first step that failed. Any other [`Error`] is possible too.
    ///
    /// # Cancel safety
    /// Dropping this future is like dropping any other write: see [`Client`].
    pub async fn commit(self) -> Result<Vec<StepResult>, Error> {
        let mut writes = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            writes.push(step.to_write(&self.client)?);
        }
        self.client.multi(writes).await?.map_err(|(step, code)| {
            // A transaction with no steps can still fail on a fence.
            let path = self.steps.get(step).map(|step| step.path.clone()).unwrap_or_default();
            Error::Aborted { step, code, path }
        })
    }

    fn with_step(mut self, path: &str, operation: Operation) -> Self {
        self.steps.push(Step { path: path.into(), operation });
        self
    }
}

impl Step {
    fn to_write(&self, client: &Client) -> Result<Write<'_>, Error> {
        let path = || client.server_path(&self.path);
        Ok(match self.operation {
            Operation::Create { ref data, ref options } => {
                options.clone().into_write(client, &self.path, data)?
            }
            Operation::Set { ref data, version } => {
                Write::SetData(SetData { path: path()?, data: Some(data), version })
            }
            Operation::Delete { version } => Write::Delete(Versioned { path: path()?, version }),
            Operation::Check { version } => Write::Check(Versioned { path: path()?, version }),
        })
    }
}
