//! A whole tree, as a server shows it to its super user.

use std::collections::BTreeMap;
use std::fmt::Debug;

use futures_util::future::try_join_all;
use paddock_client::{Acl, Client, Stat};
use paddock_proto::request::Read;
use paddock_proto::{Decode, path};
use paddock_testkit::RawClient;
use paddock_testkit::requests::lookup;

use crate::support::Result;

#[derive(Clone, Debug, PartialEq)]
pub struct Znode {
    pub data: Vec<u8>,
    pub acl: Vec<Acl>,
    pub stat: Stat,
}

/// Connects as the super user of a server whose `superDigest` is `DIGEST_OF_U_P`.
pub async fn connect_as_super(hosts: &str) -> Result<Client> {
    Ok(Client::builder().digest("u", "p").connect(hosts).await?)
}

/// Every znode by its path, except `/zookeeper/config`, which differs between servers.
pub async fn dump(hosts: &str) -> Result<BTreeMap<String, Znode>> {
    let client = connect_as_super(hosts).await?;
    let read = async |path: String| {
        let ((data, stat), (acl, _), children) =
            tokio::try_join!(client.get(&path), client.acl(&path), client.children(&path))?;
        anyhow::Ok((path, Znode { data, acl, stat }, children))
    };

    // All the znodes at one depth are read together.
    let mut znodes = BTreeMap::new();
    let mut unread = vec!["/".to_owned()];
    while !unread.is_empty() {
        for (path, znode, children) in try_join_all(unread.drain(..).map(read)).await? {
            let children = children.iter().map(|name| path::join(&path, name));
            unread.extend(children.filter(|child| child != "/zookeeper/config"));
            znodes.insert(path, znode);
        }
    }
    Ok(znodes)
}

/// Whether a znode's data is null. The Rust client cannot tell, because it shows null as empty.
pub async fn has_null_data(address: &str, path: &str) -> Result<bool> {
    let reply = RawClient::open(address).await?.call(Read::GetData(lookup(path))).await?;
    assert_eq!(reply.header.code, 0);
    Ok(Option::<&[u8]>::from_bytes(&reply.body)?.is_none())
}

/// Like `assert_eq!`, but shows only the first path at which the trees differ.
#[track_caller]
pub fn assert_same<T: PartialEq + Debug>(
    actual: &BTreeMap<String, T>,
    expected: &BTreeMap<String, T>,
) {
    for path in actual.keys().chain(expected.keys()) {
        assert_eq!(actual.get(path), expected.get(path), "at {path}");
    }
}
