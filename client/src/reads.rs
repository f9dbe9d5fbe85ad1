//! Reading the tree, with and without watches.

use bytes::Bytes;
use paddock_proto::reply::{Found, MultiReadReply, NodeKind};
use paddock_proto::request::{AddWatch, Lookup, MultiRead, Read, WatchMode, WatchType};
use paddock_proto::{Acl, Decode, ErrorCode, Identity, Malformed, Stat};
use tokio::sync::oneshot;

use crate::error::unless;
use crate::session::{Answer, Effect, Request, Sink};
use crate::watch::Registration;
use crate::{Client, Error, PersistentWatch, Watch};

/// Reads are linearizable: each sees every write that finished before it began, on any client. See
/// [`Client::local_reads`] for the quicker kind. Dropping a read's future has no effect.
impl Client {
    /// Reads a node's data.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`] if there is no such node, or any other [`Error`].
    pub async fn get(&self, path: &str) -> Result<(Vec<u8>, Stat), Error> {
        data(&self.read(path, |path| Read::GetData(Lookup { path, watch: false })).await?)
    }

    /// Reads a node's stat, or `None` if there is no such node.
    ///
    /// # Errors
    /// Any [`Error`].
    pub async fn exists(&self, path: &str) -> Result<Option<Stat>, Error> {
        stat(self.read(path, |path| Read::Exists(Lookup { path, watch: false })).await)
    }

    /// Reads a node's kind and its stat.
    ///
    /// # Errors
    /// [`Error::NeedsPaddock`] if the server is ZooKeeper or Paddock 0.1.0, [`ErrorCode::NoNode`] if
    /// there is no such node, or any other [`Error`].
    pub async fn kind(&self, path: &str) -> Result<(NodeKind, Stat), Error> {
        Ok(Decode::from_bytes(&self.read(path, Read::GetKind).await?)?)
    }

    /// Lists the names of a node's children, sorted.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`] if there is no such node, or any other [`Error`].
    pub async fn children(&self, path: &str) -> Result<Vec<String>, Error> {
        names(&self.read(path, |path| Read::GetChildren(Lookup { path, watch: false })).await?)
    }

    /// Reads a node's ACL.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`] if there is no such node, or any other [`Error`].
    pub async fn acl(&self, path: &str) -> Result<(Vec<Acl>, Stat), Error> {
        Ok(Decode::from_bytes(&self.read(path, Read::GetAcl).await?)?)
    }

    /// Reads several nodes as they were at one moment. Each result is as from [`Client::get`].
    ///
    /// # Errors
    /// [`ErrorCode::BadArguments`] if they hold more than 64 MiB together, or any other [`Error`].
    pub async fn get_many(
        &self,
        paths: &[impl AsRef<str>],
    ) -> Result<Vec<Result<(Vec<u8>, Stat), Error>>, Error> {
        let step =
            |path| self.server_path(path).map(|path| Read::GetData(Lookup { path, watch: false }));
        let steps = paths.iter().map(AsRef::as_ref).map(step).collect::<Result<_, _>>()?;
        let body = self.read("/", |_| Read::MultiRead(MultiRead(steps))).await?;
        let results =
            MultiReadReply::from_bytes(&body)?.0.into_iter().zip(paths).map(|(found, path)| {
                match found {
                    Found::Data(data, stat) => Ok((data.unwrap_or_default().to_vec(), stat)),
                    Found::Nothing(code) => Err(Error::refused(path.as_ref())(code)),
                    Found::Children(_) => Err(Malformed.into()),
                }
            });
        Ok(results.collect())
    }

    /// Counts the nodes below a node, at any depth. It takes the same time however many there are.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`] if there is no such node, or any other [`Error`].
    pub async fn descendant_count(&self, path: &str) -> Result<u32, Error> {
        Ok(u32::from_bytes(&self.read(path, Read::GetAllChildrenNumber).await?)?)
    }

    /// Lists the paths of this session's ephemeral nodes at or below a path, sorted.
    ///
    /// # Errors
    /// [`ErrorCode::BadArguments`] if they take more than 64 MiB together, or any other [`Error`].
    pub async fn ephemerals(&self, path: &str) -> Result<Vec<String>, Error> {
        let (paths, root) =
            (names(&self.read(path, Read::GetEphemerals).await?)?, self.server_path(path)?);
        // The server matches text, so for `/a` it gives `/ab` too.
        let below = paths
            .iter()
            .filter(|found| paddock_proto::path::ancestors(found).any(|above| above == root));
        Ok(below.map(|found| self.user_path(found)).collect())
    }

    /// The identities that the server knows this client by, without password hashes.
    ///
    /// # Errors
    /// Any [`Error`].
    pub async fn identities(&self) -> Result<Vec<Identity>, Error> {
        Ok(Decode::from_bytes(&self.read("/", |_| Read::WhoAmI(())).await?)?)
    }

    /// Waits until the connected member has every write that finished before this call. Only
    /// [`Client::local_reads`] need it.
    ///
    /// # Errors
    /// [`Error::Deadline`] or [`Error::SessionEnded`].
    pub async fn sync(&self) -> Result<(), Error> {
        let answer = self.call(Request::sync())?.await?;
        answer.map(drop).map_err(Error::refused("/"))
    }

    /// Reads a node's data, and watches for its next change or its deletion.
    ///
    /// ```
    /// # use paddock_client::{Change, Client, CreateMode};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = paddock_server::LocalCluster::start(1).await?;
    /// # let client = Client::connect(&cluster.connect_string()).await?;
    /// client.create("/mode", "day", CreateMode::Persistent).await?;
    /// let (mode, _, watch) = client.watch_data("/mode").await?;
    /// assert_eq!(mode, b"day");
    ///
    /// client.set("/mode", "night").await?;
    /// assert_eq!(watch.await?.change, Change::DataChanged);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// As for [`Client::get`].
    pub async fn watch_data(&self, path: &str) -> Result<(Vec<u8>, Stat, Watch), Error> {
        let (answer, watch) = self.read_and_watch(path, Read::GetData, WatchType::Data).await?;
        data(&answer.map_err(Error::refused(path))?).map(|(data, stat)| (data, stat, watch))
    }

    /// Reads a node's stat, and watches for its creation, its next change or its deletion.
    ///
    /// # Errors
    /// Any [`Error`].
    pub async fn watch_exists(&self, path: &str) -> Result<(Option<Stat>, Watch), Error> {
        let (answer, watch) = self.read_and_watch(path, Read::Exists, WatchType::Data).await?;
        Ok((stat(answer.map_err(Error::refused(path)))?, watch))
    }

    /// Lists a node's children, and watches for the next change to the list or the node's deletion.
    ///
    /// # Errors
    /// As for [`Client::children`].
    pub async fn watch_children(&self, path: &str) -> Result<(Vec<String>, Watch), Error> {
        let (answer, watch) =
            self.read_and_watch(path, Read::GetChildren, WatchType::Children).await?;
        Ok((names(&answer.map_err(Error::refused(path))?)?, watch))
    }

    /// Watches a node and its list of children until the watch is dropped. There need be no node.
    ///
    /// # Errors
    /// Any [`Error`].
    pub async fn watch_node(&self, path: &str) -> Result<PersistentWatch, Error> {
        self.add_watch(path, WatchMode::Persistent, WatchType::Persistent).await
    }

    /// Watches every node at or below a path until the watch is dropped. There need be no node.
    ///
    /// # Errors
    /// Any [`Error`].
    pub async fn watch_subtree(&self, path: &str) -> Result<PersistentWatch, Error> {
        self.add_watch(path, WatchMode::Recursive, WatchType::Recursive).await
    }

    pub(crate) async fn read<'a>(
        &self,
        path: &'a str,
        read: impl FnOnce(std::borrow::Cow<'a, str>) -> Read<'a>,
    ) -> Result<Bytes, Error> {
        let request = Request::read(&read(self.server_path(path)?), self.reads_locally);
        self.call(request)?.await?.map_err(Error::refused(path))
    }

    async fn read_and_watch<'a>(
        &self,
        path: &'a str,
        read: fn(Lookup<'a>) -> Read<'a>,
        watch_type: WatchType,
    ) -> Result<(Answer, Watch), Error> {
        let path = self.server_path(path)?;
        let read = read(Lookup { path: path.clone(), watch: true });
        let (fire, fired) = oneshot::channel();
        let (answer, registration) =
            self.register(&read, &path, watch_type, Sink::Once(fire)).await?;
        Ok((answer, Watch::new(fired, registration)))
    }

    async fn add_watch(
        &self,
        path: &str,
        mode: WatchMode,
        watch_type: WatchType,
    ) -> Result<PersistentWatch, Error> {
        let watched = self.server_path(path)?;
        let read = Read::AddWatch(AddWatch { path: watched.clone(), mode });
        let (sink, updates) = Sink::persistent();
        let (answer, registration) = self.register(&read, &watched, watch_type, sink).await?;
        answer.map(|_| PersistentWatch::new(updates, registration)).map_err(Error::refused(path))
    }

    async fn register(
        &self,
        read: &Read<'_>,
        path: &str,
        watch_type: WatchType,
        sink: Sink,
    ) -> Result<(Answer, Registration), Error> {
        let request = Request::read(read, self.reads_locally);
        let watches_absence = matches!(read, Read::Exists(_));
        self.call_with(request, |core| {
            let key = core.watches.add(path, watch_type, sink);
            let effect = Effect::ArmWatch { key: key.clone(), watches_absence };
            (effect, Registration::new(self.clone(), key))
        })
        .await
    }
}

fn data(body: &[u8]) -> Result<(Vec<u8>, Stat), Error> {
    let (data, stat): (Option<&[u8]>, Stat) = Decode::from_bytes(body)?;
    Ok((data.unwrap_or_default().to_vec(), stat))
}

fn stat(body: Result<Bytes, Error>) -> Result<Option<Stat>, Error> {
    Ok(unless(ErrorCode::NoNode, body)?.map(|body| Stat::from_bytes(&body)).transpose()?)
}

fn names(body: &[u8]) -> Result<Vec<String>, Error> {
    let mut names = Vec::<String>::from_bytes(body)?;
    names.sort_unstable();
    Ok(names)
}
