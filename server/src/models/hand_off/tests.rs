use paddock_platform::Bug;

use super::{HandOffs, ONE_HOLDER, TOKENS_RISE, WORK_IS_SEEN};
use crate::models::checker::{check, must_catch};

#[test]
fn three_clients_with_two_detours() {
    check(HandOffs::new(3, 2));
}

#[test]
fn planted_bugs_are_found() {
    for (bug, property) in [
        (Bug::HandOffBeforeAnswers, WORK_IS_SEEN),
        (Bug::HandOffOutOfOrder, WORK_IS_SEEN),
        (Bug::HandOffAheadOfState, WORK_IS_SEEN),
        (Bug::HandOffByStranger, ONE_HOLDER),
        (Bug::HandOffByWaiter, ONE_HOLDER),
        (Bug::GrantWhenWaiterLeaves, ONE_HOLDER),
        (Bug::GrantWhenWaiterLeaves, TOKENS_RISE),
    ] {
        must_catch(bug, HandOffs::new(3, 1), property);
    }
}

#[test]
#[ignore = "it is large, so `.ci/run` runs it"]
fn four_clients_with_one_detour() {
    check(HandOffs::new(4, 1));
}
