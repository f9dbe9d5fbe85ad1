//! Runs a model under stateright, with or without a planted bug.

use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;

use paddock_platform::Bug;
use stateright::{Checker, Expectation, HasDiscoveries, Model};

/// One state of a model. Two states that hash alike must have the same futures.
pub trait World: Clone + Hash + Send + Sync + 'static {
    type Action: Clone + Debug + PartialEq;

    /// Adds all that may happen next.
    fn actions(&self, actions: &mut Vec<Self::Action>);

    /// Takes one step. It gives nothing if the product's code declines that step.
    fn step(&mut self, action: Self::Action) -> Option<()>;

    /// What must always hold from this first state on, and what must be reached.
    fn properties(&self) -> Vec<Property<Self>>;
}

pub type Property<W> = stateright::Property<Search<W>>;

/// Visits every state that `first` leads to, and panics unless all properties hold.
pub fn check<W: World>(first: W) {
    let checker = Search { first, bug: None }.run_until(HasDiscoveries::AnyFailures);
    let mut discoveries = checker.discoveries();
    let (safety, reach): (Vec<_>, Vec<_>) = (checker.model().properties().into_iter())
        .partition(|property| property.expectation == Expectation::Always);
    for Property::<W> { name, .. } in safety {
        let steps = discoveries.remove(name).map(|path| path.into_actions());
        assert!(steps.is_none(), "these steps break \"{name}\": {steps:#?}");
    }
    for Property::<W> { name, .. } in reach {
        assert!(discoveries.contains_key(name), "no state was reached in which {name}");
    }
    println!("{} states", checker.unique_state_count());
}

/// Panics unless the bug breaks this property, and prints the steps by which it does.
pub fn must_catch<W: World>(bug: Bug, first: W, property: &'static str) {
    let broken = HasDiscoveries::AnyOf([property].into());
    let path = Search { first, bug: Some(bug) }.run_until(broken).discovery(property);
    let steps = path.unwrap_or_else(|| panic!("{bug} has not broken \"{property}\""));
    println!("{bug} breaks \"{property}\": {:?}", steps.into_actions());
}

pub fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub struct Search<W> {
    first: W,
    bug: Option<Bug>,
}

impl<W: World> Search<W> {
    fn run_until(self, found: HasDiscoveries) -> impl Checker<Self> {
        self.checker().finish_when(found).spawn_bfs().join()
    }
}

impl<W: World> Model for Search<W> {
    type State = ByHash<W>;
    type Action = W::Action;

    fn init_states(&self) -> Vec<ByHash<W>> {
        vec![ByHash(self.first.clone())]
    }

    fn actions(&self, world: &ByHash<W>, actions: &mut Vec<W::Action>) {
        world.actions(actions);
    }

    fn next_state(&self, world: &ByHash<W>, action: W::Action) -> Option<ByHash<W>> {
        let mut next = world.clone();
        match self.bug {
            Some(bug) => bug.plant_during(|| next.0.step(action))?,
            None => next.0.step(action)?,
        }
        Some(next)
    }

    fn properties(&self) -> Vec<Property<W>> {
        self.first.properties()
    }
}

/// Compares states by their hashes, as stateright's search does anyway.
#[derive(Clone)]
pub struct ByHash<W>(W);

impl<W: Hash> Hash for ByHash<W> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash(hasher);
    }
}

impl<W: Hash> PartialEq for ByHash<W> {
    fn eq(&self, other: &Self) -> bool {
        fingerprint(self) == fingerprint(other)
    }
}

impl<W> Deref for ByHash<W> {
    type Target = W;

    fn deref(&self) -> &W {
        &self.0
    }
}
