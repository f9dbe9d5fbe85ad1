//! An operator's connection: one call, with no session, and its answer.

use std::io;

use paddock_proto::admin::{Call, Refusal, Request, SessionInfo};
use paddock_proto::wire;
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::Service;
use super::socket::{HANDSHAKE_WITHIN, Socket};
use crate::replication::Replica;
use crate::state::{State, acl, public};

const MAX_CALL_BYTES: usize = 8 << 10;

impl Service {
    pub(super) async fn serve_operator(
        &self,
        replica: &Replica,
        socket: &mut Socket,
    ) -> io::Result<()> {
        let frame = timeout(HANDSHAKE_WITHIN, socket.frame(MAX_CALL_BYTES)).await??;
        let Ok(Call { token, request }) = serde_json::from_slice(&frame.unwrap_or_default()) else {
            return socket
                .finish(&refusal(Refusal::Impossible(
                    "the member does not know this request".into(),
                ))?)
                .await;
        };
        let is_admin = token.as_ref().is_some_and(|token| replica.is_admin_token(token));
        let may_look = socket.subject.is_some() || !self.config.requires_certificate;
        let answer = match request {
            Request::Status { compares_digests } if is_admin || may_look => {
                frame_of(Ok(replica.cluster_status(compares_digests).await))?
            }
            Request::Sessions if is_admin || may_look && token.is_none() => {
                frame_of(replica.catch_up().await.map(|()| {
                    let state = self.replicated.state.read();
                    if is_admin { all_sessions(&state) } else { public::sessions(state.tree()) }
                }))?
            }
            Request::Manage(order) if is_admin => {
                tracing::info!("{} orders {order:?}", socket.stream.peer);
                frame_of(replica.manage(order).await)?
            }
            Request::Backup if is_admin => return self.send_backup(replica, socket).await,
            _ if let Some(closed) = replica.closed() => {
                refusal(Refusal::Impossible(closed.to_string()))?
            }
            // Until then it does not know the credential that its cluster drew.
            _ if !replica.is_open() && self.config.admin_token.is_none() => {
                refusal(Refusal::NoQuorum)?
            }
            _ => {
                tracing::warn!(
                    "refused {}: it lacks the administrator's credential",
                    socket.stream.peer
                );
                refusal(Refusal::NotAuthorized)?
            }
        };
        socket.finish(&answer).await
    }

    async fn send_backup(&self, replica: &Replica, socket: &mut Socket) -> io::Result<()> {
        let _turn = self.backup_turn.lock().await;
        let (file, length) = match replica.backup().await {
            Ok(backup) => backup,
            Err(why) => return socket.finish(&refusal(why)?).await,
        };
        let (mut next, mut offset) = (frame_of(Ok(length))?, 0);
        while !next.is_empty() {
            timeout(3 * HANDSHAKE_WITHIN, socket.stream.writer.write_all(&next)).await??;
            next = replica.read_chunk(&file, offset).await?;
            offset += next.len() as u64;
        }
        socket.finish(&[]).await
    }
}

fn all_sessions(state: &State) -> Vec<SessionInfo> {
    let mut sessions = Vec::from_iter(state.sessions().map(|(id, session)| {
        let names = session.identities().iter().map(acl::without_hash);
        SessionInfo {
            id,
            ephemerals: state.tree().ephemerals(id).count(),
            timeout_ms: Some(session.timeout().as_millis() as u64),
            identities: names.map(|name| format!("{}:{}", name.scheme, name.id)).collect(),
        }
    }));
    sessions.sort_unstable_by_key(|session| session.id);
    sessions
}

fn frame_of(answer: Result<impl Serialize, Refusal>) -> io::Result<Vec<u8>> {
    let mut frame = Vec::new();
    wire::put_frame(&mut frame, |out| serde_json::to_writer(out, &answer))?;
    Ok(frame)
}

fn refusal(why: Refusal) -> io::Result<Vec<u8>> {
    frame_of(Err::<(), _>(why))
}
