//! Who has their turn in a lock's queue.

use paddock_proto::lock_queue::LockQueue;
use paddock_proto::path::Contender;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn writer(number: u64) -> Contender {
    Contender { number, shared: false }
}

fn reader(number: u64) -> Contender {
    Contender { number, shared: true }
}

/// Each contender's id is its index.
fn queue_of(contenders: &[Contender]) -> LockQueue {
    let mut queue = LockQueue::default();
    for (id, contender) in (0..).zip(contenders) {
        queue.insert(id, *contender);
    }
    queue
}

fn turns(contenders: &[Contender], permits: u32) -> Vec<bool> {
    let queue = queue_of(contenders);
    (0..).zip(contenders).map(|(id, contender)| queue.has_turn(id, *contender, permits)).collect()
}

#[test]
fn the_lowest_numbers_take_the_permits() {
    let contenders = [writer(9), writer(2), writer(5)];
    assert_eq!(turns(&contenders, 1), [false, true, false]);
    assert_eq!(turns(&contenders, 2), [false, true, true]);
}

#[test]
fn readers_share_but_do_not_pass_a_waiting_writer() {
    let contenders = [reader(1), reader(2), writer(3), reader(4)];
    assert_eq!(turns(&contenders, 1), [true, true, false, false]);
}

#[test]
fn contenders_that_tie_all_wait_unless_they_are_readers() {
    assert_eq!(turns(&[writer(1), writer(1)], 1), [false, false]);
    assert_eq!(turns(&[reader(1), writer(1)], 1), [false, false]);
    assert_eq!(turns(&[reader(1), reader(1)], 1), [true, true]);
}

#[test]
fn with_zero_permits_nobody_waits() {
    assert_eq!(turns(&[writer(1), writer(2)], 0), [true, true]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(2181),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_front_of_a_queue_gives_the_same_turns_as_the_whole_queue(
        places in vec((0..8u64, any::<bool>()), 1..10),
        most_permits in 0..6u32,
    ) {
        let contenders: Vec<_> =
            places.into_iter().map(|(number, shared)| Contender { number, shared }).collect();
        let front = queue_of(&contenders).front(most_permits);
        for permits in 0..=most_permits {
            let by_front: Vec<_> =
                contenders.iter().map(|contender| front.has_turn(*contender, permits)).collect();
            prop_assert_eq!(by_front, turns(&contenders, permits));
        }
    }
}
