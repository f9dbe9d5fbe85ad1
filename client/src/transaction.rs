//! Several writes that are made together or not at all.

use paddock_proto::Stat;
use paddock_proto::request::{ANY_VERSION, SetData, Versioned, Write};

use crate::{Client, CreateOptions, Created, Error};

/// Steps that are made together or not at all. Each sees the effects of those before it.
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
    steps: Vec<(String, Step)>,
}

#[derive(Debug)]
enum Step {
    Create(Vec<u8>, CreateOptions),
    Set(Vec<u8>, i32),
    Delete(i32),
    Check(i32),
}

/// What one step of a [`Transaction`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StepResult {
    /// It created this node. ZooKeeper before 3.9 leaves the stat zero.
    Created(Created),
    /// It set a node's data, and left it with this stat.
    Set(Stat),
    /// It deleted a node.
    Deleted,
    /// Its condition held.
    Checked,
}

impl Client {
    /// Begins a transaction. Nothing is sent until [`Transaction::commit`].
    pub fn transaction(&self) -> Transaction {
        Transaction { client: self.clone(), steps: Vec::new() }
    }
}

impl Transaction {
    /// Adds a [`Client::create`].
    pub fn create(
        self,
        path: &str,
        data: impl AsRef<[u8]>,
        options: impl Into<CreateOptions>,
    ) -> Self {
        self.then(path, Step::Create(data.as_ref().into(), options.into()))
    }

    /// Adds a [`Client::set`].
    pub fn set(self, path: &str, data: impl AsRef<[u8]>) -> Self {
        self.set_if(path, data, ANY_VERSION)
    }

    /// Adds a [`Client::set_if`].
    pub fn set_if(self, path: &str, data: impl AsRef<[u8]>, version: i32) -> Self {
        self.then(path, Step::Set(data.as_ref().into(), version))
    }

    /// Adds a [`Client::delete`].
    pub fn delete(self, path: &str) -> Self {
        self.delete_if(path, ANY_VERSION)
    }

    /// Adds a [`Client::delete_if`].
    pub fn delete_if(self, path: &str, version: i32) -> Self {
        self.then(path, Step::Delete(version))
    }

    /// Adds the condition that a node exists and has this [`Stat::version`].
    pub fn check(self, path: &str, version: i32) -> Self {
        self.then(path, Step::Check(version))
    }

    /// Makes all the steps, and returns their results in order.
    ///
    /// # Errors
    /// [`Error::Aborted`] names the first step that failed. Any other [`Error`] is possible too.
    ///
    /// # Cancel safety
    /// As for any write: see [`Client`].
    pub async fn commit(self) -> Result<Vec<StepResult>, Error> {
        let writes = self.steps.iter().map(|(path, step)| self.write(path, step));
        self.client.multi(writes.collect::<Result<_, _>>()?).await?.map_err(|(step, code)| {
            let path = self.steps.get(step).map(|(path, _)| path.clone()).unwrap_or_default();
            Error::Aborted { step, code, path }
        })
    }

    fn then(mut self, path: &str, step: Step) -> Self {
        self.steps.push((path.into(), step));
        self
    }

    fn write<'a>(&self, path: &'a str, step: &'a Step) -> Result<Write<'a>, Error> {
        let versioned =
            |&version| self.client.server_path(path).map(|path| Versioned { path, version });
        match step {
            Step::Create(data, options) => self.client.create_step(path, data, options.clone()),
            Step::Set(data, version) => versioned(version).map(|Versioned { path, version }| {
                Write::SetData(SetData { path, data: Some(data), version })
            }),
            Step::Delete(version) => versioned(version).map(Write::Delete),
            Step::Check(version) => versioned(version).map(Write::Check),
        }
    }
}
