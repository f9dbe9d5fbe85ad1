//! A queue of jobs, each of which goes to one worker at a time.
//!
//! ```text
//! /queue/jobs/job-0000000007/taken    a job, and the claim of the worker that has it
//! /queue/jobs/job-0000000008          a free job
//! /queue/idle/worker-0000000002       a worker that has found no free job
//! ```
//!
//! The server picks the first free job, so taking one lists nothing. Idle workers stand in a queue,
//! and only its head watches the jobs, so a new job wakes one worker.

use std::ops::Deref;
use std::time::Duration;

use futures_util::FutureExt;
use paddock_platform::planted_bug;
use paddock_proto::jobs::{JOB_PREFIX, TAKEN};
use paddock_proto::request::{TakeJob, Write};
use paddock_proto::{ErrorCode, Malformed, path};
use tokio::time::timeout;

use crate::client::Client;
use crate::create_options::CreateMode;
use crate::error::{Error, unless};
use crate::lock::{ClaimGuard, GuardView, LockError};
use crate::session::{Change, ClaimOptions, FOREVER, HoldPolicy, LossReason, Request, Update};
use crate::transaction::Transaction;
use crate::watch::PersistentWatch;

/// A queue of jobs. Get one from [`Client::work_queue`].
///
/// Jobs are handed out in the order in which they were pushed, each to one worker at a time. A job
/// stays in the queue until a worker completes it. If the worker drops the job or dies first, the
/// job is the next to be handed out again. So work on a job can be repeated, but only one worker
/// completes it.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = paddock_server::LocalCluster::start(1).await?;
/// # let client = paddock_client::Client::connect(&cluster.connect_string()).await?;
/// let thumbnails = client.work_queue("/queues/thumbnails");
/// thumbnails.push("horse.png").await?;
///
/// let job = thumbnails.take().await?;
/// assert_eq!(job.data(), b"horse.png");
/// job.complete().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct WorkQueue {
    client: Client,
    path: String,
    hold_policy: HoldPolicy,
}

impl Client {
    /// Returns the work queue at `path`.
    pub fn work_queue(&self, path: &str) -> WorkQueue {
        WorkQueue { client: self.clone(), path: path.into(), hold_policy: HoldPolicy::WarnIfLong }
    }
}

impl WorkQueue {
    /// Makes a worker lose its job once `limit` passes without a call to [`GuardView::renew`], as a
    /// lock's [hold limit](crate::Lock::hold_limit) does.
    pub fn hold_limit(self, limit: Duration) -> Self {
        Self { hold_policy: HoldPolicy::Limit(limit), ..self }
    }

    /// Adds a job at the end of the queue, and returns its name. Names sort in the queue's order.
    ///
    /// # Errors
    /// Any [`Error`].
    ///
    /// # Cancel safety
    /// As for any write: see [`Client`].
    pub async fn push(&self, data: impl AsRef<[u8]>) -> Result<String, Error> {
        let prefix = path::join(&self.jobs_path(), JOB_PREFIX);
        let job = self.client.create(&prefix, data, CreateMode::Sequential.with_parents()).await?;
        Ok(path::name(&job.path).into())
    }

    /// Returns how many jobs have not been completed, whether or not a worker has them.
    ///
    /// # Errors
    /// Any [`Error`].
    ///
    /// # Cancel safety
    /// This call only reads, so dropping it has no effect.
    pub async fn pending(&self) -> Result<usize, Error> {
        let jobs = self.client.exists(&self.jobs_path()).await?;
        Ok(jobs.map_or(0, |stat| stat.num_children as usize))
    }

    /// Takes the first job that no worker has, and waits for one however long that takes. The wait
    /// goes on through reconnects and new sessions.
    ///
    /// # Errors
    /// [`LockError::SessionEnded`] once the client has been closed, or [`LockError::Client`] if the
    /// server refuses. Its code is [`ErrorCode::QuotaExceeded`] while 10,000 jobs are taken, and
    /// [`ErrorCode::Marshalling`] until an upgrade from release 0.1.0 has finished.
    ///
    /// # Cancel safety
    /// Dropping this future takes no job.
    pub async fn take(&self) -> Result<Job, LockError> {
        loop {
            match self.take_in_this_session().await {
                Err(error) if error.is_passing() => {}
                result => return result,
            }
            if !self.client.is_open() {
                return Err(LockError::SessionEnded);
            }
        }
    }

    async fn take_in_this_session(&self) -> Result<Job, LockError> {
        if let Some(job) = self.take_if_free().await? {
            return Ok(job);
        }
        let client = self.own_client().this_session();
        let prefix = path::join(&client.server_path(&self.path)?, "idle/worker-");
        let label = client.session().settings.label.as_bytes();
        // A worker that hangs at the head of the idle queue loses its place, as a dead one does.
        let limit = client.session_timeout();
        let options = ClaimOptions::new(1, HoldPolicy::Limit(limit));
        let idle = ClaimGuard::join_queue(&client, &prefix, label, options).await?;
        idle.granted().await?;

        // The watch comes first, so that it sees whatever an attempt misses.
        let mut changes = client.watch_subtree(&self.jobs_path()).await?;
        loop {
            if let Some(job) = self.take_if_free().await? {
                return Ok(job);
            }
            tokio::select! {
                biased;
                error = keep_renewing(&idle, limit / 4) => return Err(error),
                result = until_job_may_be_free(&mut changes) => result?,
            }
        }
    }

    async fn take_if_free(&self) -> Result<Option<Job>, LockError> {
        let client = self.own_client();
        let jobs = self.jobs_path();
        let settings = &client.session().settings;
        let request = Request::write(&Write::TakeJob(TakeJob {
            jobs: client.server_path(&jobs)?,
            label: (*settings.label).into(),
            acl: settings.default_acl.clone(),
        }));
        let options = ClaimOptions::new(0, self.hold_policy);
        let mut claim = ClaimGuard::add(&self.client.unfenced(), options)?;
        if unless(ErrorCode::NoNode, claim.ask(request).await?.map_err(Error::refused(&jobs)))?
            .is_none()
        {
            return Ok(None);
        }

        let (job, _) = path::split(&claim.node().path).ok_or(Error::from(Malformed))?;
        let path = client.user_path(job);
        // The job can go only after its claim's znode, which someone must have deleted.
        let read = unless(ErrorCode::NoNode, client.get(&path).await)?;
        let (data, _) = read.ok_or(LockError::Evicted)?;
        claim.granted().await?;
        Ok(Some(Job { view: GuardView((*claim).clone()), claim, path, data }))
    }

    /// The view for a worker's own calls. Local reads suffice, since each follows a write.
    fn own_client(&self) -> Client {
        self.client.unfenced().local_reads().with_deadline(FOREVER)
    }

    fn jobs_path(&self) -> String {
        path::join(&self.path, "jobs")
    }
}

/// Renews a claim for as long as this is polled, which sends nothing. Returns when it is lost.
async fn keep_renewing(claim: &ClaimGuard, interval: Duration) -> LockError {
    loop {
        if let Err(lost) = claim.renew() {
            return lost;
        }
        _ = timeout(interval, claim.lost()).await;
    }
}

/// Waits until a job has been pushed or has come back. It reads all changes that have arrived, so
/// that one attempt serves them all.
async fn until_job_may_be_free(changes: &mut PersistentWatch) -> Result<(), Error> {
    while !may_free_job(&changes.recv().await?) {}
    while let Some(Ok(_)) = changes.recv().now_or_never() {}
    Ok(())
}

fn may_free_job(update: &Update) -> bool {
    let Update::Event(event) = update else { return true };
    let is_claim = path::name(&event.path) == TAKEN;
    planted_bug!(ReturnedJobUnnoticed => return !is_claim && event.change == Change::Created);
    event.change == if is_claim { Change::Deleted } else { Change::Created }
}

/// A job that a worker has taken. Dropping it gives the job back to the queue.
///
/// A worker holds its job as it would a lock, and can lose it in the same ways. The job
/// dereferences to a [`GuardView`], which has its fencing token, its fenced client, and `lost`.
#[derive(Debug)]
#[must_use = "dropping a job gives it back"]
pub struct Job {
    claim: ClaimGuard,
    view: GuardView,
    /// The user's path of the job's znode.
    path: String,
    data: Vec<u8>,
}

impl Job {
    /// Returns the name that [`WorkQueue::push`] gave the job.
    pub fn name(&self) -> &str {
        path::name(&self.path)
    }

    /// Returns the data that the job was pushed with.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Removes the job from the queue, if this worker still has it.
    ///
    /// # Errors
    /// [`LockError::Lost`] if the job had been lost, so that another worker may have it.
    /// [`LockError::Client`] if the write fails, and then [`Error::outcome`] tells whether the job
    /// may have been completed all the same. If it was not, it goes back to the queue.
    ///
    /// # Cancel safety
    /// If this future is dropped, the job is either completed or given back.
    pub async fn complete(self) -> Result<(), LockError> {
        self.complete_with(|nothing_else| nothing_else).await
    }

    /// Completes the job in one transaction with the steps that `add_steps` adds, such as storing
    /// the job's result. So those take effect exactly once for each job.
    ///
    /// # Errors
    /// Any error of [`Job::complete`].
    ///
    /// # Cancel safety
    /// If this future is dropped, the job is either completed or given back.
    pub async fn complete_with(
        mut self,
        add_steps: impl FnOnce(Transaction) -> Transaction,
    ) -> Result<(), LockError> {
        let steps = add_steps(self.client().transaction());
        self.claim.end_views();
        match steps.delete(&path::join(&self.path, TAKEN)).delete(&self.path).commit().await {
            Ok(_) => Ok(()),
            Err(error) if error.code() == Some(ErrorCode::Fenced) => {
                self.claim.check().and(Err(LockError::Lost(LossReason::Deleted)))
            }
            Err(error) => Err(LockError::Client(error)),
        }
    }
}

impl Deref for Job {
    type Target = GuardView;

    fn deref(&self) -> &GuardView {
        &self.view
    }
}
