//! The rules of locks on a bare [`State`], with no connection, log or clock.

use std::sync::Arc;

use paddock_proto::request::{
    ANY_VERSION, Contend, Create, CreateFlags, Numbered, Owned, SetAcl, Versioned, Write,
};
use paddock_proto::{Acl, Decode, Encode, OpCode, Password, Permissions, Xid, Zxid};

use super::hand_off::{Declined, HandOff, Release, Releaser, hand_off};
use super::hints::{EarlyHints, is_due, recipient};
use super::queueing::{LockWrite, Unanswered};
use super::waiters::Waiters;
use crate::raft::{HandOffHint, Linger};
use crate::state::{Arrival, Caller, Command, Outcome, State, Verdict};

const LOCK: &str = "/lock";
const WRITER: &str = "/lock/lock-";
const READER: &str = "/lock/__READ__";

/// The server that every session of these tests is connected to.
const SERVER: u64 = 7;

#[derive(Default)]
struct Scene {
    state: State,
}

/// A session with one znode in the lock's queue.
struct Party {
    caller: Caller,
    node: Owned<'static>,
}

impl Scene {
    fn apply(&mut self, command: &Command<'_>) -> Outcome {
        let mut outcome = Outcome::default();
        self.state.apply(command, 0, &mut outcome);
        outcome
    }

    fn open_session(&mut self) -> Caller {
        let arrival = Arrival { server: SERVER, identities: Vec::new() };
        let password = Password::default();
        let open = Command::OpenSession { ticket: 0, timeout_ms: 1000, arrival, password };
        let Verdict::Attached(caller) = self.apply(&open).verdict else { panic!("it opens") };
        caller
    }

    fn next_number(&self, caller: Caller) -> u64 {
        self.state.session(caller.session).unwrap().next_number()
    }

    /// Applies a write without a number, as a stock client sends it. The write must succeed.
    fn write(&mut self, caller: Caller, write: &Write<'_>) {
        let outcome = self.apply(&Command::Write { caller, request: &write.to_bytes() });
        assert_eq!(i32::from_bytes(outcome.answer_bytes()), Ok(0));
    }

    /// A new session joins the queue as Paddock's client does.
    fn join(&mut self, prefix: &'static str) -> Party {
        let caller = self.open_session();
        let node = create(prefix, CreateFlags::EPHEMERAL_SEQUENTIAL);
        let request = numbered(1, &Write::Contend(Contend { node, permits: 1 }));
        let outcome = self.apply(&Command::Write { caller, request: &request });
        let watch = LockWrite::of(&request).turn_watch(outcome.answer_bytes()).unwrap();
        let node = Owned { path: watch.node.path.into_owned().into(), czxid: watch.node.czxid };
        Party { caller, node }
    }

    /// A new session makes a child of the lock with an ordinary create.
    fn create(&mut self, path: &str, flags: CreateFlags) {
        let caller = self.open_session();
        self.write(caller, &Write::Create(create(path, flags)));
    }

    fn delete(&mut self, party: &Party) {
        let path = party.node.path.clone();
        self.write(party.caller, &Write::Delete(Versioned { path, version: ANY_VERSION }));
    }

    /// The release that a well-behaved client would send next, on an otherwise idle connection.
    fn release_by(&self, party: &Party) -> (Releaser, Release<'static>) {
        let caller = party.caller;
        let releaser = Releaser { caller, unanswered: Unanswered::Nothing, was_handed_lock: false };
        (releaser, Release { number: self.next_number(caller), node: party.node.clone() })
    }

    fn hand_off_by(&self, party: &Party) -> Result<HandOff, Declined> {
        let (releaser, release) = self.release_by(party);
        hand_off(&self.state, &releaser, &release)
    }

    fn declines(&self, releaser: &Releaser, release: &Release<'_>) -> Option<Declined> {
        hand_off(&self.state, releaser, release).err()
    }

    fn hint_for(&self, party: &Party) -> HandOffHint {
        let Owned { path, czxid } = &party.node;
        HandOffHint { path: path.to_string(), czxid: *czxid, as_of: self.state.zxid() }
    }

    /// Deletes a party's znode, and returns the waiters that this lets in.
    fn leave(&mut self, party: &Party, waiters: &mut Waiters) -> Vec<Caller> {
        self.delete(party);
        waiters.remove(party.caller, &party.path());
        let mut let_in = Vec::new();
        waiters.advance(&self.state, &party.node.path, |_| false, |caller, _| let_in.push(caller));
        let_in
    }
}

impl Party {
    fn path(&self) -> Arc<str> {
        Arc::from(&*self.node.path)
    }
}

fn create(path: &str, flags: CreateFlags) -> Create<'_> {
    Create { path: path.into(), data: None, acl: Acl::open(), flags }
}

fn numbered(number: u64, write: &Write<'_>) -> Vec<u8> {
    let mut request = (OpCode::NUMBERED, Numbered { number, acknowledged: 0 }).to_bytes();
    write.encode(&mut request);
    request
}

/// A lock with `N` exclusive contenders, the first of which holds it.
fn queue_of<const N: usize>() -> (Scene, [Party; N]) {
    let mut scene = Scene::default();
    let parties = std::array::from_fn(|_| scene.join(WRITER));
    (scene, parties)
}

#[test]
fn a_finished_holder_hands_off_to_the_next_in_line_as_of_the_present_zxid() {
    let (scene, [holder, next, _]) = queue_of();
    let HandOff { server, hint, .. } = scene.hand_off_by(&holder).unwrap();
    assert_eq!(server, SERVER);
    assert_eq!(hint.path, next.node.path);
    assert_eq!(hint.czxid, next.node.czxid);
    assert_eq!(hint.as_of, scene.state.zxid());
}

#[test]
fn a_connection_that_has_lost_its_session_does_not_hand_off() {
    let (mut scene, [holder, _]) = queue_of();
    let (releaser, release) = scene.release_by(&holder);
    let arrival = Arrival::default();
    let previous = holder.caller;
    scene.apply(&Command::ResumeSession { ticket: 0, timeout_ms: 1000, arrival, previous });
    assert_eq!(scene.declines(&releaser, &release), Some(Declined::OldConnection));

    scene.apply(&Command::ExpireSession(holder.caller.session));
    assert_eq!(scene.declines(&releaser, &release), Some(Declined::OldConnection));
}

#[test]
fn a_holder_with_work_under_way_does_not_hand_off() {
    let (scene, [holder, _]) = queue_of();
    let (mut releaser, release) = scene.release_by(&holder);
    releaser.unanswered = Unanswered::Other;
    assert_eq!(scene.declines(&releaser, &release), Some(Declined::UnansweredRequests));
}

#[test]
fn queueing_writes_allow_a_hand_off_if_they_account_for_every_earlier_number() {
    let (scene, [holder, _]) = queue_of();
    let (mut releaser, mut release) = scene.release_by(&holder);
    let next = release.number;
    release.number = next + 2;

    releaser.unanswered = Unanswered::Queueing { first: next, last: next + 1 };
    assert_eq!(scene.declines(&releaser, &release), None);
    releaser.unanswered = Unanswered::Queueing { first: next + 1, last: next + 1 };
    assert_eq!(scene.declines(&releaser, &release), Some(Declined::UnansweredRequests));
}

#[test]
fn only_a_short_unbroken_run_of_queueing_writes_is_harmless() {
    let of = |requests: &[Option<u64>]| Unanswered::of(requests.iter().copied());
    assert_eq!(of(&[]), Unanswered::Nothing);
    assert_eq!(of(&[Some(4), Some(5)]), Unanswered::Queueing { first: 4, last: 5 });
    assert_eq!(of(&[Some(4), Some(6)]), Unanswered::Other);
    assert_eq!(of(&[Some(4), None]), Unanswered::Other);
    assert_eq!(of(&[Some(u64::MAX), Some(0)]), Unanswered::Other);
    assert_eq!(of(&Vec::from_iter((1..1000).map(Some))), Unanswered::Other);
}

#[test]
fn only_numbered_writes_that_join_a_queue_or_hand_off_are_queueing_writes() {
    let node = Owned { path: "/lock/lock-0000000000".into(), czxid: Zxid(3) };
    let contender = || create(WRITER, CreateFlags::EPHEMERAL_SEQUENTIAL);
    for (request, number) in [
        (numbered(5, &Write::Contend(Contend { node: contender(), permits: 1 })), Some(5)),
        (numbered(6, &Write::HandOff(node.clone())), Some(6)),
        (numbered(7, &Write::Create(contender())), None),
        (Write::HandOff(node).to_bytes(), None),
    ] {
        let write = LockWrite::of(&request);
        assert_eq!(write.queueing_number(), number);
        assert_eq!(write.is_queueing(), number.is_some());
    }
}

#[test]
fn a_release_that_skips_or_repeats_a_number_does_not_hand_off() {
    let (scene, [holder, _]) = queue_of();
    let (releaser, mut release) = scene.release_by(&holder);
    let next = release.number;
    for number in [next - 1, next + 1] {
        release.number = number;
        assert_eq!(scene.declines(&releaser, &release), Some(Declined::OutOfOrder));
    }
}

#[test]
fn a_holder_whose_znode_was_deleted_does_not_hand_off() {
    let (mut scene, [holder, _, _]) = queue_of();
    scene.delete(&holder);
    assert_eq!(scene.hand_off_by(&holder).err(), Some(Declined::NoSuchNode));
}

#[test]
fn only_the_owner_of_that_very_znode_hands_off() {
    let (scene, [holder, stranger]) = queue_of();
    let (releaser, mut release) = scene.release_by(&stranger);
    release.node = holder.node.clone();
    assert_eq!(scene.declines(&releaser, &release), Some(Declined::NotOwner));

    let (releaser, mut release) = scene.release_by(&holder);
    release.node.czxid = Zxid(release.node.czxid.0 - 1);
    assert_eq!(scene.declines(&releaser, &release), Some(Declined::NotOwner));
}

#[test]
fn a_contender_behind_another_hands_off_only_if_it_was_handed_the_lock() {
    let (scene, [_, second, third]) = queue_of();
    let (mut releaser, release) = scene.release_by(&second);
    assert_eq!(scene.declines(&releaser, &release), Some(Declined::StillWaiting));

    releaser.was_handed_lock = true;
    assert_eq!(hand_off(&scene.state, &releaser, &release).unwrap().hint.path, third.node.path);
}

#[test]
fn a_holder_that_may_not_delete_its_znode_does_not_hand_off() {
    let (mut scene, [holder, _]) = queue_of();
    let acl = vec![Acl::anyone(Permissions::READ | Permissions::CREATE)];
    let set_acl = SetAcl { path: LOCK.into(), acl, version: ANY_VERSION };
    scene.write(holder.caller, &Write::SetAcl(set_acl));
    assert_eq!(scene.hand_off_by(&holder).err(), Some(Declined::MayNotDelete));
}

#[test]
fn a_reader_does_not_hand_off() {
    let mut scene = Scene::default();
    let [_, second_reader, _] = [READER, READER, WRITER].map(|prefix| scene.join(prefix));
    assert_eq!(scene.hand_off_by(&second_reader).err(), Some(Declined::NotExclusive));
}

#[test]
fn nobody_is_handed_a_lock_while_two_contenders_share_a_number() {
    let (mut scene, [holder, next]) = queue_of();
    scene.create(&next.node.path.replace("lock-", "twin-"), CreateFlags::EPHEMERAL);
    assert_eq!(scene.hand_off_by(&holder).err(), Some(Declined::TiedNumbers));
}

#[test]
fn a_hand_off_needs_a_successor_with_a_session_and_passes_nobody_over() {
    let (mut scene, [holder]) = queue_of();
    assert_eq!(scene.hand_off_by(&holder).err(), Some(Declined::NoSuccessor));

    scene.create(WRITER, CreateFlags::SEQUENTIAL);
    scene.join(WRITER);
    assert_eq!(scene.hand_off_by(&holder).err(), Some(Declined::NoSuccessor));
}

#[test]
fn a_release_lingers_only_if_the_queue_is_long_and_nobody_waits_for_its_commit() {
    let lingers = |add_successor: fn(&mut Scene), behind_successor| {
        let (mut scene, [holder]) = queue_of();
        add_successor(&mut scene);
        for _ in 0..behind_successor {
            scene.join(WRITER);
        }
        scene.hand_off_by(&holder).unwrap().linger == Linger::Briefly
    };
    assert!(lingers(|scene| _ = scene.join(WRITER), 7));
    assert!(!lingers(|scene| _ = scene.join(WRITER), 6));
    assert!(!lingers(|scene| _ = scene.join(READER), 7));
    assert!(!lingers(|scene| scene.create(WRITER, CreateFlags::EPHEMERAL_SEQUENTIAL), 7));
}

#[test]
fn only_a_whole_numbered_hand_off_is_a_release() {
    let node = Owned { path: "/lock/lock-0000000000".into(), czxid: Zxid(3) };
    let frame = |request: Vec<u8>| [Xid(1).to_bytes(), request].concat();
    let whole = frame(numbered(5, &Write::HandOff(node.clone())));
    let release = Release::in_frame(&whole).unwrap();
    assert_eq!(release.number, 5);
    assert_eq!(release.node, node);

    assert!((0..whole.len()).all(|length| Release::in_frame(&whole[..length]).is_none()));
    assert!(Release::in_frame(&frame(Write::HandOff(node.clone()).to_bytes())).is_none());
    assert!(Release::in_frame(&frame(numbered(5, &Write::Fence(node)))).is_none());
}

#[test]
fn an_early_hint_is_kept_until_the_state_reaches_its_zxid() {
    let (mut scene, [_, next]) = queue_of();
    let hint = HandOffHint { as_of: Zxid(scene.state.zxid().0 + 1), ..scene.hint_for(&next) };
    assert!(!is_due(&hint, &scene.state));
    let mut early = EarlyHints::default();
    early.keep(hint);
    assert!(!early.is_empty());
    assert!(early.take_due(&scene.state).is_empty());

    scene.open_session();
    assert_eq!(early.take_due(&scene.state).len(), 1);
    assert!(early.is_empty());
}

#[test]
fn a_late_hint_does_not_reach_a_later_znode_at_the_same_path() {
    let (mut scene, [_, next]) = queue_of();
    let hint = scene.hint_for(&next);
    assert_eq!(recipient(&hint, &scene.state), Some(next.caller.session));

    scene.delete(&next);
    assert_eq!(recipient(&hint, &scene.state), None);
    scene.create(&next.node.path, CreateFlags::EPHEMERAL);
    assert_eq!(recipient(&hint, &scene.state), None);
}

#[test]
fn a_waiter_is_let_in_by_the_holders_departure_and_not_by_another_waiters() {
    let (mut scene, [holder, second, third, fourth]) = queue_of();
    let mut waiters = Waiters::default();
    for party in [&second, &third, &fourth] {
        waiters.add(party.caller, party.path(), 1);
    }
    assert_eq!(scene.leave(&second, &mut waiters), []);
    assert_eq!(scene.leave(&holder, &mut waiters), [third.caller]);
}

#[test]
fn a_waiter_gets_its_turn_once_whether_the_hint_or_the_commit_comes_first() {
    let (mut scene, [holder, second, third]) = queue_of();
    let mut waiters = Waiters::default();
    waiters.add(second.caller, second.path(), 1);
    waiters.add(third.caller, third.path(), 1);

    assert!(waiters.hand_lock_to(second.caller, &second.path()));
    assert!(waiters.was_handed_lock(second.caller, &second.path()));
    assert!(!waiters.was_handed_lock(third.caller, &third.path()));
    assert!(!waiters.hand_lock_to(second.caller, &second.path()));
    assert_eq!(scene.leave(&holder, &mut waiters), []);

    assert_eq!(scene.leave(&second, &mut waiters), [third.caller]);
    assert!(!waiters.hand_lock_to(third.caller, &third.path()));
}

#[test]
fn a_waiter_for_one_of_several_permits_is_not_handed_the_lock() {
    let (_, [_, _, third]) = queue_of();
    let mut waiters = Waiters::default();
    waiters.add(third.caller, third.path(), 2);
    assert!(!waiters.hand_lock_to(third.caller, &third.path()));
}
