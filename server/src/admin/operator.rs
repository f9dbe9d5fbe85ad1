//! An operator's connection: one call, with no session, and its answer. [`paddock_proto::admin`]
//! describes the messages.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use paddock_proto::admin::{Call, Refusal, Request, SessionInfo};
use paddock_proto::wire;
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::backup::Backups;
use super::catch_up::catch_up;
use super::cluster_status::ClusterSurvey;
use super::credential::AdminCredential;
use super::orders::Orders;
use super::sessions;
use crate::cluster::{Initialisation, ReadIndex};
use crate::raft::Replicated;
use crate::service::Socket;
use crate::state::public;
use crate::throttle::{Pacer, Throttle};

const MAX_CALL_BYTES: usize = 8 << 10;
const CALL_WITHIN: Duration = Duration::from_secs(10);

/// How long an operator has to take each piece of a backup.
const CHUNK_WITHIN: Duration = Duration::from_secs(30);

pub struct Operators {
    pub replicated: Arc<Replicated>,
    pub read_index: Arc<ReadIndex>,
    pub initialisation: Arc<Initialisation>,
    pub credential: AdminCredential,
    pub survey: Arc<ClusterSurvey>,
    pub orders: Arc<Orders>,
    pub backups: Backups,
    pub throttle: Arc<Throttle>,
    pub requires_certificate: bool,
}

impl Operators {
    /// Reads one call from a socket on which greetings have been exchanged, and answers it.
    pub async fn serve(&self, socket: &mut Socket) -> io::Result<()> {
        let frame = timeout(CALL_WITHIN, socket.frame(MAX_CALL_BYTES)).await??;
        let Some(Call { token, request }) =
            frame.and_then(|frame| serde_json::from_slice(&frame).ok())
        else {
            let unknown = Refusal::Impossible("the member does not know this request".into());
            return refuse(socket, unknown).await;
        };
        let is_admin = token.as_ref().is_some_and(|token| self.credential.matches(token));
        // Whoever could open a session may see what an anonymous client could.
        let may_look = socket.subject.is_some() || !self.requires_certificate;

        match request {
            Request::Status { compares_digests } if is_admin || may_look => {
                answer(socket, Ok(self.survey.status(compares_digests).await)).await
            }
            Request::Sessions if is_admin => self.send_all_sessions(socket).await,
            // A caller with a wrong credential is refused, so that it does not take this list for
            // all.
            Request::Sessions if may_look && token.is_none() => {
                answer(socket, self.public_sessions().await).await
            }
            Request::Manage(order) if is_admin => {
                tracing::info!("{} orders {order:?}", socket.stream.peer);
                answer(socket, self.orders.submit(order).await).await
            }
            Request::Backup if is_admin => self.send_backup(socket).await,
            _ => {
                let refusal = self.why_not_authorized();
                if matches!(refusal, Refusal::NotAuthorized) {
                    let peer = socket.stream.peer;
                    tracing::warn!("refused {peer}: it lacks the administrator's credential");
                }
                refuse(socket, refusal).await
            }
        }
    }

    async fn public_sessions(&self) -> Result<Vec<SessionInfo>, Refusal> {
        catch_up(&self.read_index).await?;
        self.throttle.admit(public::VIEWS_WORK).await;
        Ok(public::sessions(self.replicated.state.read().tree()))
    }

    async fn send_all_sessions(&self, socket: &mut Socket) -> io::Result<()> {
        if let Err(refusal) = catch_up(&self.read_index).await {
            return refuse(socket, refusal).await;
        }
        let list = sessions::all_as_json(&self.replicated, &mut Pacer::new(&self.throttle)).await?;
        let mut frame = Vec::new();
        wire::put_frame(&mut frame, |out| {
            for part in [br#"{"Ok":"#, &list[..], b"}"] {
                out.extend_from_slice(part);
            }
        });
        socket.finish(&frame).await
    }

    /// A member learns the credential that its cluster drew only at the initialisation.
    /// Before that it cannot say that a caller's credential is wrong.
    fn why_not_authorized(&self) -> Refusal {
        if let Some(wait) = self.initialisation.lease_wait() {
            Refusal::Impossible(wait.to_string())
        } else if !self.credential.is_known() {
            Refusal::NoQuorum
        } else {
            Refusal::NotAuthorized
        }
    }

    /// Sends a frame with the backup's length, and then its bytes.
    async fn send_backup(&self, socket: &mut Socket) -> io::Result<()> {
        let backup = match self.backups.take().await {
            Ok(backup) => backup,
            Err(refusal) => return refuse(socket, refusal).await,
        };
        let writer = &mut socket.stream.writer;
        timeout(CHUNK_WITHIN, writer.write_all(&frame_of(Ok(backup.length))?)).await??;
        let mut offset = 0;
        loop {
            let chunk = backup.read_chunk(offset).await?;
            if chunk.is_empty() {
                return socket.finish(&[]).await;
            }
            timeout(CHUNK_WITHIN, writer.write_all(&chunk)).await??;
            offset += chunk.len() as u64;
        }
    }
}

async fn answer(socket: &mut Socket, answer: Result<impl Serialize, Refusal>) -> io::Result<()> {
    let frame = frame_of(answer)?;
    socket.finish(&frame).await
}

async fn refuse(socket: &mut Socket, refusal: Refusal) -> io::Result<()> {
    answer(socket, Err::<(), _>(refusal)).await
}

fn frame_of(answer: Result<impl Serialize, Refusal>) -> io::Result<Vec<u8>> {
    let mut frame = Vec::new();
    wire::put_frame(&mut frame, |out| serde_json::to_writer(out, &answer))?;
    Ok(frame)
}
