//! How the layer with the clients hears of applied commands.

use paddock_proto::SessionId;

use crate::state::{Command, Outcome, State};

/// Hears each command as it is applied.
///
/// Every call but [`after_unlock`](Self::after_unlock) is made under the state's write lock. So no
/// reader can come between a change and the replies and watch events that the listener queues for
/// it.
pub trait ApplyListener: Send + Sync {
    /// A command that this member proposed is about to be applied.
    fn before_own(&mut self, state: &State, command: &Command<'_>);

    /// The leader's expiry of a session is about to be applied.
    fn before_expiry(&mut self, session: SessionId);

    /// A command has been applied. It is `own` if this member proposed it. Returns the
    /// [work](crate::state::work) that the listener has done for the command.
    fn after(
        &mut self,
        state: &State,
        command: &Command<'_>,
        outcome: &Outcome,
        own: bool,
    ) -> usize;

    /// Readers are about to see the commands that have been applied.
    fn before_unlock(&mut self, state: &State);

    /// The lock has been released.
    fn after_unlock(&mut self);

    /// A snapshot is about to replace the state. The listener will not hear the commands that the
    /// snapshot covers, and will never learn what became of this member's unapplied proposals.
    fn before_snapshot(&mut self);
}

/// The listener of a state that has no clients.
pub struct NoListener;

impl ApplyListener for NoListener {
    fn before_own(&mut self, _: &State, _: &Command<'_>) {}
    fn before_expiry(&mut self, _: SessionId) {}
    fn after(&mut self, _: &State, _: &Command<'_>, _: &Outcome, _: bool) -> usize {
        0
    }
    fn before_unlock(&mut self, _: &State) {}
    fn after_unlock(&mut self) {}
    fn before_snapshot(&mut self) {}
}
