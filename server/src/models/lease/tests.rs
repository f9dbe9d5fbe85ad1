use paddock_platform::Bug;

use super::{Leases, ONE_HOLDER, Size};
use crate::models::checker::{check, must_catch};

const BASE: Size = Size {
    timeout: 2,
    steps: 2,
    pings: 1,
    elections: 0,
    transfers: 0,
    resumes: 0,
    resume_timeouts: &[1, 2, 3],
};

fn must_find_two_holders(bug: Bug, size: Size) {
    must_catch(bug, Leases::new(size), ONE_HOLDER);
}

#[test]
fn pings_under_one_leader() {
    check(Leases::new(Size { steps: 4, pings: 2, ..BASE }));
}

#[test]
fn a_ping_across_a_transfer() {
    check(Leases::new(Size { elections: 1, transfers: 1, ..BASE }));
}

#[test]
fn a_ping_across_three_leaderships() {
    check(Leases::new(Size { timeout: 1, steps: 1, elections: 2, transfers: 1, ..BASE }));
}

#[test]
fn a_resume_with_any_timeout() {
    check(Leases::new(Size { steps: 3, resumes: 1, ..BASE }));
}

#[test]
fn a_resume_across_an_election() {
    let size = Size { timeout: 1, steps: 1, pings: 0, elections: 1, resumes: 1, ..BASE };
    check(Leases::new(Size { resume_timeouts: &[1, 2], ..size }));
}

/// Release 0.1.0 had this race. A client resumes on a follower that is behind, and the session's
/// expiry is committed between the round's read index and the leader's answer.
#[test]
fn a_resume_that_races_with_its_expiry_is_found() {
    let size = Size { pings: 0, resumes: 1, resume_timeouts: &[2], ..BASE };
    must_find_two_holders(Bug::ExpiredSessionConfirmed, size);
}

#[test]
fn planted_bugs_in_pings_and_expiries_are_found() {
    must_find_two_holders(Bug::ExpiredSessionConfirmed, BASE);
    must_find_two_holders(Bug::PingWithoutLeader, BASE);
    let size = Size { timeout: 1, steps: 1, ..BASE };
    must_find_two_holders(Bug::OldLeadersExpiry, Size { elections: 1, ..size });
    must_find_two_holders(Bug::StaleIdleTimes, Size { elections: 2, transfers: 1, ..size });
    must_find_two_holders(Bug::OldDeadlinesKept, Size { elections: 2, ..size });
}

#[test]
fn planted_bugs_in_resumes_are_found() {
    let size = Size { resumes: 1, ..BASE };
    must_find_two_holders(Bug::UnconfirmedResumeLeased, Size { pings: 0, ..size });
    must_find_two_holders(Bug::GrownTimeoutLeased, Size { pings: 0, ..size });
    must_find_two_holders(Bug::ResumeShortensTimeout, Size { resume_timeouts: &[1], ..size });
}

#[test]
#[ignore = "it is large, so `.ci/run` runs it"]
fn a_ping_across_three_leaderships_with_more_time() {
    check(Leases::new(Size { elections: 2, transfers: 1, ..BASE }));
}

#[test]
#[ignore = "it is large, so `.ci/run` runs it"]
fn two_resumes() {
    check(Leases::new(Size { steps: 3, pings: 0, resumes: 2, resume_timeouts: &[1, 3], ..BASE }));
}
