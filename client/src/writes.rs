//! Changing the tree.
//!
//! A view from a lock's guard has fences. Each of its writes is sent as a multi that begins with
//! them, so the server checks the locks and applies the write in one step.

use paddock_proto::reply::{MultiReply, Written};
use paddock_proto::request::{ANY_VERSION, Multi, SetAcl, SetData, Versioned, Write};
use paddock_proto::{Acl, Decode, ErrorCode, MAX_MULTI_STEPS, Malformed, Stat};

use crate::client::{Client, Fence};
use crate::create_options::CreateOptions;
use crate::error::Error;
use crate::session::{Effect, Request};

/// A znode that has been created.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Created {
    /// The znode's path, which includes its number if it is sequential.
    pub path: String,
    /// The znode's stat.
    pub stat: Stat,
}

/// What one step of a [`Transaction`](crate::Transaction) did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepResult {
    /// The step created this znode. ZooKeeper before 3.9 leaves the stat zero.
    Created(Created),
    /// The step set a znode's data, and left the znode with this stat.
    Set(Stat),
    /// The step deleted a znode.
    Deleted,
    /// The step's condition held.
    Checked,
}

/// What the server made of a multi: each step's result, or the index of the step that failed and
/// the reason. A fence that fails counts as step zero.
pub(crate) type MultiResult<T> = Result<Vec<T>, (usize, ErrorCode)>;

/// Writes.
///
/// Each write takes effect exactly once or not at all. See [`Client`] for what dropping a write's
/// future does.
impl Client {
    /// Creates a znode. If an [implicit parent](crate::NodeKind::ImplicitParent) is at the path,
    /// the new znode takes its place.
    ///
    /// ```
    /// # use paddock_client::{Client, CreateMode};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = paddock_server::LocalCluster::start(1).await?;
    /// # let client = Client::connect(&cluster.connect_string()).await?;
    /// let job = client.create("/jobs/job-", "resize", CreateMode::Sequential.with_parents()).await?;
    /// assert_eq!(job.path, "/jobs/job-0000000000");
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// [`ErrorCode::NodeExists`] if the path is taken, [`ErrorCode::NoNode`] if the parent is
    /// missing, or any other [`Error`].
    pub async fn create(
        &self,
        path: &str,
        data: impl AsRef<[u8]>,
        options: impl Into<CreateOptions>,
    ) -> Result<Created, Error> {
        match self.write(path, options.into().into_write(self, path, data.as_ref())?).await? {
            StepResult::Created(created) => Ok(created),
            _ => Err(Malformed.into()),
        }
    }

    /// Sets a znode's data, and returns its new stat.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`] if there is no such znode, or any other [`Error`].
    pub async fn set(&self, path: &str, data: impl AsRef<[u8]>) -> Result<Stat, Error> {
        self.set_if(path, data, ANY_VERSION).await
    }

    /// Sets a znode's data if its [`Stat::version`] is still `version`, and returns its new stat.
    ///
    /// # Errors
    /// [`ErrorCode::BadVersion`] if the version differs, [`ErrorCode::NoNode`] if there is no such
    /// znode, or any other [`Error`].
    pub async fn set_if(
        &self,
        path: &str,
        data: impl AsRef<[u8]>,
        version: i32,
    ) -> Result<Stat, Error> {
        let request = SetData { path: self.server_path(path)?, data: Some(data.as_ref()), version };
        self.write_for_stat(path, Write::SetData(request)).await
    }

    /// Sets a znode's ACL, and returns its new stat. If `version` is given, the znode's
    /// [`Stat::aversion`] must still be that.
    ///
    /// # Errors
    /// [`ErrorCode::InvalidAcl`] if the server does not accept the ACL, [`ErrorCode::BadVersion`]
    /// if the version differs, [`ErrorCode::NoNode`] if there is no such znode, or any other
    /// [`Error`].
    pub async fn set_acl(
        &self,
        path: &str,
        acl: Vec<Acl>,
        version: Option<i32>,
    ) -> Result<Stat, Error> {
        let version = version.unwrap_or(ANY_VERSION);
        let request = SetAcl { path: self.server_path(path)?, acl, version };
        self.write_for_stat(path, Write::SetAcl(request)).await
    }

    /// Deletes a znode.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`] if there is no such znode, [`ErrorCode::NotEmpty`] if it has children,
    /// or any other [`Error`].
    pub async fn delete(&self, path: &str) -> Result<(), Error> {
        self.delete_if(path, ANY_VERSION).await
    }

    /// Deletes a znode if its [`Stat::version`] is still `version`.
    ///
    /// # Errors
    /// [`ErrorCode::BadVersion`] if the version differs, or any error of [`Client::delete`].
    pub async fn delete_if(&self, path: &str, version: i32) -> Result<(), Error> {
        let request = Versioned { path: self.server_path(path)?, version };
        self.write(path, Write::Delete(request)).await?;
        Ok(())
    }

    /// Makes a write whose result is the znode's new stat.
    async fn write_for_stat(&self, path: &str, write: Write<'_>) -> Result<Stat, Error> {
        match self.write(path, write).await? {
            StepResult::Set(stat) => Ok(stat),
            _ => Err(Malformed.into()),
        }
    }

    /// Makes one create, set or delete. `path` is the user's path, for errors.
    pub(crate) async fn write(&self, path: &str, write: Write<'_>) -> Result<StepResult, Error> {
        if !self.fences.is_empty() {
            return match self.multi(vec![write]).await? {
                Ok(mut results) => Ok(results.pop().ok_or(Malformed)?),
                Err((_, code)) => Err(Error::refused(path)(code)),
            };
        }

        let answer = self.call(Request::write(&write))?.await?;
        let body = answer.map_err(Error::refused(path))?;
        Ok(self.step_result(Written::from_reply(&write, &body)?)?)
    }

    /// Makes all the steps or none, behind this view's fences.
    pub(crate) async fn multi(
        &self,
        steps: Vec<Write<'_>>,
    ) -> Result<MultiResult<StepResult>, Error> {
        self.multi_with(steps, |written| self.step_result(written)).await
    }

    /// Does the same, and reads each step's result with `read_result`.
    pub(crate) async fn multi_with<T>(
        &self,
        steps: Vec<Write<'_>>,
        read_result: impl Fn(Written<'_>) -> Result<T, Malformed>,
    ) -> Result<MultiResult<T>, Error> {
        let fence_count = self.fences.len();
        if fence_count + steps.len() > MAX_MULTI_STEPS {
            return Err(Error::TooManySteps(fence_count + steps.len()));
        }
        // The session checks this again when it sends the write. Checking here too spares a write
        // from waiting for a connection only to be refused.
        if !self.fences.iter().all(|fence| self.is_held(fence)) {
            return Ok(Err((0, ErrorCode::Fenced)));
        }

        let fences = self.fences.iter().map(|fence| Write::Fence(fence.node.clone()));
        let request = Request::write(&Write::Multi(Multi(fences.chain(steps).collect())));
        let effect = Effect::Guarded(self.fences.iter().map(|fence| fence.claim).collect());
        let (answer, ()) = self.call_with(request, |_| (effect, ())).await?;
        let body = match answer {
            Ok(body) => body,
            Err(code) => return Ok(Err((0, code))),
        };

        match MultiReply::from_bytes(&body)? {
            MultiReply::Committed(written) => {
                let results = written.into_iter().skip(fence_count).map(read_result);
                Ok(Ok(results.collect::<Result<_, _>>()?))
            }
            MultiReply::Aborted { failed, code, .. } => {
                Ok(Err((failed.saturating_sub(fence_count), code)))
            }
        }
    }

    fn is_held(&self, fence: &Fence) -> bool {
        self.session().lock_and_read_clock().claims.is_held(fence.claim)
    }

    fn step_result(&self, written: Written<'_>) -> Result<StepResult, Malformed> {
        let created =
            |path, stat| StepResult::Created(Created { path: self.user_path(path), stat });
        match &written {
            Written::Created(path) => Ok(created(path, Stat::default())),
            Written::CreatedWithStat(path, stat) => Ok(created(path, *stat)),
            Written::Updated(stat) => Ok(StepResult::Set(*stat)),
            Written::Deleted => Ok(StepResult::Deleted),
            Written::Checked => Ok(StepResult::Checked),
            // Only a counter adds, and it reads the result itself.
            Written::Sum(_) => Err(Malformed),
        }
    }
}
