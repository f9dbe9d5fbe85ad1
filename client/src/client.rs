//! The client's handle, which is a view of a shared session: a chroot, a deadline and a few other
//! choices. Its calls are grouped by topic, in `builder`, `reads`, `watch`, `writes`, `lock` and
//! `recipes`.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use paddock_proto::path::{self, SEQUENCE_DIGITS};
use paddock_proto::request::Owned;
use paddock_proto::{ClusterId, SessionId};
use tokio::task::JoinHandle;

use crate::error::Error;
use crate::session::{
    Answer, ClaimId, ConnectionState, Consistency, Core, Effect, Generation, Request, Session,
    SessionEvents,
};

/// A connection to a cluster. Clones are cheap, and share one session.
///
/// Any number of tasks can make calls at once. The calls are pipelined, and take effect in the
/// order in which they were first polled.
///
/// If the session expires, the client opens a new one and this handle goes on working. The calls,
/// watches and locks of the old session report its end, and so does [`Client::events`].
///
/// When the last clone, lock and watch is dropped, the session is closed in the background. Use
/// [`Client::close`] to wait for that.
///
/// # Cancel safety
/// A call that is dropped before it has been sent never takes effect. A write that is dropped after
/// it has been sent takes effect exactly once, unless the session ends first.
#[derive(Clone)]
pub struct Client {
    pub(crate) shared: Arc<Shared>,
    /// What goes in front of every path. It is empty if there is no chroot.
    pub(crate) chroot: Arc<str>,
    pub(crate) deadline: Duration,
    pub(crate) consistency: Consistency,
    /// The only session that this view may use, if it is tied to one.
    pub(crate) pinned_to: Option<Generation>,
    /// The locks that must be held for this view's writes to commit.
    pub(crate) fences: Arc<[Fence]>,
}

/// The condition that a lock is still held. The client checks the claim before it sends a write,
/// and the server checks the znode when it applies the write.
#[derive(Clone)]
pub(crate) struct Fence {
    pub claim: ClaimId,
    pub node: Owned<'static>,
}

/// What all of a client's handles share. The session's own task does not hold it, so it is dropped
/// with the last handle, and that closes the session.
pub(crate) struct Shared {
    pub session: Arc<Session>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.session.begin_close();
    }
}

/// Views. A view is a clone that shares the session, but makes its calls in another way.
impl Client {
    /// Returns a view in which all paths are relative to `root`. That znode need not exist yet.
    ///
    /// # Errors
    /// [`Error::BadPath`] if `root` is not a valid path.
    pub fn chroot(&self, root: &str) -> Result<Self, Error> {
        let chroot = self.server_path(root)?.trim_end_matches('/').into();
        Ok(Self { chroot, ..self.clone() })
    }

    /// Returns a view whose reads are answered by the connected member alone, as ZooKeeper's are.
    ///
    /// Local reads are quicker. They see this client's own writes and never go back in time, but
    /// they may miss the latest writes of other clients.
    #[must_use]
    pub fn local_reads(&self) -> Self {
        Self { consistency: Consistency::Local, ..self.clone() }
    }

    /// Returns a view that stays with the present session, as a ZooKeeper handle does.
    ///
    /// Once that session has ended, the view's calls fail with [`Error::SessionEnded`] instead of
    /// moving on to a new one. Use it for calls that rely on this session's ephemeral znodes.
    #[must_use]
    pub fn this_session(&self) -> Self {
        let generation = self.pinned_to.unwrap_or_else(|| self.session().lock().generation);
        Self { pinned_to: Some(generation), ..self.clone() }
    }

    /// Returns a view whose calls each wait for at most `deadline`.
    #[must_use]
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { deadline, ..self.clone() }
    }

    /// Returns a view that no lock fences, for a recipe's own znodes.
    pub(crate) fn unfenced(&self) -> Self {
        Self { fences: Arc::default(), ..self.clone() }
    }
}

/// The session.
impl Client {
    /// Returns the id of the present session, or of the last one while a new one is being opened.
    pub fn session_id(&self) -> SessionId {
        self.session().lock().negotiated.session
    }

    /// Returns the session timeout that the server granted.
    pub fn session_timeout(&self) -> Duration {
        self.session().lock().negotiated.timeout
    }

    /// Returns the id of the cluster that has the session, or `None` if that is ZooKeeper.
    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.session().lock().negotiated.cluster
    }

    /// Returns whether the client is connected, and to which server.
    pub fn state(&self) -> ConnectionState {
        self.session().lock().state
    }

    /// Subscribes to all later changes to the connection and the session.
    pub fn events(&self) -> SessionEvents {
        self.session().lock().subscribe()
    }

    /// Ends the session, for every clone of this client.
    ///
    /// First every lock's guard is marked as lost. The calls that were already made then finish,
    /// and after them the cluster removes all the session's locks and ephemeral znodes in one step.
    ///
    /// # Errors
    /// [`Error::Deadline`] if the cluster does not answer before the session's lease runs out, or
    /// within a second if it has. The session then expires instead.
    ///
    /// # Cancel safety
    /// Once this future has been polled, the close goes on in the background.
    pub async fn close(&self) -> Result<(), Error> {
        self.session().close().await
    }
}

/// What the calls are built from.
impl Client {
    pub(crate) fn new(session: Arc<Session>, chroot: String, deadline: Duration) -> Self {
        Self {
            shared: Arc::new(Shared { session }),
            chroot: chroot.into(),
            deadline,
            consistency: Consistency::Linearizable,
            pinned_to: None,
            fences: Arc::default(),
        }
    }

    pub(crate) fn session(&self) -> &Session {
        &self.shared.session
    }

    /// Whether this view's calls can still succeed, in the present session or a later one.
    pub(crate) fn is_open(&self) -> bool {
        self.session().lock().check_open(self.pinned_to).is_ok()
    }

    pub(crate) fn spawn<F: Future<Output: Send> + Send + 'static>(
        &self,
        task: F,
    ) -> JoinHandle<F::Output> {
        self.session().settings.platform.tasks().spawn(task)
    }

    /// Queues a call, and returns the future of its answer. Queueing at once keeps the request out
    /// of that future, so the future stays small.
    pub(crate) fn call(
        &self,
        request: Request,
    ) -> Result<impl Future<Output = Result<Answer, Error>>, Error> {
        let (pending, ()) =
            self.session().submit(request, self.pinned_to, |_| (Effect::None, ()))?;
        Ok(self.session().wait(pending, self.deadline))
    }

    /// Makes a call whose answer has an effect on the session. [`Session::submit`] explains
    /// `prepare`.
    pub(crate) async fn call_with<T>(
        &self,
        request: Request,
        prepare: impl FnOnce(&mut Core) -> (Effect, T),
    ) -> Result<(Answer, T), Error> {
        let (pending, guard) = self.session().submit(request, self.pinned_to, prepare)?;
        let answer = self.session().wait(pending, self.deadline).await?;
        Ok((answer, guard))
    }

    /// Validates a path from the user, and puts the chroot in front of it.
    pub(crate) fn server_path<'a>(&self, path: &'a str) -> Result<Cow<'a, str>, Error> {
        let bad_path = |cause| Error::BadPath { path: path.into(), cause };
        path::validate(path).map_err(bad_path)?;
        if self.chroot.is_empty() {
            return Ok(path.into());
        }
        // The chroot can take the path over the limits on length and depth.
        let full = [&self.chroot, path.trim_end_matches('/')].concat();
        path::validate(&full).map_err(bad_path)?;
        Ok(full.into())
    }

    /// Does the same for a sequential znode's path, which may be valid only once it has its number.
    pub(crate) fn server_prefix(&self, prefix: &str) -> Result<Cow<'static, str>, Error> {
        match self.server_path(&format!("{prefix}{:0SEQUENCE_DIGITS$}", 0)) {
            Ok(numbered) => Ok(numbered[..numbered.len() - SEQUENCE_DIGITS].to_owned().into()),
            Err(Error::BadPath { cause, .. }) => Err(Error::BadPath { path: prefix.into(), cause }),
            Err(error) => Err(error),
        }
    }

    /// Takes the chroot off a path from the server. A path outside the chroot stays as it is.
    pub(crate) fn user_path(&self, path: &str) -> String {
        match path.strip_prefix(&*self.chroot) {
            Some("") => "/".into(),
            Some(inside) if inside.starts_with('/') => inside.into(),
            _ => path.into(),
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({}{})", self.session().settings.hosts.join(","), self.chroot)
    }
}
