//! Redis's usual lock: `SET NX PX`, and a script that releases it only for its holder.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::measure::{Exclusion, Measurement, Meter, together};
use crate::work::Job;

const RELEASE: &str =
    r#""if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end""#;

/// Waiters that poll without a pause would only slow the holder down.
const POLL_EVERY: Duration = Duration::from_millis(1);

pub struct Redis(BufReader<TcpStream>);

impl Redis {
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        Ok(socket.set_nodelay(true).map(|()| Self(BufReader::new(socket)))?)
    }

    /// For commands whose reply is one line.
    async fn call(&mut self, command: String) -> Result<String> {
        let mut reply = String::new();
        self.0.write_all((command + "\r\n").as_bytes()).await?;
        self.0.read_line(&mut reply).await?;
        ensure!(reply.starts_with(['+', ':', '$']), "Redis answered {reply:?}");
        Ok(reply)
    }
}

pub async fn lock(Job { addresses, root, shape }: &Job<'_>, time: Duration) -> Result<Measurement> {
    let mut clients =
        try_join_all((0..shape.connections).map(|_| Redis::connect(addresses[0]))).await?;
    let (meter, exclusion) = (Meter::start(time)?, Exclusion::default());
    together(clients.iter_mut().enumerate().map(async |(holder, client)| {
        let once = async || {
            while !client.call(format!("SET {root} {holder} NX PX 10000")).await?.starts_with("+OK")
            {
                tokio::time::sleep(POLL_EVERY).await;
            }
            exclusion.hold().await?;
            ensure!(
                client.call(format!("EVAL {RELEASE} 1 {root} {holder}")).await?.starts_with(":1")
            );
            Ok(())
        };
        meter.repeat(once).await
    }))
    .await?;
    meter.finish()
}
