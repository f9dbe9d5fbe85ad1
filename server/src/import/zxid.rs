//! The two halves of a ZooKeeper zxid: an epoch, and a counter that starts again at 1 in each
//! epoch.

use paddock_proto::Zxid;

const COUNTER_BITS: u32 = u32::BITS;

pub fn epoch(zxid: Zxid) -> u64 {
    zxid.0 >> COUNTER_BITS
}

/// Whether a transaction can have this zxid. A new leader starts at counter 0, so a snapshot can be
/// named after a zxid that no transaction has.
pub fn is_of_transaction(zxid: Zxid) -> bool {
    counter(zxid) != 0
}

pub fn is_first_of_epoch(zxid: Zxid) -> bool {
    counter(zxid) == 1
}

pub fn first_of_next_epoch(zxid: Zxid) -> Zxid {
    Zxid((epoch(zxid) + 1) << COUNTER_BITS | 1)
}

fn counter(zxid: Zxid) -> u32 {
    zxid.0 as u32
}
