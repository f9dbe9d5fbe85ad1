//! The replies that gather many znodes: lists of children, lists of ephemeral znodes, and
//! multiReads.
//!
//! Such a reply is made in two steps. The first needs the tree's indexes, and only notes the
//! znodes' ids, which takes a few nanoseconds for each. The second visits the znodes, and needs
//! only the pages. Those are copy-on-write, so a [`LongReply`] can take that step in slices and
//! without the state's lock, and still shows the state as of its own zxid.

use std::collections::VecDeque;
use std::vec;

use paddock_proto::request::Read;
use paddock_proto::{Encode, ErrorCode, OpCode, SessionId, Stat, StepHeader};

use super::cost::{self, CHILD_WORK, MAX_GATHERED_BYTES, PATH_WORK};
use crate::service::outbox::OpenReply;
use crate::state::{NodeId, Pages, Tree};
use crate::throttle::SLICE;

/// What is still to be appended to a reply's body.
pub struct Parts(VecDeque<Part>);

enum Part {
    Header(StepHeader),
    Number(i32),
    Data(NodeId, Stat),
    Stat(Stat),
    Names(vec::IntoIter<NodeId>),
    Paths(Paths),
}

/// The paths of those znodes that begin with a prefix.
struct Paths {
    ids: vec::IntoIter<NodeId>,
    prefix: String,
    /// Where in the reply the list begins, once it has.
    start: Option<usize>,
    count: u32,
}

/// A reply that is too much work to make at once.
pub struct LongReply {
    pub(super) parts: Parts,
    pub(super) pages: Pages,
    pub reply: OpenReply,
}

impl Parts {
    pub fn children(tree: &Tree, id: NodeId, with_stat: bool) -> Self {
        let mut parts = Self(VecDeque::new());
        parts.push_names(tree, id);
        if with_stat {
            parts.0.push_back(Part::Stat(tree.stat(id)));
        }
        parts
    }

    pub fn ephemerals(tree: &Tree, session: SessionId, prefix: &str) -> Self {
        let prefix = if prefix.trim().is_empty() { "" } else { prefix }.to_owned();
        let ids = Vec::from_iter(tree.ephemerals(session)).into_iter();
        Self([Part::Paths(Paths { ids, prefix, start: None, count: 0 })].into())
    }

    /// `found` has the znode that each of the `steps` names. The steps set no watches.
    pub fn multi_read(tree: &Tree, steps: &[Read<'_>], found: &[cost::Found]) -> Self {
        let mut parts = Self(VecDeque::with_capacity(2 * steps.len() + 1));
        for (step, found) in steps.iter().zip(found) {
            let header = match found {
                Ok(_) => StepHeader::in_reply(step.opcode(), 0),
                Err(code) => StepHeader::in_reply(OpCode::ERROR, *code as i32),
            };
            parts.0.push_back(Part::Header(header));
            match (step, *found) {
                (_, Err(code)) => parts.0.push_back(Part::Number(code as i32)),
                (Read::GetData(_), Ok(id)) => parts.0.push_back(Part::Data(id, tree.stat(id))),
                (_, Ok(id)) => parts.push_names(tree, id),
            }
        }
        parts.0.push_back(Part::Header(StepHeader::END));
        parts
    }

    fn push_names(&mut self, tree: &Tree, id: NodeId) {
        let count = tree.child_count(id);
        let mut ids = Vec::with_capacity(count);
        tree.children(id).for_each(|child| ids.push(child));
        self.0.extend([Part::Number(count as i32), Part::Names(ids.into_iter())]);
    }

    /// Appends parts for about `max_work`. Returns whether it has appended the last.
    pub fn put_some(
        &mut self,
        pages: &Pages,
        out: &mut Vec<u8>,
        max_work: usize,
    ) -> Result<bool, ErrorCode> {
        let start = out.len();
        let mut visits_work = 0;
        while let Some(part) = self.0.front_mut() {
            let mut may_visit = |out: &Vec<u8>, work| {
                let has_work_left = out.len() - start + visits_work < max_work;
                visits_work += work;
                has_work_left
            };
            if !may_visit(out, 0) {
                return Ok(false);
            }
            match part {
                Part::Header(header) => header.encode(out),
                Part::Number(number) => number.encode(out),
                Part::Data(id, stat) => (pages[*id].data(), *stat).encode(out),
                Part::Stat(stat) => stat.encode(out),
                Part::Names(ids) => {
                    while may_visit(out, CHILD_WORK)
                        && let Some(id) = ids.next()
                    {
                        pages[id].name().encode(out);
                    }
                    if ids.len() > 0 {
                        return Ok(false);
                    }
                }
                Part::Paths(paths) => {
                    if !paths.put_some(pages, out, may_visit)? {
                        return Ok(false);
                    }
                }
            }
            self.0.pop_front();
        }
        Ok(true)
    }
}

impl Paths {
    /// `may_visit` is told the work of each znode, and says whether to go on.
    fn put_some(
        &mut self,
        pages: &Pages,
        out: &mut Vec<u8>,
        mut may_visit: impl FnMut(&Vec<u8>, usize) -> bool,
    ) -> Result<bool, ErrorCode> {
        let start = *self.start.get_or_insert_with(|| {
            self.count.encode(out);
            out.len()
        });
        for id in self.ids.by_ref() {
            let path = pages.path(id);
            if path.starts_with(&self.prefix) {
                path.encode(out);
                self.count += 1;
            }
            if out.len() - start > MAX_GATHERED_BYTES {
                return Err(ErrorCode::BadArguments);
            }
            if !may_visit(out, PATH_WORK + 4 * path.len()) {
                return Ok(false);
            }
        }
        out[start - size_of::<u32>()..start].copy_from_slice(&self.count.to_be_bytes());
        Ok(true)
    }
}

impl LongReply {
    /// Does one slice of the work. Returns whether the reply is complete.
    pub fn make_slice(&mut self) -> bool {
        self.parts.put_some(&self.pages, &mut self.reply.bytes, SLICE).unwrap_or_else(|code| {
            self.reply.fail(code);
            true
        })
    }
}

#[cfg(test)]
mod tests {
    use paddock_proto::Decode;
    use paddock_proto::reply::{Found, MultiReadReply};
    use paddock_proto::request::Lookup;

    use super::*;
    use crate::state::{CONFIG_NODE, State};

    #[test]
    fn a_reply_is_the_same_however_it_is_sliced() {
        let state = State::default();
        let tree = state.tree();
        let lookup = |path: &'static str| Lookup { path: path.into(), watch: false };
        let steps = [
            Read::GetChildren(lookup("/zookeeper")),
            Read::GetData(lookup("/missing")),
            Read::GetData(lookup(CONFIG_NODE)),
        ];
        let found = ["/zookeeper", "/missing", CONFIG_NODE]
            .map(|path| tree.find(path).ok_or(ErrorCode::NoNode));
        let make = |max_work| {
            let mut parts = Parts::multi_read(tree, &steps, &found);
            let mut out = Vec::new();
            while !parts.put_some(tree.pages(), &mut out, max_work).unwrap() {}
            out
        };

        let whole = make(usize::MAX);
        assert_eq!(make(1), whole);
        let MultiReadReply(results) = MultiReadReply::from_bytes(&whole).unwrap();
        assert!(matches!(
            &results[..],
            [Found::Children(names), Found::Nothing(ErrorCode::NoNode), Found::Data(..)]
                if names.len() == 2
        ));
    }
}
