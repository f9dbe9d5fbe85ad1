//! The two Redis commands of its usual lock: `SET NX PX`, and a script that releases only for the
//! holder.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

const LOCK_TTL_MS: u32 = 10_000;

const RELEASE_SCRIPT: &str =
    r#""if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end""#;

pub struct Redis(BufReader<TcpStream>);

impl Redis {
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::new(socket)))
    }

    /// Returns whether the lock was free.
    pub async fn try_lock(&mut self, key: &str, holder: usize) -> Result<bool> {
        let reply = self.call(format!("SET {key} {holder} NX PX {LOCK_TTL_MS}")).await?;
        Ok(reply.starts_with("+OK"))
    }

    pub async fn unlock(&mut self, key: &str, holder: usize) -> Result<()> {
        let reply = self.call(format!("EVAL {RELEASE_SCRIPT} 1 {key} {holder}")).await?;
        ensure!(reply.starts_with(":1"), "the lock was lost before its release");
        Ok(())
    }

    /// Sends an inline command whose reply is one line: a status, an integer or nil.
    async fn call(&mut self, command: String) -> Result<String> {
        self.0.write_all((command + "\r\n").as_bytes()).await?;
        let mut reply = String::new();
        self.0.read_line(&mut reply).await?;
        ensure!(reply.starts_with(['+', ':', '$']), "Redis answered {reply:?}");
        Ok(reply)
    }
}
