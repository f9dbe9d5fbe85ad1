//! Reading the tree. The reads that also set a watch are in `watch`.

use std::borrow::Cow;

use bytes::Bytes;
use paddock_proto::reply::{Found, MultiReadReply, NodeKind};
use paddock_proto::request::{Lookup, MultiRead, Read};
use paddock_proto::{Acl, Decode, ErrorCode, Identity, Malformed, Stat, path};

use crate::client::Client;
use crate::error::{Error, unless};
use crate::session::Request;

/// Reads.
///
/// Reads are linearizable: each sees every write that finished before it began, on any client. See
/// [`Client::local_reads`] for the quicker kind. Dropping a read's future has no effect.
impl Client {
    /// Reads a znode's data and its stat.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`] if there is no such znode, or any other [`Error`].
    pub async fn get(&self, path: &str) -> Result<(Vec<u8>, Stat), Error> {
        let body = self.read(path, |path| Read::GetData(Lookup { path, watch: false })).await?;
        decode_data(&body)
    }

    /// Reads a znode's stat, or returns `None` if there is no such znode.
    ///
    /// # Errors
    /// Any [`Error`], except that a missing znode is not one.
    pub async fn exists(&self, path: &str) -> Result<Option<Stat>, Error> {
        let result = self.read(path, |path| Read::Exists(Lookup { path, watch: false })).await;
        decode_stat_if_found(result)
    }

    /// Reads a znode's kind, such as ephemeral or container, and its stat.
    ///
    /// # Errors
    /// [`Error::NeedsPaddock`] if the server is ZooKeeper or Paddock 0.1.0, [`ErrorCode::NoNode`]
    /// if there is no such znode, or any other [`Error`].
    pub async fn kind(&self, path: &str) -> Result<(NodeKind, Stat), Error> {
        let body = self.read(path, Read::GetKind).await?;
        Ok(Decode::from_bytes(&body)?)
    }

    /// Lists the names of a znode's children, sorted.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`] if there is no such znode, or any other [`Error`].
    pub async fn children(&self, path: &str) -> Result<Vec<String>, Error> {
        let body = self.read(path, |path| Read::GetChildren(Lookup { path, watch: false })).await?;
        decode_sorted_names(&body)
    }

    /// Reads a znode's ACL and its stat.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`] if there is no such znode, or any other [`Error`].
    pub async fn acl(&self, path: &str) -> Result<(Vec<Acl>, Stat), Error> {
        let body = self.read(path, Read::GetAcl).await?;
        Ok(Decode::from_bytes(&body)?)
    }

    /// Reads several znodes as they all were at one moment. Each result is what [`Client::get`]
    /// would return for that path.
    ///
    /// # Errors
    /// [`ErrorCode::BadArguments`] if the znodes hold more than 64 MiB together, or any other
    /// [`Error`].
    pub async fn get_many(
        &self,
        paths: &[impl AsRef<str>],
    ) -> Result<Vec<Result<(Vec<u8>, Stat), Error>>, Error> {
        let mut steps = Vec::with_capacity(paths.len());
        for path in paths {
            let path = self.server_path(path.as_ref())?;
            steps.push(Read::GetData(Lookup { path, watch: false }));
        }
        let body = self.read("/", |_| Read::MultiRead(MultiRead(steps))).await?;

        let MultiReadReply(replies) = MultiReadReply::from_bytes(&body)?;
        let results = replies.into_iter().zip(paths).map(|(found, path)| match found {
            Found::Data(data, stat) => Ok((data.unwrap_or_default().to_vec(), stat)),
            Found::Nothing(code) => Err(Error::refused(path.as_ref())(code)),
            Found::Children(_) => Err(Malformed.into()),
        });
        Ok(results.collect())
    }

    /// Counts the znodes below a znode, at any depth. The call takes the same time however many
    /// there are.
    ///
    /// # Errors
    /// [`ErrorCode::NoNode`] if there is no such znode, or any other [`Error`].
    pub async fn descendant_count(&self, path: &str) -> Result<u32, Error> {
        let body = self.read(path, Read::GetAllChildrenNumber).await?;
        Ok(u32::from_bytes(&body)?)
    }

    /// Lists the paths of this session's ephemeral znodes at or below `path`, sorted.
    ///
    /// # Errors
    /// [`ErrorCode::BadArguments`] if the paths take more than 64 MiB together, or any other
    /// [`Error`].
    pub async fn ephemerals(&self, path: &str) -> Result<Vec<String>, Error> {
        let body = self.read(path, Read::GetEphemerals).await?;
        let matches = decode_sorted_names(&body)?;
        // The server matches the start of the text, so for `/a` it returns `/ab` too.
        let root = self.server_path(path)?;
        let below =
            matches.iter().filter(|found| path::ancestors(found).any(|above| above == root));
        Ok(below.map(|found| self.user_path(found)).collect())
    }

    /// Lists the identities that the server knows this client by, without their password hashes.
    ///
    /// # Errors
    /// Any [`Error`].
    pub async fn identities(&self) -> Result<Vec<Identity>, Error> {
        let body = self.read("/", |_| Read::WhoAmI(())).await?;
        Ok(Decode::from_bytes(&body)?)
    }

    /// Waits until the connected member has every write that finished before this call. Only
    /// [`Client::local_reads`] need this, because other reads do it for themselves.
    ///
    /// # Errors
    /// [`Error::Deadline`] if the cluster does not answer in time, or [`Error::SessionEnded`].
    pub async fn sync(&self) -> Result<(), Error> {
        let answer = self.call(Request::sync())?.await?;
        answer.map_err(Error::refused("/"))?;
        Ok(())
    }

    /// Makes one read, and returns its reply's body. `make_read` is given the path on the server.
    pub(crate) async fn read<'a>(
        &self,
        path: &'a str,
        make_read: impl FnOnce(Cow<'a, str>) -> Read<'a>,
    ) -> Result<Bytes, Error> {
        let request = Request::read(&make_read(self.server_path(path)?), self.consistency);
        self.call(request)?.await?.map_err(Error::refused(path))
    }
}

/// Decodes the reply to a `getData`. Null data reads as empty.
pub(crate) fn decode_data(body: &[u8]) -> Result<(Vec<u8>, Stat), Error> {
    let (data, stat) = <(Option<&[u8]>, Stat)>::from_bytes(body)?;
    Ok((data.unwrap_or_default().to_vec(), stat))
}

/// Decodes the result of an `exists`.
pub(crate) fn decode_stat_if_found(result: Result<Bytes, Error>) -> Result<Option<Stat>, Error> {
    match unless(ErrorCode::NoNode, result)? {
        Some(body) => Ok(Some(Stat::from_bytes(&body)?)),
        None => Ok(None),
    }
}

pub(crate) fn decode_sorted_names(body: &[u8]) -> Result<Vec<String>, Error> {
    let mut names = Vec::<String>::from_bytes(body)?;
    names.sort_unstable();
    Ok(names)
}
