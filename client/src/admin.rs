//! An operator's calls: status, sessions, members and backups.

use std::time::Duration;
use std::{fmt, io};

use paddock_platform::Reader;
use paddock_proto::admin::{Call, ClusterStatus, GREETING, Order, Refusal, Request, SessionInfo};
use paddock_proto::wire;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::session::Settings;

/// Longer than a member takes to give up on a change, or to write a backup of a large tree.
const ANSWER_WITHIN: Duration = Duration::from_secs(120);

const MAX_ANSWER_BYTES: u32 = 256 << 20;
const CHUNK_BYTES: usize = 1 << 20;

/// Why an operator's call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum AdminError {
    #[error("cannot connect: {0}")]
    Unreachable(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the member did not answer, so a change may have been made: {0}")]
    Unanswered(io::Error),
    #[error("cannot write the backup: {0}")]
    Output(io::Error),
}

/// An operator's handle on a cluster, from [`ClientBuilder::admin`](crate::ClientBuilder::admin).
/// Each call tries the members in order, until one that can answer it does.
///
/// # Cancel safety
/// A change that is dropped may still take effect. The other calls change nothing.
#[derive(Clone)]
pub struct Admin {
    settings: Settings,
    connect_timeout: Duration,
    token: Option<String>,
}

impl Admin {
    pub(crate) fn new(settings: Settings, connect_timeout: Duration) -> Self {
        Self { settings, connect_timeout, token: None }
    }

    /// Shows the administrator's credential, which is what a member's `admin-token` file holds.
    #[must_use]
    pub fn token(self, token: &str) -> Self {
        Self { token: Some(token.trim().into()), ..self }
    }

    /// The members, their roles and their lag. It works without a quorum.
    ///
    /// # Errors
    /// Any [`AdminError`].
    pub async fn members(&self) -> Result<ClusterStatus, AdminError> {
        Ok(self.call(Request::Status { compares_digests: false }).await?.0)
    }

    /// As [`Admin::members`], and has each member hash its whole state at one zxid.
    ///
    /// # Errors
    /// Any [`AdminError`].
    pub async fn status(&self) -> Result<ClusterStatus, AdminError> {
        Ok(self.call(Request::Status { compares_digests: true }).await?.0)
    }

    /// The sessions, by id.
    ///
    /// # Errors
    /// Any [`AdminError`].
    pub async fn sessions(&self) -> Result<Vec<SessionInfo>, AdminError> {
        Ok(self.call(Request::Sessions).await?.0)
    }

    /// Changes the members or the leader. A new voter gets its vote later, once it has caught up.
    ///
    /// # Errors
    /// [`Refusal::Impossible`] if that would lose the quorum, or any other [`AdminError`].
    pub async fn manage(&self, order: Order) -> Result<(), AdminError> {
        self.call(Request::Manage(order)).await.map(|((), _)| ())
    }

    /// Takes a backup that holds every write acknowledged before the call. `write` is given each part
    /// of it, and the length of the whole.
    ///
    /// # Errors
    /// Any [`AdminError`]. What was written until then is no backup.
    pub async fn backup(
        &self,
        mut write: impl FnMut(&[u8], u64) -> io::Result<()>,
    ) -> Result<(), AdminError> {
        let (length, mut reader): (u64, _) = self.call(Request::Backup).await?;
        let mut chunk = vec![0; CHUNK_BYTES];
        for offset in (0..length).step_by(CHUNK_BYTES) {
            chunk.truncate((length - offset).min(CHUNK_BYTES as u64) as usize);
            within(ANSWER_WITHIN, reader.read_exact(&mut chunk)).await.map_err(|error| {
                AdminError::Unreachable(format!("the backup was cut off: {error}"))
            })?;
            write(&chunk, length).map_err(AdminError::Output)?;
        }
        Ok(())
    }

    async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<(T, Reader), AdminError> {
        let changes = matches!(request, Request::Manage(_));
        let mut message = GREETING.to_vec();
        let call = Call { token: self.token.clone(), request };
        wire::put_frame(&mut message, |out| serde_json::to_writer(out, &call))
            .map_err(|e| AdminError::Output(e.into()))?;
        let mut failures = Vec::new();
        for host in &self.settings.hosts {
            let failure = match within(self.connect_timeout, self.send(host, &message)).await {
                Err(error) => error.to_string(),
                Ok(mut reader) => match within(ANSWER_WITHIN, receive(&mut reader)).await {
                    Ok(Err(Refusal::NoQuorum)) => Refusal::NoQuorum.to_string(),
                    Ok(answer) => return Ok((answer?, reader)),
                    Err(error) if changes => return Err(AdminError::Unanswered(error)),
                    Err(error) => error.to_string(),
                },
            };
            failures.push(format!("{host}: {failure}"));
        }
        Err(AdminError::Unreachable(failures.join("; ")))
    }

    /// The member greets back before it is sent the call, so one that is frozen is passed over quickly
    /// and nothing else that listens there is shown the credential.
    async fn send(&self, host: &str, message: &[u8]) -> io::Result<Reader> {
        let mut stream =
            self.settings.secure(self.settings.platform.network.dial(host).await?, host).await?;
        let (greeting, call) = message.split_at(GREETING.len());
        stream.writer.write_all(greeting).await?;
        match stream.reader.read_u32().await {
            Ok(echo) if echo.to_be_bytes() == *GREETING => {}
            Err(error) if error.kind() == io::ErrorKind::InvalidData => return Err(error),
            _ => return Err(io::Error::other("it is not Paddock, or it expects TLS")),
        }
        stream.writer.write_all(call).await?;
        // Some proxies take the end of one direction for the end of both.
        Ok(Box::new(tokio::io::join(stream.reader, stream.writer)))
    }
}

/// Leaves out the credential.
impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Admin({})", self.settings.hosts.join(","))
    }
}

async fn receive<T: DeserializeOwned>(reader: &mut Reader) -> io::Result<Result<T, Refusal>> {
    let (length, mut json) = (reader.read_u32().await?, Vec::new());
    reader.take(length.min(MAX_ANSWER_BYTES).into()).read_to_end(&mut json).await?;
    Ok(serde_json::from_slice(&json)?)
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(limit, work).await?
}
