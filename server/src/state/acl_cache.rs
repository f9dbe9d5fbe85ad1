//! Remembers what long ACLs grant, so that a request which meets one many times searches it once.
//!
//! A cache is valid only while no session's identities change: for one command, or for reads under
//! one hold of the state's lock.

use std::sync::Arc;

use foldhash::HashMap;
use paddock_proto::{ErrorCode, Identity, Permissions, SessionId};

use super::acl::AccessList;

/// With no more pairs of an entry and an identity than this, a search is as quick as the cache.
const CHEAP_PAIRS: usize = 16;

/// A full cache starts over. One command's events can pair many lists with many sessions.
const MAX_RESULTS: usize = 1 << 16;

/// By the list's address. Holding the list keeps that address from being reused.
type Results = HashMap<(usize, SessionId), (Permissions, Arc<AccessList>)>;

#[derive(Default)]
pub struct AclCache {
    /// Made on first use, since every write has a cache and few need it.
    results: Option<Box<Results>>,
}

impl AclCache {
    /// As [`AccessList::check`], for a session with these identities.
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
        let result = results.entry((Arc::as_ptr(acl).addr(), session));
        result.or_insert_with(|| (acl.granted_to(identities), acl.clone())).0
    }
}
