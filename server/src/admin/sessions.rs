//! Lists the cluster's sessions a slice at a time, since there can be half a million.

use std::iter;

use paddock_proto::SessionId;
use paddock_proto::admin::SessionInfo;

use crate::raft::Replicated;
use crate::state::{State, acl, work};
use crate::throttle::Pacer;

/// The ids of the sessions that are open now, in order, unless they end first. Each step takes the
/// state's lock.
pub fn session_ids(replicated: &Replicated) -> impl Iterator<Item = SessionId> {
    // A session's id is the zxid at which it was opened.
    let newest = SessionId(replicated.state.read().zxid().0);
    let next = |id: &SessionId| replicated.state.read().session_ids_after(*id).next();
    iter::successors(next(&SessionId(0)), next).take_while(move |id| *id <= newest)
}

/// Every session as a JSON array, with what only the administrator may see of it.
pub async fn all_as_json(
    replicated: &Replicated,
    pacer: &mut Pacer<'_>,
) -> serde_json::Result<Vec<u8>> {
    let mut json = vec![b'['];
    for id in session_ids(replicated) {
        let Some(info) = describe(&replicated.state.read(), id) else { continue };
        let start = json.len();
        if start > 1 {
            json.push(b',');
        }
        serde_json::to_writer(&mut json, &info)?;
        pacer.spend(work::NODE + 8 * (info.ephemerals + json.len() - start)).await;
    }
    json.push(b']');
    Ok(json)
}

fn describe(state: &State, id: SessionId) -> Option<SessionInfo> {
    let session = state.session(id)?;
    let identities = session.identities().iter().map(acl::without_hash);
    let mut info = SessionInfo::default();
    info.id = id;
    info.ephemerals = state.tree().ephemerals(id).count();
    info.timeout_ms = Some(session.timeout().as_millis() as u64);
    info.identities = identities.map(|name| format!("{}:{}", name.scheme, name.id)).collect();
    Some(info)
}
