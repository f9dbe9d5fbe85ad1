//! Remembers what long ACLs grant, so that a request which meets one many times searches it once.
//!
//! A cache serves one set of identities. So it lasts for one command, for the reads that a
//! connection makes under one hold of the state's lock, or for one run of its watch events.

use std::sync::Arc;

use foldhash::HashMap;
use paddock_proto::{ErrorCode, Identity, Permissions, SessionId};

use super::list::{AccessList, Lookup};

/// If entries times identities is no more than this, searching the list is as quick as the cache.
const CHEAP_PAIRS: usize = 16;

/// A cache with this many results starts over.
const MAX_RESULTS: usize = 1 << 16;

#[derive(Default)]
pub struct AclCache {
    /// This is made on first use, because every write has a cache and few need one.
    known: Option<Box<Known>>,
}

struct Known {
    session: SessionId,
    /// One for each of the session's identities.
    lookups: Vec<Lookup>,
    /// What each list grants, by the list's address.
    results: HashMap<usize, Granted>,
}

struct Granted {
    permissions: Permissions,
    /// Holding the list keeps its address from being reused for another.
    _list: Arc<AccessList>,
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
        self.known.take_if(|known| known.session != session || known.results.len() == MAX_RESULTS);
        let Known { lookups, results, .. } = &mut **self.known.get_or_insert_with(|| {
            let lookups = identities.iter().map(Lookup::of).collect();
            Box::new(Known { session, lookups, results: HashMap::default() })
        });
        let search = || Granted {
            permissions: acl.granted_by_lookups(identities.iter().zip(lookups.iter().copied())),
            _list: acl.clone(),
        };
        results.entry(Arc::as_ptr(acl).addr()).or_insert_with(search).permissions
    }
}
