//! Connecting, and the settings that can be chosen beforehand.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{Platform, is_memory_address};
use paddock_proto::Acl;

use crate::client::Client;
use crate::connect_string::ConnectString;
use crate::error::Error;
use crate::lock::LockEvent;
use crate::session::{self, Settings};

const DEFAULT_SESSION_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_DEADLINE: Duration = Duration::from_secs(30);

/// Connecting.
impl Client {
    /// Connects to a cluster with the default settings, and opens a session.
    ///
    /// The connect string is `host:port,host:port`, with an optional `/chroot` at the end. A port
    /// defaults to 2181.
    ///
    /// # Errors
    /// [`Error::BadConnectString`] if the string cannot be read, or [`Error::Unreachable`] if no
    /// server opens a session within 10 s.
    ///
    /// # Cancel safety
    /// If this future is dropped after a session was opened, that session expires unused.
    pub async fn connect(connect_string: &str) -> Result<Self, Error> {
        Self::builder().connect(connect_string).await
    }

    /// Returns a builder, to connect with other settings than the defaults.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }
}

/// The settings for a new [`Client`] or `Admin`. Start from [`Client::builder`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    /// The session's settings, apart from the hosts and the platform.
    pub(crate) settings: Settings,
    /// The platform, unless the hosts are to decide.
    platform: Option<Platform>,
    connect_timeout: Duration,
    deadline: Duration,
}

impl Default for ClientBuilder {
    fn default() -> Self {
        let settings = Settings {
            hosts: Vec::new(),
            session_timeout: DEFAULT_SESSION_TIMEOUT,
            credentials: Vec::new(),
            default_acl: Acl::open(),
            label: format!("{}:{}", paddock_platform::host_name(), std::process::id()).into(),
            lock_observer: None,
            tls: None,
            follows_any_cluster: false,
            platform: Platform::default(),
        };
        Self {
            settings,
            platform: None,
            connect_timeout: DEFAULT_CONNECT_TIMEOUT,
            deadline: DEFAULT_DEADLINE,
        }
    }
}

impl ClientBuilder {
    /// Asks for a session timeout. The default is 10 s.
    ///
    /// The cluster keeps this client's locks and ephemeral znodes for that long after it last hears
    /// from the client. The server brings the timeout into the range that it allows, and
    /// [`Client::session_timeout`] returns the result.
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.settings.session_timeout = timeout;
        self
    }

    /// Sets how long [`ClientBuilder::connect`] keeps trying. The default is 10 s.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    /// Sets how long each call waits for its answer. The default is 30 s. The deadline does not
    /// apply to waiting for a lock.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Adds a `digest` identity, which gives access to the znodes whose ACLs name it.
    pub fn digest(mut self, user: &str, password: &str) -> Self {
        self.settings.credentials.push(format!("{user}:{password}"));
        self
    }

    /// Connects with TLS. Each server must prove that it is the host that the connect string names.
    ///
    /// ```no_run
    /// # use paddock_client::{Client, Tls};
    /// # async fn connect() -> Result<(), Box<dyn std::error::Error>> {
    /// let tls = Tls::default().trust("members-ca.pem")?.certificate("app.pem", "app.pem")?;
    /// let client = Client::builder().tls(tls).connect("paddock1:2281").await?;
    /// # Ok(())
    /// # }
    /// ```
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: crate::Tls) -> Self {
        self.settings.tls = Some(tls);
        self
    }

    /// Sets the ACL of the znodes that this client and its locks create. The default is open to
    /// all.
    pub fn default_acl(mut self, acl: Vec<Acl>) -> Self {
        self.settings.default_acl = acl;
        self
    }

    /// Sets the name under which this client is listed when it holds or waits for a lock. The
    /// default is `host:pid`.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.settings.label = label.into().into();
        self
    }

    /// Calls `observer` whenever a wait for one of this client's locks ends, and whenever a hold
    /// does. Use it to feed wait and hold times to your metrics.
    ///
    /// It runs on the task that takes or releases the lock, so it should be quick.
    ///
    /// ```
    /// # use paddock_client::{Client, LockOutcome};
    /// let builder = Client::builder().on_lock_event(|event| match event.outcome {
    ///     LockOutcome::Granted => println!("waited {:?} for {}", event.elapsed, event.path),
    ///     LockOutcome::Released => println!("held {} for {:?}", event.path, event.elapsed),
    ///     _ => {}
    /// });
    /// ```
    pub fn on_lock_event(
        mut self,
        observer: impl Fn(&LockEvent<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.settings.lock_observer = Some(Arc::new(observer));
        self
    }

    /// Lets the client move to an unrelated cluster, once its own has been out of reach for a whole
    /// session timeout.
    ///
    /// By default the client moves only to a cluster that was restored, recovered or imported from
    /// its own. This option suits a cluster that is often wiped, as in development. It is dangerous
    /// elsewhere: one stray address in the connect string can then give a lock two holders.
    pub fn follow_any_cluster(mut self) -> Self {
        self.settings.follows_any_cluster = true;
        self
    }

    /// Replaces the operating system's network, clocks or randomness, as a test or a simulation
    /// might.
    pub fn platform(self, platform: Platform) -> Self {
        Self { platform: Some(platform), ..self }
    }

    /// Makes an operator's handle instead of a client. The handle has no session, and makes a new
    /// connection for each call.
    ///
    /// # Errors
    /// [`Error::BadConnectString`] if the string cannot be read.
    #[cfg(feature = "admin")]
    pub fn admin(self, connect_string: &str) -> Result<crate::Admin, Error> {
        let ConnectString { hosts, .. } = ConnectString::parse(connect_string)?;
        Ok(crate::Admin::new(self.settings_for(hosts), self.connect_timeout))
    }

    /// Connects with these settings and opens a session. [`Client::connect`] describes the connect
    /// string.
    ///
    /// # Errors
    /// [`Error::BadConnectString`] if the string cannot be read, or [`Error::Unreachable`] if no
    /// server opens a session within the connect timeout.
    ///
    /// # Cancel safety
    /// If this future is dropped after a session was opened, that session expires unused.
    pub async fn connect(self, connect_string: &str) -> Result<Client, Error> {
        let ConnectString { hosts, chroot } = ConnectString::parse(connect_string)?;
        let session = session::open(self.settings_for(hosts), self.connect_timeout).await?;
        Ok(Client::new(session, chroot, self.deadline))
    }

    /// A cluster in memory keeps tokio's time, so its clients' leases must too.
    fn settings_for(&self, hosts: Vec<String>) -> Settings {
        let platform = match &self.platform {
            Some(platform) => platform.clone(),
            None if hosts.iter().all(|host| is_memory_address(host)) => Platform::in_memory(),
            None => Platform::default(),
        };
        Settings { hosts, platform, ..self.settings.clone() }
    }
}

/// The output leaves out the settings, because they include credentials.
impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").finish_non_exhaustive()
    }
}
