//! A subtree that is held in memory, to be written elsewhere with its data and ACLs.
//!
//! It uses only ZooKeeper's protocol, which makes two things awkward.
//!
//! - A parent's ACL may forbid creating its children. So such a parent is first created with a
//!   **temporary ACL** that also lets the writer in, and gets its real ACL afterwards.
//! - A parent's sequence counter cannot be set, yet new sequential children must sort after the
//!   copied ones. So the counter is advanced by creating and deleting a **filler** child often
//!   enough.

use std::collections::BTreeMap;
use std::future::ready;

use futures_util::{StreamExt, TryStreamExt, stream};
use paddock_proto::path::{self, Contender};
use paddock_proto::request::{
    ANY_VERSION, Create, CreateFlags, Lookup, Read, SetData, Versioned, Write,
};
use paddock_proto::{Acl, Decode, ErrorCode, Identity, Permissions, Stat};
use tokio::try_join;

use crate::client::Client;
use crate::create_options::CreateMode;
use crate::error::{Error, unless};
use crate::walk::{READS_AT_ONCE, Visited, walk};

/// Every cluster has its own copy of this znode, so it is never copied.
const RESERVED: &str = "/zookeeper";

/// At most this many znodes, and this many bytes of them, are on their way to the server at once.
const NODES_AT_ONCE: usize = 4 * READS_AT_ONCE;
const BYTES_AT_ONCE: usize = 16 << 20;

/// This many parents get their sequence counters and real ACLs at once.
const PARENTS_AT_ONCE: usize = 16;

const FILLER_NAME: &str = "paddock-copy-filler";

/// A multi of fillers takes at most this many bytes.
const FILLER_MULTI_BYTES: usize = 256 << 10;

/// A filler's create and delete together take at most this many bytes, apart from their paths.
const FILLER_OVERHEAD_BYTES: usize = 80;

/// A copy of the persistent znodes at and below a path, with their data and ACLs. It can be read
/// from and written to ZooKeeper as well as Paddock.
///
/// ZooKeeper's protocol cannot carry the rest of a znode. So the written copy has new versions and
/// times, and its container and TTL znodes become plain persistent ones.
#[derive(Debug)]
pub struct Subtree {
    nodes: BTreeMap<Position, Node>,
    skipped_ephemerals: usize,
}

/// A znode's position in the subtree. The order puts every parent before its children.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    depth: usize,
    /// The rest of the path after the root's. It is empty for the root, and otherwise begins with a
    /// slash.
    suffix: String,
}

impl Position {
    fn of(path: &str, root: &str) -> Self {
        let suffix = path[root.trim_end_matches('/').len()..].trim_end_matches('/');
        Self { depth: suffix.matches('/').count(), suffix: suffix.into() }
    }

    fn path_under(&self, root: &str) -> String {
        match self.suffix.strip_prefix('/') {
            Some(relative) => path::join(root, relative),
            None => root.into(),
        }
    }
}

#[derive(Debug)]
struct Node {
    data: Option<Vec<u8>>,
    acl: Vec<Acl>,
    is_parent: bool,
    /// The least that the sequence counter must be for new sequential children to sort after the
    /// old.
    next_number: u64,
}

impl Subtree {
    /// Reads the subtree at `root`, apart from `/zookeeper` and any ephemeral znodes. `progress` is
    /// told how many znodes have been read so far.
    ///
    /// The copy is not a snapshot: it may or may not have the changes that are made meanwhile.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`] if `root` is missing, or [`ErrorCode::NoAuth`] if the client may not
    /// read some znode or the whole of its ACL.
    ///
    /// # Cancel safety
    /// This call only reads, so dropping it has no effect.
    pub async fn read(
        client: &Client,
        root: &str,
        mut progress: impl FnMut(usize),
    ) -> Result<Self, Error> {
        client.sync().await?;
        let client = &client.local_reads();
        let mut subtree = Self { nodes: BTreeMap::new(), skipped_ephemerals: 0 };
        let read = |path| async move { unless(ErrorCode::NoNode, read_node(client, path).await) };
        let visit = |path: String, node: Option<Node>| {
            if let Some(node) = node {
                subtree.nodes.insert(Position::of(&path, root), node);
            } else {
                subtree.skipped_ephemerals += 1;
            }
            progress(subtree.len());
        };
        walk(root, read, visit).await?;

        if subtree.is_empty() && subtree.skipped_ephemerals == 0 {
            return Err(Error::refused(root)(ErrorCode::NoNode));
        }
        Ok(subtree)
    }

    /// Returns how many znodes the copy holds.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Returns whether the copy holds no znodes, as when its root was ephemeral.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Returns how many ephemeral znodes were left out.
    pub fn skipped_ephemerals(&self) -> usize {
        self.skipped_ephemerals
    }

    /// Writes the subtree at `root`, and creates any missing parents of `root`. `progress` is told
    /// how many znodes have been written so far, starting with zero just before the first change.
    ///
    /// Until its children are written, a parent also gives every permission to the client's
    /// [digest](crate::ClientBuilder::digest) identities. So the client needs such an identity,
    /// which you may make up for the purpose. No znode is ever open to anyone else whom its ACL
    /// does not name.
    ///
    /// # Errors
    /// [`ErrorCode::NodeExists`] if `root` has data or children, and in that case nothing was
    /// changed. After any other error, part of the subtree may have been written.
    ///
    /// # Cancel safety
    /// Dropping this future leaves part of the subtree written.
    pub async fn write(
        &self,
        client: &Client,
        root: &str,
        mut progress: impl FnMut(usize),
    ) -> Result<(), Error> {
        let existing_root = client.exists(root).await?;
        if let Some(stat) = &existing_root {
            check_vacant(client, root, stat)?;
        }
        progress(0);
        create_parents(client, root).await?;

        let nodes: Vec<_> =
            self.nodes.iter().map(|(position, node)| (position.path_under(root), node)).collect();
        let largest = nodes.iter().map(|(path, node)| path.len() + node.data_len()).max();
        let at_once = (BYTES_AT_ONCE / largest.unwrap_or(1)).clamp(1, NODES_AT_ONCE);
        // A session's writes take effect in order, so no child has to wait for its parent's reply.
        let writes = stream::iter(&nodes).map(|(path, node)| async move {
            if existing_root.is_some() && path == root {
                node.overwrite(client, path).await
            } else {
                node.create(client, path).await
            }
        });
        // Unless the streams are boxed, the compiler cannot prove that this future is `Send`.
        let mut writes = writes.buffered(at_once).boxed();
        let mut written = 0;
        while let Some(()) = writes.try_next().await? {
            written += 1;
            progress(written);
        }

        let parents = stream::iter(&nodes).filter(|(_, node)| ready(node.is_parent));
        let finished = parents.map(|(path, node)| node.finish_parent(client, path));
        finished.buffered(PARENTS_AT_ONCE).boxed().try_collect().await
    }
}

impl Node {
    fn data_len(&self) -> usize {
        self.data.as_ref().map_or(0, Vec::len)
    }

    fn needs_temporary_acl(&self) -> bool {
        self.is_parent && self.acl != Acl::open()
    }

    /// The ACL that the znode has until its children are written.
    fn first_acl(&self) -> Vec<Acl> {
        let mut acl = self.acl.clone();
        if self.needs_temporary_acl() {
            // The `auth` scheme stands for the identities of whoever sets the ACL.
            acl.push(Acl { permissions: Permissions::ALL, identity: Identity::new("auth", "") });
        }
        acl
    }

    async fn create(&self, client: &Client, path: &str) -> Result<(), Error> {
        let create = Create {
            path: client.server_path(path)?,
            data: self.data.as_deref(),
            acl: self.first_acl(),
            flags: CreateFlags::PERSISTENT,
        };
        client.write(path, Write::Create2(create)).await?;
        Ok(())
    }

    async fn overwrite(&self, client: &Client, path: &str) -> Result<(), Error> {
        let data = self.data.as_deref();
        let set = SetData { path: client.server_path(path)?, data, version: ANY_VERSION };
        let set_data = client.write(path, Write::SetData(set));
        let set_acl = client.set_acl(path, self.first_acl(), None);
        try_join!(biased; set_data, set_acl)?;
        Ok(())
    }

    /// Gives a parent whose children are all written its sequence counter and its real ACL.
    async fn finish_parent(&self, client: &Client, path: &str) -> Result<(), Error> {
        if self.next_number > 0 {
            advance_sequence_counter(client, path, self.next_number).await?;
        }
        if self.needs_temporary_acl() {
            client.set_acl(path, self.acl.clone(), None).await?;
        }
        Ok(())
    }
}

/// Reads one znode. The value is `None` if it is ephemeral.
async fn read_node(client: &Client, path: String) -> Result<Visited<Option<Node>>, Error> {
    // `Client::get` would not do, since it reads null data as empty.
    let get_data = client.read(&path, |path| Read::GetData(Lookup { path, watch: false }));
    let (body, (acl, _)) = try_join!(biased; get_data, client.acl(&path))?;
    let (data, stat) = <(Option<&[u8]>, Stat)>::from_bytes(&body)?;
    if stat.is_ephemeral() {
        return Ok(Visited { path, value: None, children: Vec::new() });
    }
    if acl.iter().any(has_hidden_password) {
        return Err(Error::refused(&path)(ErrorCode::NoAuth));
    }

    let mut children =
        if stat.num_children == 0 { Vec::new() } else { client.children(&path).await? };
    // A number above the counter was chosen by hand, as a date might be, so it does not count.
    let counter = sequence_counter(&stat);
    let numbered = children.iter().filter_map(|name| Contender::parse(name.as_bytes()));
    let next_number = numbered.map(|child| child.number + 1).filter(|next| *next <= counter).max();
    children.retain(|name| {
        !client.server_path(&path::join(&path, name)).is_ok_and(|child| child == RESERVED)
    });
    let node = Node {
        data: data.map(Vec::from),
        acl,
        is_parent: !children.is_empty(),
        next_number: next_number.unwrap_or(0),
    };
    Ok(Visited { path, value: Some(node), children })
}

/// A reader who may not change an ACL is shown `x` in place of each password hash.
fn has_hidden_password(Acl { identity, .. }: &Acl) -> bool {
    identity.scheme == "digest" && identity.id.ends_with(":x")
}

/// A znode's sequence counter, which is how many children it has ever had. Its `cversion` counts
/// the creates plus the deletes, and its number of children is the creates minus the deletes.
fn sequence_counter(stat: &Stat) -> u64 {
    u64::from((stat.cversion as u32).wrapping_add(stat.num_children) / 2)
}

/// Fails unless the existing znode at `root` is empty, so that overwriting it loses nothing.
fn check_vacant(client: &Client, root: &str, stat: &Stat) -> Result<(), Error> {
    let reserved_children = u32::from(client.server_path(root)? == "/");
    if stat.data_length > 0 || stat.num_children > reserved_children || stat.is_ephemeral() {
        return Err(Error::refused(root)(ErrorCode::NodeExists));
    }
    Ok(())
}

async fn create_parents(client: &Client, root: &str) -> Result<(), Error> {
    let parents: Vec<_> = path::ancestors(root).skip(1).collect();
    for parent in parents.into_iter().rev() {
        if client.exists(parent).await?.is_none() {
            client.create(parent, "", CreateMode::Persistent).await?;
        }
    }
    Ok(())
}

async fn advance_sequence_counter(client: &Client, path: &str, target: u64) -> Result<(), Error> {
    let stat = client.exists(path).await?.ok_or_else(|| Error::refused(path)(ErrorCode::NoNode))?;
    let filler = client.server_path(&path::join(path, FILLER_NAME))?.into_owned();
    let create = Write::Create(Create {
        path: (&filler).into(),
        data: None,
        acl: Acl::open(),
        flags: CreateFlags::PERSISTENT,
    });
    let delete = Write::Delete(Versioned { path: (&filler).into(), version: ANY_VERSION });
    let per_multi = (FILLER_MULTI_BYTES / (2 * filler.len() + FILLER_OVERHEAD_BYTES)) as u64;

    let mut counter = sequence_counter(&stat);
    while counter < target {
        let fillers = (target - counter).min(per_multi);
        let steps = (0..fillers).flat_map(|_| [create.clone(), delete.clone()]).collect();
        client.multi(steps).await?.map_err(|(_, code)| Error::refused(path)(code))?;
        counter += fillers;
    }
    Ok(())
}
