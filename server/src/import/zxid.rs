//! The halves of a ZooKeeper zxid: an epoch, and a counter that starts again at 1 in each.

use paddock_proto::Zxid;

pub fn epoch(zxid: Zxid) -> u64 {
    zxid.0 >> 32
}

/// A new leader starts at counter 0, so a snapshot can have a zxid that no transaction has.
pub fn is_of_transaction(zxid: Zxid) -> bool {
    counter(zxid) != 0
}

pub fn is_first_of_epoch(zxid: Zxid) -> bool {
    counter(zxid) == 1
}

pub fn first_of_next_epoch(zxid: Zxid) -> Zxid {
    Zxid((epoch(zxid) + 1) << 32 | 1)
}

fn counter(zxid: Zxid) -> u32 {
    zxid.0 as u32
}
