//! What the server crate needs to make the client of an embedded member. It is no part of this
//! crate's interface.

use paddock_platform::Platform;

use crate::builder::ClientBuilder;
use crate::client::Client;
use crate::error::Error;

#[doc(hidden)]
impl ClientBuilder {
    /// Connects over a member's own network, which does any TLS by itself.
    pub async fn connect_embedded(
        mut self,
        platform: Platform,
        hosts: &str,
    ) -> Result<Client, Error> {
        self.settings.tls = None;
        self.platform(platform).connect(hosts).await
    }
}

#[doc(hidden)]
impl Client {
    /// Returns a future that lasts until this client is closed. Dropping it sooner ends the client
    /// at once: all its locks are lost by the time that the drop returns.
    pub fn lifetime(&self) -> impl Future<Output = ()> + Send + use<> {
        let session = scopeguard::guard(self.shared.session.clone(), |session| session.abandon());
        async move { _ = session.until_closed().await }
    }
}
