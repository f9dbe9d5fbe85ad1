//! The kinds of znode that can be created, and the options of a create.

use std::time::Duration;

use paddock_proto::Acl;
use paddock_proto::request::{Create, CreateFlags, CreateTtl, CreateWithParents, Write};

use crate::client::Client;
use crate::error::Error;

/// What kind of znode to create.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CreateMode {
    /// The znode stays until it is deleted.
    #[default]
    Persistent,
    /// The znode is persistent, and the server appends a rising ten-digit number to its name.
    Sequential,
    /// The znode is deleted when this session ends. It cannot have children.
    Ephemeral,
    /// The znode is both ephemeral and sequential.
    EphemeralSequential,
    /// The znode is deleted a few seconds after its last child is.
    Container,
    /// The znode is deleted once it has no children and its data has not been set for this long, by
    /// the leader's wall clock.
    Ttl(Duration),
    /// The znode has a time to live, and is sequential too.
    TtlSequential(Duration),
}

impl CreateMode {
    /// Also creates any missing parents. See [`CreateOptions::with_parents`].
    pub fn with_parents(self) -> CreateOptions {
        CreateOptions::from(self).with_parents()
    }

    /// Gives the znode this ACL instead of the client's default.
    pub fn with_acl(self, acl: Vec<Acl>) -> CreateOptions {
        CreateOptions::from(self).with_acl(acl)
    }

    fn flags(self) -> CreateFlags {
        match self {
            Self::Persistent => CreateFlags::PERSISTENT,
            Self::Sequential => CreateFlags::SEQUENTIAL,
            Self::Ephemeral => CreateFlags::EPHEMERAL,
            Self::EphemeralSequential => CreateFlags::EPHEMERAL_SEQUENTIAL,
            Self::Container => CreateFlags::CONTAINER,
            Self::Ttl(_) => CreateFlags::TTL,
            Self::TtlSequential(_) => CreateFlags::TTL_SEQUENTIAL,
        }
    }

    fn is_sequential(self) -> bool {
        matches!(self, Self::Sequential | Self::EphemeralSequential | Self::TtlSequential(_))
    }
}

/// A [`CreateMode`] with further options. A plain mode converts into this.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CreateOptions {
    mode: CreateMode,
    acl: Option<Vec<Acl>>,
    parents: bool,
}

impl CreateOptions {
    /// Also creates any missing parents, in the same step. This needs a Paddock server.
    ///
    /// The new parents are [implicit](crate::NodeKind::ImplicitParent) if the znode is a container,
    /// and persistent otherwise. With a time to live, the create fails with
    /// [`ErrorCode::Marshalling`](crate::ErrorCode::Marshalling) until the cluster is at version 2.
    pub fn with_parents(self) -> Self {
        Self { parents: true, ..self }
    }

    /// Gives the znode this ACL instead of the client's default.
    pub fn with_acl(self, acl: Vec<Acl>) -> Self {
        Self { acl: Some(acl), ..self }
    }

    /// The write that creates a znode with these options.
    pub(crate) fn into_write<'a>(
        self,
        client: &Client,
        path: &'a str,
        data: &'a [u8],
    ) -> Result<Write<'a>, Error> {
        let Self { mode, acl, parents } = self;
        let path = if mode.is_sequential() {
            client.server_prefix(path)?
        } else {
            client.server_path(path)?
        };
        let acl = acl.unwrap_or_else(|| client.session().settings.default_acl.clone());
        let node = Create { path, data: Some(data), acl, flags: mode.flags() };
        Ok(match mode {
            CreateMode::Ttl(ttl) | CreateMode::TtlSequential(ttl) => {
                let ttl_ms = ttl.as_millis().try_into().unwrap_or(i64::MAX);
                let write = if parents { Write::CreateTtlWithParents } else { Write::CreateTtl };
                write(CreateTtl { node, ttl_ms })
            }
            _ if parents => {
                let containers = mode == CreateMode::Container;
                Write::CreateWithParents(CreateWithParents { node, containers })
            }
            CreateMode::Container => Write::CreateContainer(node),
            _ => Write::Create2(node),
        })
    }
}

impl From<CreateMode> for CreateOptions {
    fn from(mode: CreateMode) -> Self {
        Self { mode, ..Self::default() }
    }
}
