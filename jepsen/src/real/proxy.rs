//! The proxies that put real members' connections to each other on the fabric.

use std::io;

use paddock_platform::{Network, SystemNetwork, Tasks};
use paddock_testkit::loopback;

use crate::fabric::{Direction, Fabric};

/// The proxies and their connections end when this value is dropped.
pub struct Proxies {
    fabric: Fabric,
    tasks: Tasks,
}

impl Proxies {
    pub fn new(fabric: Fabric) -> Self {
        Self { fabric, tasks: Tasks::default() }
    }

    /// Starts a proxy to `target_port` over the link in this direction. Returns the proxy's own
    /// port.
    pub async fn add(&self, direction: Direction, target_port: u16) -> io::Result<u16> {
        let listener = SystemNetwork.listen(loopback(0)).await?;
        let port = listener.address().port();
        let fabric = self.fabric.clone();
        let tasks = self.tasks.clone();
        self.tasks.spawn(async move {
            loop {
                // If the target is down, the dialler sees its connection closed at once.
                if let Ok(dialler) = listener.accept().await
                    && let Ok(acceptor) = SystemNetwork.connect(loopback(target_port)).await
                {
                    tasks.spawn(fabric.clone().relay(direction, dialler, acceptor));
                }
            }
        });
        Ok(port)
    }
}

impl Drop for Proxies {
    fn drop(&mut self) {
        self.tasks.abort();
    }
}
