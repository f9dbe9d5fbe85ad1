//! What a watch reports.

use std::borrow::Cow;

use crate::wire::{numbered_enums, records};

numbered_enums! {
    /// What happened to a watched node.
    pub enum EventKind {
        /// The node was created.
        Created = 1,
        /// The node was deleted.
        Deleted = 2,
        /// The node's data was set.
        DataChanged = 3,
        /// A child of the node was created or deleted.
        ChildrenChanged = 4,
        /// The contender's turn has come. Only a turn watch reports this.
        Turn = 1001,
        /// The contender's node was deleted. Only a turn watch reports this.
        Evicted = 1002,
    }
}

records! {
    /// The body of a watch event.
    pub struct Notification<'a> {
        /// What happened.
        pub kind: EventKind,
        /// The state of the connection, which is always [`Notification::CONNECTED`].
        pub state: i32,
        /// The path of the node that it happened to.
        pub path: Cow<'a, str>,
    }
}

impl Notification<'_> {
    /// The only connection state that a server reports.
    pub const CONNECTED: i32 = 3;
}
