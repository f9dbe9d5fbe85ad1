//! Local mutexes by name, so that of many tasks that want one node only one goes to the cluster.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

type Gate = Arc<tokio::sync::Mutex<()>>;

/// Each gate, with how many tasks hold it or wait for it. A gate that has none is removed.
type Gates = HashMap<Arc<str>, (Gate, usize)>;

#[derive(Clone, Debug, Default)]
pub struct Turnstiles(Arc<Mutex<Gates>>);

/// A turn at a turnstile, until it is dropped.
pub struct Passage {
    _turn: OwnedMutexGuard<()>,
    _visit: Visit,
}

struct Visit {
    turnstiles: Turnstiles,
    name: Arc<str>,
}

impl Turnstiles {
    /// Cancel safe.
    pub async fn pass(&self, name: &str) -> Passage {
        let (gate, _visit) = self.visit(name);
        Passage { _turn: gate.lock_owned().await, _visit }
    }

    pub fn try_pass(&self, name: &str) -> Option<Passage> {
        let (gate, _visit) = self.visit(name);
        Some(Passage { _turn: gate.try_lock_owned().ok()?, _visit })
    }

    fn visit(&self, name: &str) -> (Gate, Visit) {
        let name = Arc::<str>::from(name);
        let mut gates = self.0.lock();
        let (gate, visitors) = gates.entry(name.clone()).or_default();
        *visitors += 1;
        (gate.clone(), Visit { turnstiles: self.clone(), name })
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let mut gates = self.turnstiles.0.lock();
        if let Some((_, visitors)) = gates.get_mut(&self.name) {
            *visitors -= 1;
            if *visitors == 0 {
                gates.remove(&self.name);
            }
        }
    }
}
