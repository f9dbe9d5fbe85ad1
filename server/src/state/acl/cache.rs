//! Remembers what long ACLs grant, so that a request which meets one many times searches it once.
//!
//! A cache is valid only while no session's identities change. So it lasts for one command, or for
//! the reads that are made under one hold of the state's lock.

use std::sync::Arc;

use foldhash::HashMap;
use paddock_proto::{ErrorCode, Identity, Permissions, SessionId};

use super::list::AccessList;

/// If entries times identities is no more than this, searching the list is as quick as the cache.
const CHEAP_PAIRS: usize = 16;

/// A cache with this many results starts over. One command's watch events can pair many lists with
/// many sessions.
const MAX_RESULTS: usize = 1 << 16;

/// What a list grants to a session, by the list's address and the session's id.
type Results = HashMap<(usize, SessionId), Granted>;

struct Granted {
    permissions: Permissions,
    /// Holding the list keeps its address from being reused for another.
    _list: Arc<AccessList>,
}

#[derive(Default)]
pub struct AclCache {
    /// The map is made on first use, because every write has a cache and few need one.
    results: Option<Box<Results>>,
}

impl AclCache {
    /// Does what [`AccessList::check`] does, for a session with these identities.
    #[inline]
    pub fn check(
        &mut self,
        acl: &Arc<AccessList>,
        session: SessionId,
        identities: &[Identity],
        wanted: Permissions,
    ) -> Result<(), ErrorCode> {
        let is_allowed =
            acl.allows_anyone(wanted) || self.granted(acl, session, identities).overlaps(wanted);
        if is_allowed { Ok(()) } else { Err(ErrorCode::NoAuth) }
    }

    fn granted(
        &mut self,
        acl: &Arc<AccessList>,
        session: SessionId,
        identities: &[Identity],
    ) -> Permissions {
        if acl.entries().len() * identities.len() <= CHEAP_PAIRS {
            return acl.granted_to(identities);
        }
        let results = self.results.get_or_insert_default();
        if results.len() == MAX_RESULTS {
            results.clear();
        }
        let key = (Arc::as_ptr(acl).addr(), session);
        let search = || Granted { permissions: acl.granted_to(identities), _list: acl.clone() };
        results.entry(key).or_insert_with(search).permissions
    }
}
