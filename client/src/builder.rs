//! A client's settings.

use std::fmt;
use std::time::Duration;

use paddock_platform::{Platform, Tls};
use paddock_proto::Acl;

use crate::connect_string::ConnectString;
use crate::session::{Session, Settings};
use crate::{Admin, Client, Error};

/// Sets up a [`Client`] that differs from the default. Start from [`Client::builder`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    settings: Settings,
    connect_timeout: Duration,
    deadline: Duration,
}

impl Default for ClientBuilder {
    fn default() -> Self {
        let host = paddock_platform::host_name();
        let settings = Settings {
            hosts: Vec::new(),
            session_timeout: Duration::from_secs(10),
            credentials: Vec::new(),
            acl: Acl::open(),
            label: format!("{host}:{}", std::process::id()),
            tls: None,
            follows_any_cluster: false,
            platform: Platform::default(),
        };
        Self {
            settings,
            connect_timeout: Duration::from_secs(10),
            deadline: Duration::from_secs(30),
        }
    }
}

impl ClientBuilder {
    /// Asks for a session timeout: how long the cluster keeps this client's locks and ephemeral
    /// nodes after its last sign of life. The server brings it into its own range. The default is 10 s.
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.settings.session_timeout = timeout;
        self
    }

    /// Sets how long [`ClientBuilder::connect`] keeps trying. The default is 10 s.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    /// Sets how long a call waits for its answer. The default is 30 s. Waiting for a lock has none.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Adds a `digest` identity, for nodes whose ACLs name it.
    pub fn digest(mut self, user: &str, password: &str) -> Self {
        self.settings.credentials.push(format!("{user}:{password}"));
        self
    }

    /// Connects with TLS. Each server must prove that it is the host in the connect string.
    ///
    /// ```no_run
    /// # use paddock_client::{Client, Tls};
    /// # async fn connect() -> Result<(), Box<dyn std::error::Error>> {
    /// let tls = Tls::default().trust("members-ca.pem")?.certificate("app.pem", "app.pem")?;
    /// let client = Client::builder().tls(tls).connect("paddock1:2281").await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn tls(mut self, tls: Tls) -> Self {
        self.settings.tls = Some(tls);
        self
    }

    /// Sets the ACL of the nodes that this client and its locks create. The default is open to all.
    pub fn default_acl(mut self, acl: Vec<Acl>) -> Self {
        self.settings.acl = acl;
        self
    }

    /// Sets the name under which this client holds and waits for locks. The default is `host:pid`.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.settings.label = label.into();
        self
    }

    /// Lets the client move to an unrelated cluster, once its own has been out of reach for a whole
    /// session timeout. That suits a cluster that is often wiped, as in development. With one stray
    /// address in the connect string, it can give a lock two holders. By default the client moves only
    /// to a cluster that was restored, recovered or imported from its own.
    pub fn follow_any_cluster(mut self) -> Self {
        self.settings.follows_any_cluster = true;
        self
    }

    /// Replaces the operating system's network, clocks or randomness, as a test might.
    pub fn platform(mut self, platform: Platform) -> Self {
        self.settings.platform = platform;
        self
    }

    /// Makes an operator's handle instead of a client. It has no session, and connects for each call.
    ///
    /// # Errors
    /// [`Error::BadConnectString`].
    pub fn admin(self, connect_string: &str) -> Result<Admin, Error> {
        let ConnectString { hosts, .. } = ConnectString::parse(connect_string)?;
        Ok(Admin::new(Settings { hosts, ..self.settings }, self.connect_timeout))
    }

    /// Opens a session, as [`Client::connect`] does.
    ///
    /// # Errors
    /// [`Error::BadConnectString`], or [`Error::Unreachable`] after the connect timeout.
    ///
    /// # Cancel safety
    /// A session that was opened for a dropped call expires unused.
    pub async fn connect(self, connect_string: &str) -> Result<Client, Error> {
        let ConnectString { hosts, chroot } = ConnectString::parse(connect_string)?;
        let session =
            Session::open(Settings { hosts, ..self.settings }, self.connect_timeout).await?;
        Ok(Client::new(session, chroot, self.deadline))
    }
}

/// Leaves out the credentials.
impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").finish_non_exhaustive()
    }
}
