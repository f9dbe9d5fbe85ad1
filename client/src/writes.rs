//! Changing the tree, one node at a time.

use std::time::Duration;

use paddock_proto::reply::{MultiReply, Written};
use paddock_proto::request::{
    ANY_VERSION, Create, CreateFlags, CreateTtl, CreateWithParents, Multi, SetAcl, SetData,
    Versioned, Write,
};
use paddock_proto::{Acl, Decode, ErrorCode, MAX_MULTI_STEPS, Malformed, Stat};

use crate::session::{Effect, Phase, Request};
use crate::{Client, Error, StepResult};

/// What kind of node to create.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CreateMode {
    /// It stays until it is deleted.
    #[default]
    Persistent,
    /// It is persistent, and its name gets a rising ten-digit number at the end.
    Sequential,
    /// It goes when this session ends, and cannot have children.
    Ephemeral,
    /// It is both ephemeral and sequential.
    EphemeralSequential,
    /// It goes a few seconds after its last child does.
    Container,
    /// It goes once it has no children and its data has not been set for this long, by the leader's
    /// wall clock. It cannot be made [with parents](CreateOptions::with_parents).
    Ttl(Duration),
    /// It has both a time to live and a number.
    TtlSequential(Duration),
}

/// A [`CreateMode`], and what else a new node may need.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CreateOptions {
    mode: CreateMode,
    acl: Option<Vec<Acl>>,
    parents: bool,
}

impl CreateMode {
    /// See [`CreateOptions::with_parents`].
    pub fn with_parents(self) -> CreateOptions {
        CreateOptions::from(self).with_parents()
    }

    /// See [`CreateOptions::with_acl`].
    pub fn with_acl(self, acl: Vec<Acl>) -> CreateOptions {
        CreateOptions::from(self).with_acl(acl)
    }
}

impl CreateOptions {
    /// Creates any missing parents too, in the same step. They are
    /// [implicit](crate::NodeKind::ImplicitParent) if the node is a container, and otherwise
    /// persistent. This needs Paddock.
    pub fn with_parents(self) -> Self {
        Self { parents: true, ..self }
    }

    /// Gives the node this ACL instead of the client's default.
    pub fn with_acl(self, acl: Vec<Acl>) -> Self {
        Self { acl: Some(acl), ..self }
    }
}

impl From<CreateMode> for CreateOptions {
    fn from(mode: CreateMode) -> Self {
        Self { mode, ..Self::default() }
    }
}

/// A node that has been created.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Created {
    /// Its path, with its number if it is sequential.
    pub path: String,
    /// Its stat.
    pub stat: Stat,
}

/// Each write takes effect exactly once or not at all. See [`Client`] for what dropping one does.
impl Client {
    /// Creates a node. An [implicit parent](crate::NodeKind::ImplicitParent) at its path gives way.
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
    /// [`ErrorCode::NodeExists`], [`ErrorCode::NoNode`] if the parent is missing, or any other [`Error`].
    pub async fn create(
        &self,
        path: &str,
        data: impl AsRef<[u8]>,
        options: impl Into<CreateOptions>,
    ) -> Result<Created, Error> {
        match self.write(path, self.create_step(path, data.as_ref(), options.into())?).await? {
            StepResult::Created(created) => Ok(created),
            _ => Err(Malformed.into()),
        }
    }

    /// Sets a node's data.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`], or any other [`Error`].
    pub async fn set(&self, path: &str, data: impl AsRef<[u8]>) -> Result<Stat, Error> {
        self.set_if(path, data, ANY_VERSION).await
    }

    /// Sets a node's data if its [`Stat::version`] is still `version`.
    ///
    /// # Errors
    /// [`ErrorCode::BadVersion`], [`ErrorCode::NoNode`], or any other [`Error`].
    pub async fn set_if(
        &self,
        path: &str,
        data: impl AsRef<[u8]>,
        version: i32,
    ) -> Result<Stat, Error> {
        let request = SetData { path: self.server_path(path)?, data: Some(data.as_ref()), version };
        self.update(path, Write::SetData(request)).await
    }

    /// Sets a node's ACL, if its [`Stat::aversion`] is still `version` or none is given.
    ///
    /// # Errors
    /// [`ErrorCode::InvalidAcl`], [`ErrorCode::BadVersion`], [`ErrorCode::NoNode`], or any other [`Error`].
    pub async fn set_acl(
        &self,
        path: &str,
        acl: Vec<Acl>,
        version: Option<i32>,
    ) -> Result<Stat, Error> {
        let request =
            SetAcl { path: self.server_path(path)?, acl, version: version.unwrap_or(ANY_VERSION) };
        self.update(path, Write::SetAcl(request)).await
    }

    /// Deletes a node.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`], [`ErrorCode::NotEmpty`], or any other [`Error`].
    pub async fn delete(&self, path: &str) -> Result<(), Error> {
        self.delete_if(path, ANY_VERSION).await
    }

    /// Deletes a node if its [`Stat::version`] is still `version`.
    ///
    /// # Errors
    /// [`ErrorCode::BadVersion`], or as for [`Client::delete`].
    pub async fn delete_if(&self, path: &str, version: i32) -> Result<(), Error> {
        let request = Versioned { path: self.server_path(path)?, version };
        self.write(path, Write::Delete(request)).await.map(drop)
    }

    pub(crate) fn create_step<'a>(
        &self,
        path: &'a str,
        data: &'a [u8],
        CreateOptions { mode, acl, parents }: CreateOptions,
    ) -> Result<Write<'a>, Error> {
        let (flags, path) = match mode {
            CreateMode::Persistent => (CreateFlags::PERSISTENT, self.server_path(path)?),
            CreateMode::Ephemeral => (CreateFlags::EPHEMERAL, self.server_path(path)?),
            CreateMode::Container => (CreateFlags::CONTAINER, self.server_path(path)?),
            CreateMode::Ttl(_) => (CreateFlags::TTL, self.server_path(path)?),
            CreateMode::TtlSequential(_) => {
                (CreateFlags::TTL_SEQUENTIAL, self.server_prefix(path)?)
            }
            CreateMode::Sequential => (CreateFlags::SEQUENTIAL, self.server_prefix(path)?),
            CreateMode::EphemeralSequential => {
                (CreateFlags::EPHEMERAL_SEQUENTIAL, self.server_prefix(path)?)
            }
        };
        let acl = acl.unwrap_or_else(|| self.session().settings.acl.clone());
        let (node, containers) =
            (Create { path, data: Some(data), acl, flags }, mode == CreateMode::Container);
        Ok(match mode {
            _ if parents => Write::CreateWithParents(CreateWithParents { node, containers }),
            CreateMode::Container => Write::CreateContainer(node),
            CreateMode::Ttl(ttl) | CreateMode::TtlSequential(ttl) => Write::CreateTtl(CreateTtl {
                node,
                ttl_ms: ttl.as_millis().try_into().unwrap_or(i64::MAX),
            }),
            _ => Write::Create2(node),
        })
    }

    async fn update(&self, path: &str, write: Write<'_>) -> Result<Stat, Error> {
        match self.write(path, write).await? {
            StepResult::Set(stat) => Ok(stat),
            _ => Err(Malformed.into()),
        }
    }

    pub(crate) async fn write(&self, path: &str, write: Write<'_>) -> Result<StepResult, Error> {
        if !self.fences.is_empty() {
            let mut results =
                self.multi(vec![write]).await?.map_err(|(_, code)| Error::refused(path)(code))?;
            return Ok(results.pop().ok_or(Malformed)?);
        }
        let answer = self.call(Request::write(&write))?.await?;
        let body = answer.map_err(Error::refused(path))?;
        Ok(self.step_result(match write {
            Write::Delete(_) => Written::Deleted,
            Write::SetData(_) | Write::SetAcl(_) => Written::Updated(Stat::from_bytes(&body)?),
            _ => Decode::from_bytes(&body)
                .map(|(path, stat)| Written::CreatedWithStat(path, stat))?,
        })?)
    }

    pub(crate) async fn multi(
        &self,
        steps: Vec<Write<'_>>,
    ) -> Result<Result<Vec<StepResult>, (usize, ErrorCode)>, Error> {
        self.multi_with(steps, |written| self.step_result(written)).await
    }

    /// Makes the steps, behind this view's fences if it has any. A refusal gives the failed step's
    /// index, which is zero for a fence.
    pub(crate) async fn multi_with<T>(
        &self,
        steps: Vec<Write<'_>>,
        result_of: impl Fn(Written<'_>) -> Result<T, Malformed>,
    ) -> Result<Result<Vec<T>, (usize, ErrorCode)>, Error> {
        if self.fences.len() + steps.len() > MAX_MULTI_STEPS {
            return Err(Error::TooManySteps(self.fences.len() + steps.len()));
        }
        // Without this, a write would wait for a connection only to be refused.
        let is_held = |claim| self.session().lock_now().0.claims.phase(claim) == Some(Phase::Held);
        if !self.fences.iter().all(|(claim, _)| is_held(*claim)) {
            return Ok(Err((0, ErrorCode::Fenced)));
        }
        let (fences, checks) =
            (self.fences.len(), self.fences.iter().map(|(_, node)| Write::Fence(node.clone())));
        let request = Request::write(&Write::Multi(Multi(checks.chain(steps).collect())));
        let guarded = Effect::Guarded(self.fences.iter().map(|(claim, _)| *claim).collect());
        let body = match self.call_with(request, |_| (guarded, ())).await?.0 {
            Ok(body) => body,
            Err(code) => return Ok(Err((0, code))),
        };
        Ok(match MultiReply::from_bytes(&body)? {
            MultiReply::Committed(results) => {
                Ok(results.into_iter().skip(fences).map(result_of).collect::<Result<_, _>>()?)
            }
            MultiReply::Aborted { failed, code, .. } => Err((failed.saturating_sub(fences), code)),
        })
    }

    fn step_result(&self, written: Written<'_>) -> Result<StepResult, Malformed> {
        let created =
            |path, stat| StepResult::Created(Created { path: self.user_path(path), stat });
        Ok(match &written {
            Written::Created(path) => created(path, Stat::default()),
            Written::CreatedWithStat(path, stat) => created(path, *stat),
            Written::Updated(stat) => StepResult::Set(*stat),
            Written::Deleted => StepResult::Deleted,
            Written::Checked => StepResult::Checked,
            Written::Sum(_) => return Err(Malformed),
        })
    }
}
