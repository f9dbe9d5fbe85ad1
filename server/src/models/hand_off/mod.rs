//! The model of the early hand-off.
//!
//! Clients stand in a mutex's queue, each on a member of its own. A client holds the lock from when
//! its member gives it the turn until it releases the lock. Members apply the log at their own
//! pace, and a hint can come at any time, twice or never.
//!
//! Nothing here reads an entry that is not committed, so Raft is one growing log. A connection's
//! writes enter it in order, after any delay or never, which is all that a client can see of
//! elections. There is no clock: a client stops before its session expires, as the
//! [lease's model](super::lease) shows.

mod member;
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

use paddock_proto::request::{Create, CreateFlags, Multi, Write};
use paddock_proto::{Acl, Zxid};

use super::checker::{Property, World};
use super::log::{Contender, Log, Payload, contend, numbered};
use crate::raft::HandOffHint;
use crate::state::Verdict;
use member::Member;

const ONE_HOLDER: &str = "no two clients hold the lock";
const TOKENS_RISE: &str = "fencing tokens rise";
const WORK_IS_SEEN: &str = "a holder's member has all the work of the other holders";

/// The znode that each client makes as its work under the lock.
const WORK: [&str; 4] = ["/a", "/b", "/c", "/d"];

/// The number of a client's first write after the one that joined the queue.
const FIRST_NUMBER: u64 = 2;

#[derive(Clone, Hash)]
struct HandOffs {
    /// How many more times any client may do something else than wait, hold and release.
    detours_left: u8,
    committed: Log,
    /// Each client's server has the client's place in the queue as its number.
    clients: Vec<Arc<Client>>,
    /// Every hint that has been sent, with the server that it is for.
    hints: Vec<(u64, HandOffHint)>,
    /// The token of the latest grant, and whether any token was lower than the one before it.
    last_token: Zxid,
    has_token_fallen: bool,
}

#[derive(Clone, Hash)]
struct Client {
    contender: Contender,
    phase: Phase,
    /// Its writes, in the order of their numbers.
    sent: Vec<Request>,
    /// The number of a write that later ones may overtake.
    delayed: Option<u64>,
    /// The numbers of the connection's writes that are not committed yet.
    proposed: VecDeque<u64>,
    /// It is forgotten when the client is done, because it has no more decisions to make.
    member: Option<Member>,
}

#[derive(Clone, Copy, PartialEq, Hash)]
enum Phase {
    Waiting,
    Holding,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
enum Request {
    /// A guarded write.
    Work,
    JoinOtherQueue,
    /// A hand-off of the znode of the client at this place.
    HandOff(usize),
}

#[derive(Clone, Debug, PartialEq)]
enum Action {
    /// A step of the client at this place in the queue, or of its member.
    Of(usize, Step),
    Detour(usize, Detour),
    DeliverHint(usize),
}

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Release,
    DelayedWriteArrives,
    Commit,
    Apply,
}

#[derive(Clone, Debug, PartialEq)]
enum Detour {
    /// A waiter that sends a hand-off misbehaves, and must do no harm.
    Send(Request),
    SendDelayedWork,
    /// The client reconnects, and sends its writes again from this number on.
    Resume {
        from: u64,
    },
    Expire,
}

impl HandOffs {
    fn new(clients: u64, detours: u8) -> Self {
        let mut committed = Log::new();
        let contenders =
            Vec::from_iter((0..clients).map(|place| committed.add_contender(place, 1)));
        let clients = contenders.into_iter().map(|contender| Client {
            contender,
            phase: Phase::Waiting,
            sent: Vec::new(),
            delayed: None,
            proposed: VecDeque::new(),
            member: Some(Member::new(contender, committed)),
        });
        let mut world = Self {
            detours_left: detours,
            committed,
            clients: clients.map(Arc::new).collect(),
            hints: Vec::new(),
            last_token: Zxid(0),
            has_token_fallen: false,
        };
        world.hear_member(0);
        world
    }

    fn client(&mut self, place: usize) -> &mut Client {
        Arc::make_mut(&mut self.clients[place])
    }

    fn detours(&self, place: usize) -> Vec<Detour> {
        let client = &self.clients[place];
        let Some(session) = self.committed.state.session(client.contender.caller.session) else {
            return Vec::new();
        };
        let mut detours = vec![Detour::Expire];
        detours.extend((FIRST_NUMBER..=session.next_number()).map(|from| Detour::Resume { from }));
        match client.phase {
            Phase::Waiting => {
                detours.extend((0..=place).map(|owner| Detour::Send(Request::HandOff(owner))));
            }
            Phase::Holding => {
                detours.push(Detour::Send(Request::JoinOtherQueue));
                if !client.sent.contains(&Request::Work) {
                    detours.extend([Detour::Send(Request::Work), Detour::SendDelayedWork]);
                }
            }
            Phase::Done => {}
        }
        detours
    }

    fn take_step(&mut self, place: usize, step: Step) -> Option<()> {
        let committed = self.committed;
        let client = self.client(place);
        match step {
            Step::Release => self.send(place, Request::HandOff(place)),
            Step::DelayedWriteArrives => {
                let number = client.delayed.take()?;
                self.arrive(place, number);
            }
            Step::Commit => {
                let number = client.proposed.pop_front()?;
                let caller = client.contender.caller;
                let request = self.encode(place, number);
                self.committed.append(1, Payload::Write { caller, request });
            }
            Step::Apply => client.member.as_mut()?.apply_next(committed),
        }
        Some(())
    }

    fn take_detour(&mut self, place: usize, detour: Detour) {
        let client = self.client(place);
        let previous = client.contender.caller;
        match detour {
            Detour::Send(request) => self.send(place, request),
            Detour::SendDelayedWork => client.delayed = Some(client.add(Request::Work)),
            Detour::Resume { from } => {
                let server = place as u64;
                self.move_session(
                    place,
                    Payload::Resume { server, timeout_ms: 1, previous, ticket: 0 },
                );
                let committed = self.committed;
                let Verdict::Attached(caller) = committed.outcome.verdict else {
                    panic!("it resumes")
                };
                let client = self.client(place);
                client.contender.caller = caller;
                let has_znode = committed.state.tree().find(client.contender.path).is_some();
                client.member = has_znode.then(|| Member::new(client.contender, committed));
                for number in from..FIRST_NUMBER + client.sent.len() as u64 {
                    self.arrive(place, number);
                }
            }
            Detour::Expire => {
                client.phase = Phase::Done;
                self.move_session(
                    place,
                    Payload::Expiry { session: previous.session, decided_in: 1 },
                );
            }
        }
    }

    /// Commits a command that takes the session from its connection, whose writes are then void.
    fn move_session(&mut self, place: usize, payload: Payload) {
        self.committed.append(1, payload);
        let client = self.client(place);
        client.delayed = None;
        client.proposed.clear();
    }

    fn send(&mut self, place: usize, request: Request) {
        let client = self.client(place);
        if request == Request::HandOff(place) {
            client.phase = Phase::Done;
        }
        let number = client.add(request);
        self.arrive(place, number);
    }

    /// A client's write reaches its member.
    fn arrive(&mut self, place: usize, number: u64) {
        let request = self.encode(place, number);
        let client = self.client(place);
        client.proposed.push_back(number);
        if let Some(hand_off) =
            client.member.as_mut().and_then(|member| member.take_write(&request))
        {
            let hint = (hand_off.server, hand_off.hint);
            if !self.hints.contains(&hint) {
                self.hints.push(hint);
            }
        }
    }

    fn encode(&self, place: usize, number: u64) -> Vec<u8> {
        let client = &self.clients[place];
        let write = match client.sent[(number - FIRST_NUMBER) as usize] {
            Request::Work => {
                let flags = CreateFlags::PERSISTENT;
                let work = Create { path: WORK[place].into(), data: None, acl: Acl::open(), flags };
                Write::Multi(Multi(vec![
                    Write::Fence(client.contender.node()),
                    Write::Create(work),
                ]))
            }
            Request::JoinOtherQueue => contend("/other/lock-"),
            Request::HandOff(owner) => Write::HandOff(self.clients[owner].contender.node()),
        };
        numbered(number, &write)
    }

    /// A waiter holds the lock as soon as its member gives it the turn.
    fn hear_member(&mut self, place: usize) {
        let client = self.client(place);
        client.member.take_if(|_| client.phase == Phase::Done);
        if client.phase == Phase::Waiting && client.member.as_ref().is_some_and(|at| at.has_turn) {
            client.phase = Phase::Holding;
            let token = client.contender.czxid;
            self.has_token_fallen |= token <= self.last_token;
            self.last_token = token;
        }
    }

    /// The holders' places, and their members.
    fn holders(&self) -> impl Iterator<Item = (usize, &Member)> {
        let holders = self.clients.iter().enumerate().filter(|(_, it)| it.phase == Phase::Holding);
        holders.map(|(place, client)| (place, client.member.as_ref().expect("it is not done")))
    }

    /// Whether a member has applied the work of the client at this place.
    fn has_work(log: Log, place: usize) -> bool {
        log.state.tree().find(WORK[place]).is_some()
    }

    /// Whether the committed tree still has the znode of the client at this place.
    fn is_in_queue(&self, place: usize) -> bool {
        self.committed.state.tree().find(self.clients[place].contender.path).is_some()
    }
}

impl Client {
    /// Numbers a write.
    fn add(&mut self, request: Request) -> u64 {
        self.sent.push(request);
        FIRST_NUMBER + self.sent.len() as u64 - 1
    }
}

impl World for HandOffs {
    type Action = Action;

    fn actions(&self, actions: &mut Vec<Action>) {
        for (place, client) in self.clients.iter().enumerate() {
            let mut allow = |step, is_possible: bool| {
                if is_possible {
                    actions.push(Action::Of(place, step));
                }
            };
            let applied = client.member.as_ref().map(|member| member.applied.last);
            // The last client has nobody to release the lock to.
            allow(Step::Release, client.phase == Phase::Holding && place + 1 < self.clients.len());
            allow(Step::DelayedWriteArrives, client.delayed.is_some());
            allow(Step::Commit, !client.proposed.is_empty());
            allow(Step::Apply, applied.is_some_and(|applied| applied < self.committed.last));
            if self.detours_left > 0 {
                actions.extend(self.detours(place).into_iter().map(|it| Action::Detour(place, it)));
            }
        }
        actions.extend((0..self.hints.len()).map(Action::DeliverHint));
    }

    fn step(&mut self, action: Action) -> Option<()> {
        let place = match action {
            Action::Of(place, step) => {
                self.take_step(place, step)?;
                place
            }
            Action::Detour(place, detour) => {
                self.detours_left -= 1;
                self.take_detour(place, detour);
                place
            }
            Action::DeliverHint(index) => {
                let (server, hint) = &self.hints[index];
                let place = *server as usize;
                Arc::make_mut(&mut self.clients[place]).member.as_mut()?.take_hint(hint)?;
                place
            }
        };
        self.hear_member(place);
        Some(())
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let always = Property::<Self>::always;
        let sometimes = Property::<Self>::sometimes;
        vec![
            always(ONE_HOLDER, |_, world| world.holders().count() <= 1),
            always(TOKENS_RISE, |_, world| !world.has_token_fallen),
            always(WORK_IS_SEEN, |_, world| {
                world.holders().all(|(place, member)| {
                    let is_missed = |earlier| {
                        Self::has_work(world.committed, earlier)
                            && !Self::has_work(member.applied, earlier)
                    };
                    !(0..place).any(is_missed)
                })
            }),
            sometimes("the lock passes on by a commit", |_, world| {
                world.holders().any(|(place, member)| place > 0 && !member.was_handed_lock)
            }),
            sometimes(
                "the lock passes down the whole queue before any release commits",
                |_, world| {
                    world.holders().any(|(place, _)| place + 1 == world.clients.len())
                        && (0..world.clients.len()).all(|place| world.is_in_queue(place))
                },
            ),
            sometimes("the lock is handed off after work", |_, world| {
                let has_worked = world.clients[0].sent.contains(&Request::Work);
                has_worked && world.holders().any(|(place, _)| place > 0) && world.is_in_queue(0)
            }),
            sometimes("the lock is handed off past an unanswered queueing write", |_, world| {
                let first = &world.clients[0];
                first.sent.contains(&Request::JoinOtherQueue)
                    && first.proposed.contains(&FIRST_NUMBER)
                    && world.holders().any(|(place, _)| place > 0)
            }),
        ]
    }
}
