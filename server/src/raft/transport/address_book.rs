//! Where the other servers listen for their peers.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use crate::ServerId;
use crate::raft::types::MemberInfo;
use crate::storage::MemberId;

pub struct AddressBook {
    /// The addresses in this member's configuration.
    configured: BTreeMap<ServerId, String>,
    /// The addresses in the membership, which has those of members that joined after the bootstrap.
    from_membership: Mutex<BTreeMap<MemberId, String>>,
    last_reached: Mutex<BTreeMap<ServerId, String>>,
}

impl AddressBook {
    pub fn new(configured: BTreeMap<ServerId, String>) -> Self {
        Self { configured, from_membership: Mutex::default(), last_reached: Mutex::default() }
    }

    /// Replaces what is known from the membership.
    pub fn learn_membership(&self, members: &BTreeMap<MemberId, MemberInfo>) {
        let addresses = members.iter().filter_map(|(id, info)| Some((*id, info.address.clone()?)));
        *self.from_membership.lock() = addresses.collect();
    }

    pub(super) fn learn_member(&self, member: MemberId, info: &MemberInfo) {
        if let Some(address) = &info.address {
            self.from_membership.lock().insert(member, address.clone());
        }
    }

    pub(super) fn note_reached(&self, server: ServerId, address: String) {
        self.last_reached.lock().insert(server, address);
    }

    /// Every server that has an address.
    pub(super) fn servers(&self) -> BTreeSet<ServerId> {
        let from_membership = self.from_membership.lock();
        self.configured.keys().copied().chain(from_membership.keys().map(|id| id.server)).collect()
    }

    /// The server's most likely address.
    pub fn address_of(&self, server: ServerId) -> Option<String> {
        self.addresses_of(server).into_iter().next()
    }

    /// Either the configuration or the membership may be out of date, so the address that last
    /// worked comes first.
    pub(super) fn addresses_of(&self, server: ServerId) -> Vec<String> {
        let mut addresses = Vec::from_iter(self.configured.get(&server).cloned());
        for (member, address) in &*self.from_membership.lock() {
            if member.server == server {
                addresses.push(address.clone());
            }
        }
        addresses.dedup();
        let last_reached = self.last_reached.lock();
        addresses.sort_by_key(|address| Some(address) != last_reached.get(&server));
        addresses
    }
}
