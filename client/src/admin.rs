//! An operator's calls: status, sessions, membership changes and backups.
//!
//! They go to the client port, but need no session. Each call has a connection of its own, on which
//! the two ends exchange a greeting, and then one frame of JSON each way. A backup's bytes follow
//! its answer.

use std::time::Duration;
use std::{fmt, io};

use paddock_platform::Reader;
use paddock_proto::admin::{Call, ClusterStatus, GREETING, Order, Refusal, Request, SessionInfo};
use paddock_proto::wire;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::session::Settings;

/// This is longer than a member takes to give up on a change, or to write a backup of a large tree.
const ANSWER_WITHIN: Duration = Duration::from_secs(120);

const MAX_ANSWER_BYTES: u32 = 256 << 20;
const BACKUP_CHUNK_BYTES: usize = 1 << 20;

/// Why an operator's call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AdminError {
    /// No member could answer the call, or a backup was cut off. The text says why.
    #[error("cannot connect: {0}")]
    Unreachable(String),
    /// A member refused the call.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// A change was sent, but no answer came. The change may have been made.
    #[error("the member did not answer, so a change may have been made: {0}")]
    Unanswered(#[source] io::Error),
    /// The function that was given to [`Admin::backup`] failed.
    #[error("cannot write the backup: {0}")]
    Output(#[source] io::Error),
}

/// An operator's handle on a cluster. Get one from
/// [`ClientBuilder::admin`](crate::ClientBuilder::admin).
///
/// Each call tries the members in the order of the connect string, until one is able to answer.
///
/// # Cancel safety
/// A change whose future is dropped may still take effect. The other calls change nothing.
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

    /// Sends the administrator's credential with each call. It is the text of a member's
    /// `admin-token` file.
    #[must_use]
    pub fn token(self, token: &str) -> Self {
        Self { token: Some(token.trim().into()), ..self }
    }

    /// Returns the members, with their roles and their lag. This works without a quorum.
    ///
    /// # Errors
    /// Any [`AdminError`].
    pub async fn members(&self) -> Result<ClusterStatus, AdminError> {
        self.call(Request::Status { compares_digests: false }).await
    }

    /// Returns what [`Admin::members`] does, and also has every member hash its whole state at the
    /// same zxid, so that the states can be compared.
    ///
    /// # Errors
    /// Any [`AdminError`].
    pub async fn status(&self) -> Result<ClusterStatus, AdminError> {
        self.call(Request::Status { compares_digests: true }).await
    }

    /// Lists the sessions, in the order of their ids.
    ///
    /// # Errors
    /// Any [`AdminError`].
    pub async fn sessions(&self) -> Result<Vec<SessionInfo>, AdminError> {
        self.call(Request::Sessions).await
    }

    /// Changes the membership, or transfers the leadership. A new voter starts as a learner, and
    /// gets its vote once it has caught up, which may be after this call returns.
    ///
    /// # Errors
    /// [`Refusal::Impossible`] if the change would lose the quorum, or any other [`AdminError`].
    pub async fn manage(&self, order: Order) -> Result<(), AdminError> {
        self.call(Request::Manage(order)).await
    }

    /// Takes a backup that holds every write that was acknowledged before the call.
    ///
    /// `write` is called with each part of the backup in order, and with the length of the whole.
    ///
    /// # Errors
    /// Any [`AdminError`]. The parts that were written before an error are not a usable backup.
    pub async fn backup(
        &self,
        mut write: impl FnMut(&[u8], u64) -> io::Result<()>,
    ) -> Result<(), AdminError> {
        let (length, mut reader) = self.call_and_keep_reading::<u64>(Request::Backup).await?;
        let mut chunk = vec![0; BACKUP_CHUNK_BYTES];
        for offset in (0..length).step_by(BACKUP_CHUNK_BYTES) {
            chunk.truncate((length - offset).min(BACKUP_CHUNK_BYTES as u64) as usize);
            if let Err(error) = within(ANSWER_WITHIN, reader.read_exact(&mut chunk)).await {
                return Err(AdminError::Unreachable(format!("the backup was cut off: {error}")));
            }
            write(&chunk, length).map_err(AdminError::Output)?;
        }
        Ok(())
    }

    async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, AdminError> {
        let (answer, _) = self.call_and_keep_reading(request).await?;
        Ok(answer)
    }

    /// Returns the answer, and the connection for whatever follows it.
    async fn call_and_keep_reading<T: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<(T, Reader), AdminError> {
        let is_change = matches!(request, Request::Manage(_));
        let call = Call { token: self.token.clone(), request };
        let mut frame = Vec::new();
        wire::put_frame(&mut frame, |out| serde_json::to_writer(out, &call))
            .map_err(|error| AdminError::Output(error.into()))?;

        let mut failures = Vec::new();
        for host in &self.settings.hosts {
            let mut reader = match within(self.connect_timeout, self.send(host, &frame)).await {
                Ok(reader) => reader,
                Err(error) => {
                    failures.push(format!("{host}: {error}"));
                    continue;
                }
            };
            match within(ANSWER_WITHIN, receive(&mut reader)).await {
                Ok(Ok(answer)) => return Ok((answer, reader)),
                Ok(Err(refusal @ Refusal::NoQuorum)) => failures.push(format!("{host}: {refusal}")),
                Ok(Err(refusal)) => return Err(refusal.into()),
                // The change may have been made, so it must not be sent to another member.
                Err(error) if is_change => return Err(AdminError::Unanswered(error)),
                Err(error) => failures.push(format!("{host}: {error}")),
            }
        }
        Err(AdminError::Unreachable(failures.join("; ")))
    }

    /// Connects, and sends the call once the member has returned the greeting. So a frozen member
    /// is passed over quickly, and any other program on that port never sees the credential.
    async fn send(&self, host: &str, call: &[u8]) -> io::Result<Reader> {
        let stream = self.settings.platform.network.dial(host).await?;
        let mut stream = self.settings.secure(stream, host).await?;
        stream.writer.write_all(GREETING).await?;
        match stream.reader.read_u32().await {
            Ok(echo) if echo.to_be_bytes() == *GREETING => {}
            // This is how TLS reports its own failures, which explain themselves.
            Err(error) if error.kind() == io::ErrorKind::InvalidData => return Err(error),
            _ => return Err(io::Error::other("it is not Paddock, or it expects TLS")),
        }
        stream.writer.write_all(call).await?;
        // The writer is kept open, because some proxies take the end of one direction for the end
        // of both.
        Ok(Box::new(tokio::io::join(stream.reader, stream.writer)))
    }
}

/// The output leaves out the credential.
impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Admin({})", self.settings.hosts.join(","))
    }
}

async fn receive<T: DeserializeOwned>(reader: &mut Reader) -> io::Result<Result<T, Refusal>> {
    let length = reader.read_u32().await?;
    let mut json = Vec::new();
    reader.take(length.min(MAX_ANSWER_BYTES).into()).read_to_end(&mut json).await?;
    Ok(serde_json::from_slice(&json)?)
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(limit, work).await?
}
