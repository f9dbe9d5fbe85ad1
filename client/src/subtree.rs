//! A subtree held in memory, to be written elsewhere with its data and ACLs.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use paddock_proto::path::{self, Contender};
use paddock_proto::request::{
    ANY_VERSION, Create, CreateFlags, Lookup, Read, SetData, Versioned, Write,
};
use paddock_proto::{Acl, Decode, ErrorCode, Identity, Permissions, Stat};

use crate::error::unless;
use crate::walk::{READS_AT_ONCE, walk};
use crate::{Client, CreateMode, Error};

/// Each server has its own.
const RESERVED: &str = "/zookeeper";

/// How many bytes of nodes may be on their way to the server.
const BYTES_AT_ONCE: usize = 16 << 20;

/// How many bytes one request that moves a sequence counter may take.
const FILLER_BYTES: usize = 256 << 10;

/// A copy of the persistent nodes at and below a path. It works with ZooKeeper too.
///
/// The protocol can neither read nor set the rest, so the copy has new versions and times, and
/// container and TTL nodes become plain ones.
#[derive(Debug)]
pub struct Subtree {
    /// By depth, and then by the rest of the path after the root's.
    nodes: BTreeMap<(usize, String), Node>,
    skipped_ephemerals: usize,
}

#[derive(Debug)]
struct Node {
    data: Option<Vec<u8>>,
    acl: Vec<Acl>,
    is_parent: bool,
    /// The least that the sequence counter must be for new numbered children to sort after the old.
    next_number: u64,
}

impl Subtree {
    /// Reads the subtree, less `/zookeeper`, and tells `progress` how many nodes it has. It is no
    /// snapshot: nodes that change meanwhile may go either way.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`] if there is no `root`, or [`ErrorCode::NoAuth`] if the client may not
    /// read some node or all of its ACL.
    ///
    /// # Cancel safety
    /// It changes nothing.
    pub async fn read(
        client: &Client,
        root: &str,
        mut progress: impl FnMut(usize),
    ) -> Result<Self, Error> {
        client.sync().await?;
        let (client, mut subtree) =
            (client.local_reads(), Self { nodes: BTreeMap::new(), skipped_ephemerals: 0 });
        let read = |path: String| {
            let client = &client;
            async move { unless(ErrorCode::NoNode, read_node(client, path).await) }
        };
        walk(root, read, |(path, node): (String, Option<Node>)| {
            let rest = path[root.trim_end_matches('/').len()..].trim_end_matches('/');
            match node {
                Some(node) => {
                    _ = subtree.nodes.insert((rest.matches('/').count(), rest.into()), node)
                }
                None => subtree.skipped_ephemerals += 1,
            }
            progress(subtree.len());
        })
        .await?;
        if subtree.is_empty() && subtree.skipped_ephemerals == 0 {
            return Err(Error::refused(root)(ErrorCode::NoNode));
        }
        Ok(subtree)
    }

    /// How many nodes it holds.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether it holds none, as when its root is ephemeral.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// How many ephemeral nodes were left out.
    pub fn skipped_ephemerals(&self) -> usize {
        self.skipped_ephemerals
    }

    /// Writes the subtree at `root`, making any missing parents of that. It tells `progress` how many
    /// nodes it has written, first when it is about to change something.
    ///
    /// No node is ever open to others whom its ACL does not name. But until its children are written,
    /// a parent also gives everything to the client's [digest](crate::ClientBuilder::digest)
    /// identities. So the client needs one, which may be made up for the purpose.
    ///
    /// # Errors
    /// [`ErrorCode::NodeExists`] if `root` has data or children, and then nothing was changed. After
    /// any other error, part of the subtree may have been written.
    ///
    /// # Cancel safety
    /// Dropping it leaves part of the subtree written.
    pub async fn write(
        &self,
        client: &Client,
        root: &str,
        mut progress: impl FnMut(usize),
    ) -> Result<(), Error> {
        let root_exists = is_vacant(client, root).await?;
        let scaffold = Acl { permissions: Permissions::ALL, identity: Identity::new("auth", "") };
        progress(0);
        for parent in Vec::from_iter(path::ancestors(root).skip(1)).into_iter().rev() {
            if client.exists(parent).await?.is_none() {
                client.create(parent, "", CreateMode::Persistent).await?;
            }
        }

        let full =
            |rest: &str| if rest.is_empty() { root.into() } else { path::join(root, &rest[1..]) };
        let nodes = Vec::from_iter(self.nodes.iter().map(|((_, rest), node)| (full(rest), node)));
        let largest = nodes
            .iter()
            .map(|(path, node)| path.len() + node.data.as_ref().map_or(0, Vec::len))
            .max();
        let at_once = (BYTES_AT_ONCE / largest.unwrap_or(1)).clamp(1, 4 * READS_AT_ONCE);
        // A session's writes keep their order, so each parent is there in time.
        let puts = stream::iter(&nodes)
            .map(|(path, node)| put(client, path, node, &scaffold, root_exists && path == root));
        let mut puts = puts.buffered(at_once).enumerate();
        while let Some((index, put)) = puts.next().await {
            put.map(|()| progress(index + 1))?;
        }
        let parents = stream::iter(&nodes).filter(|(_, node)| std::future::ready(node.is_parent));
        parents.map(|(path, node)| finish(client, path, node)).buffered(16).try_collect().await
    }
}

impl Node {
    fn needs_scaffold(&self) -> bool {
        self.is_parent && self.acl != Acl::open()
    }
}

/// The node, unless it is ephemeral, and the paths of its children.
async fn read_node(
    client: &Client,
    path: String,
) -> Result<((String, Option<Node>), Vec<String>), Error> {
    let data = client.read(&path, |path| Read::GetData(Lookup { path, watch: false }));
    let (body, (acl, _)) = futures_util::try_join!(data, client.acl(&path))?;
    let (data, stat): (Option<&[u8]>, Stat) = Decode::from_bytes(&body)?;
    if stat.is_ephemeral() {
        return Ok(((path, None), Vec::new()));
    }
    // A reader who may not change the ACL is shown it without its password hashes.
    if acl
        .iter()
        .any(|Acl { identity, .. }| identity.scheme == "digest" && identity.id.ends_with(":x"))
    {
        return Err(Error::refused(&path)(ErrorCode::NoAuth));
    }
    let names = if stat.num_children == 0 { Vec::new() } else { client.children(&path).await? };
    let numbers = names.iter().filter_map(|name| Contender::parse(name.as_bytes()));
    // A number above the counter was chosen by hand, as a date might be.
    let counter = children_created(&stat);
    let next_number = numbers.map(|child| child.number + 1).filter(|next| *next <= counter).max();
    let mut children: Vec<_> = names.iter().map(|name| path::join(&path, name)).collect();
    children.retain(|child| client.server_path(child).map_or(true, |full| full != RESERVED));
    let node = Node {
        data: data.map(Vec::from),
        acl,
        is_parent: !children.is_empty(),
        next_number: next_number.unwrap_or(0),
    };
    Ok(((path, Some(node)), children))
}

fn children_created(stat: &Stat) -> u64 {
    u64::from((stat.cversion as u32).wrapping_add(stat.num_children) / 2)
}

/// Fails if anything is at `root`. Returns whether an empty node is.
async fn is_vacant(client: &Client, root: &str) -> Result<bool, Error> {
    let Some(stat) = client.exists(root).await? else { return Ok(false) };
    let reserved = u32::from(client.server_path(root)? == "/");
    if stat.data_length > 0 || stat.num_children > reserved || stat.is_ephemeral() {
        return Err(Error::refused(root)(ErrorCode::NodeExists));
    }
    Ok(true)
}

async fn put(
    client: &Client,
    path: &str,
    node: &Node,
    scaffold: &Acl,
    exists: bool,
) -> Result<(), Error> {
    let acl = node.acl.iter().chain(node.needs_scaffold().then_some(scaffold)).cloned().collect();
    let (full, data) = (client.server_path(path)?, node.data.as_deref());
    if !exists {
        return client
            .write(
                path,
                Write::Create2(Create { path: full, data, acl, flags: CreateFlags::PERSISTENT }),
            )
            .await
            .map(drop);
    }
    let set_data =
        client.write(path, Write::SetData(SetData { path: full, data, version: ANY_VERSION }));
    futures_util::try_join!(set_data, client.set_acl(path, acl, None)).map(drop)
}

/// Moves the sequence counter on, which only making children can do, and takes the scaffold down.
async fn finish(client: &Client, path: &str, node: &Node) -> Result<(), Error> {
    if node.next_number > 0 {
        let stat =
            client.exists(path).await?.ok_or_else(|| Error::refused(path)(ErrorCode::NoNode))?;
        let filler = client.server_path(&path::join(path, "paddock-copy-filler"))?.into_owned();
        let pair = [
            Write::Create(Create {
                path: (&filler).into(),
                data: None,
                acl: Acl::open(),
                flags: CreateFlags::PERSISTENT,
            }),
            Write::Delete(Versioned { path: (&filler).into(), version: ANY_VERSION }),
        ];
        let most = (FILLER_BYTES / (2 * filler.len() + 80)) as u64;
        let mut missing = node.next_number.saturating_sub(children_created(&stat));
        while missing > 0 {
            let steps = pair.iter().cycle().take(2 * missing.min(most) as usize).cloned().collect();
            client.multi(steps).await?.map_err(|(_, code)| Error::refused(path)(code))?;
            missing -= missing.min(most);
        }
    }
    if node.needs_scaffold() {
        client.set_acl(path, node.acl.clone(), None).await?;
    }
    Ok(())
}
