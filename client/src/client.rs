//! The client's handle: a view of one session. Its calls are in `reads`, `writes` and `lock`.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use paddock_proto::path::{self, SEQUENCE_DIGITS};
use paddock_proto::request::Owned;
use paddock_proto::{ClusterId, SessionId};
use tokio::task::JoinHandle;

use crate::session::{Answer, ClaimId, Core, Effect, Generation, Request, Session};
use crate::turnstile::Turnstiles;
use crate::{ClientBuilder, ConnectionState, Error, SessionEvents};

/// A connection to a cluster. Clones are cheap and share one session.
///
/// Calls from any number of tasks are pipelined, and take effect in the order in which they were
/// first polled. When the last clone, lock and watch is dropped, the session is closed in the
/// background; [`Client::close`] waits for that.
///
/// If the session expires, the client opens a new one and this handle goes on working. The calls,
/// watches and locks of the old session report its end, and so does [`Client::events`].
///
/// # Cancel safety
/// A call that is dropped before it was sent never takes effect. A write that is dropped later takes
/// effect exactly once, unless the session ends first.
#[derive(Clone)]
pub struct Client {
    pub(crate) shared: Arc<Shared>,
    pub(crate) chroot: Arc<str>,
    pub(crate) deadline: Duration,
    pub(crate) reads_locally: bool,
    pub(crate) pinned_to: Option<Generation>,
    /// The claims that guard every write of this view, each with its node.
    pub(crate) fences: Arc<[(ClaimId, Owned<'static>)]>,
}

/// What a client's handles share. The session's own task does not hold it.
pub(crate) struct Shared {
    pub session: Arc<Session>,
    pub turnstiles: Turnstiles,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.session.begin_close();
    }
}

impl Client {
    /// Connects to `host:port,host:port`, with an optional `/chroot` at the end, and opens a session.
    /// The port defaults to 2181.
    ///
    /// # Errors
    /// [`Error::BadConnectString`], or [`Error::Unreachable`] if no server serves it within 10 s.
    ///
    /// # Cancel safety
    /// A session that was opened for a dropped call expires unused.
    pub async fn connect(connect_string: &str) -> Result<Self, Error> {
        Self::builder().connect(connect_string).await
    }

    /// Connects with other settings than the defaults.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    pub(crate) fn new(session: Arc<Session>, chroot: String, deadline: Duration) -> Self {
        let shared = Arc::new(Shared { session, turnstiles: Turnstiles::default() });
        Self {
            shared,
            chroot: chroot.into(),
            deadline,
            reads_locally: false,
            pinned_to: None,
            fences: Arc::default(),
        }
    }

    /// A view in which all paths are below `root`. The node need not exist yet.
    ///
    /// # Errors
    /// [`Error::BadPath`].
    pub fn chroot(&self, root: &str) -> Result<Self, Error> {
        Ok(Self { chroot: self.server_path(root)?.trim_end_matches('/').into(), ..self.clone() })
    }

    /// A view whose reads are answered by the connected member alone, as ZooKeeper's are. They are
    /// quicker, see this client's own writes and never go back, but may miss others' latest writes.
    #[must_use]
    pub fn local_reads(&self) -> Self {
        Self { reads_locally: true, ..self.clone() }
    }

    /// A view that stays with the present session, as a ZooKeeper handle does. Once that has ended,
    /// its calls fail with [`Error::SessionEnded`] instead of moving on to a new one. Use it for
    /// calls that rely on this session's ephemeral nodes.
    #[must_use]
    pub fn this_session(&self) -> Self {
        Self {
            pinned_to: self.pinned_to.or(Some(self.session().lock().generation)),
            ..self.clone()
        }
    }

    /// A view whose calls have another deadline.
    #[must_use]
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { deadline, ..self.clone() }
    }

    /// The present session, or the last one while a new one is being opened.
    pub fn session_id(&self) -> SessionId {
        self.session().lock().grant.session
    }

    /// The session timeout that the server granted.
    pub fn session_timeout(&self) -> Duration {
        self.session().lock().grant.timeout
    }

    /// The cluster that has the session. ZooKeeper has no such id.
    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.session().lock().grant.cluster
    }

    /// Whether the client is connected now.
    pub fn state(&self) -> ConnectionState {
        self.session().lock().state
    }

    /// What happens to the connection and the session from now on.
    pub fn events(&self) -> SessionEvents {
        self.session().lock().subscribe()
    }

    /// Ends the session for every clone. Guards are marked lost first. Calls that were already made
    /// finish, and then all locks and ephemeral nodes go in one step.
    ///
    /// # Errors
    /// [`Error::Deadline`] if the cluster does not answer within the session timeout. The session
    /// then expires instead.
    ///
    /// # Cancel safety
    /// Once polled, the close goes on in the background.
    pub async fn close(&self) -> Result<(), Error> {
        self.session().close().await
    }

    pub(crate) fn session(&self) -> &Session {
        &self.shared.session
    }

    /// Whether calls can still succeed, in this session or the next.
    pub(crate) fn is_open(&self) -> bool {
        self.session().lock().check_open(self.pinned_to).is_ok()
    }

    pub(crate) fn spawn<F: Future<Output: Send> + Send + 'static>(
        &self,
        task: F,
    ) -> JoinHandle<F::Output> {
        self.session().settings.platform.tasks().spawn(task)
    }

    /// A view for a recipe's own nodes, which no guard fences.
    pub(crate) fn unfenced(&self) -> Self {
        Self { fences: Arc::default(), ..self.clone() }
    }

    /// Queues the call at once, which keeps the request out of the future that waits.
    pub(crate) fn call(
        &self,
        request: Request,
    ) -> Result<impl Future<Output = Result<Answer, Error>>, Error> {
        let (pending, ()) = self.session().ask(request, self.pinned_to, |_| (Effect::None, ()))?;
        Ok(self.session().wait(pending, self.deadline))
    }

    pub(crate) async fn call_with<T>(
        &self,
        request: Request,
        prepare: impl FnOnce(&mut Core) -> (Effect, T),
    ) -> Result<(Answer, T), Error> {
        let (pending, prepared) = self.session().ask(request, self.pinned_to, prepare)?;
        Ok((self.session().wait(pending, self.deadline).await?, prepared))
    }

    /// Validates a path, and puts the chroot before it.
    pub(crate) fn server_path<'a>(&self, path: &'a str) -> Result<Cow<'a, str>, Error> {
        let bad = |cause| Error::BadPath { path: path.into(), cause };
        path::validate(path).map_err(bad)?;
        if self.chroot.is_empty() {
            return Ok(path.into());
        }
        let full = [&self.chroot, path.trim_end_matches('/')].concat();
        path::validate(&full).map_err(bad).map(|()| full.into())
    }

    /// The same for a sequential node's path, which is valid only once it has its number.
    pub(crate) fn server_prefix(&self, prefix: &str) -> Result<Cow<'static, str>, Error> {
        match self.server_path(&format!("{prefix}{:0SEQUENCE_DIGITS$}", 0)) {
            Ok(numbered) => Ok(numbered[..numbered.len() - SEQUENCE_DIGITS].to_owned().into()),
            Err(Error::BadPath { cause, .. }) => Err(Error::BadPath { path: prefix.into(), cause }),
            Err(error) => Err(error),
        }
    }

    /// Takes the chroot off a path from the server.
    pub(crate) fn user_path(&self, path: &str) -> String {
        match path.strip_prefix(&*self.chroot).unwrap_or(path) {
            "" => "/".into(),
            path => path.into(),
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({}{})", self.session().settings.hosts.join(","), self.chroot)
    }
}
