//! A whole tree as a server shows it to its super user.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use paddock_client::{Acl, Client, Stat};
use paddock_proto::request::Read;
use paddock_proto::{Decode, path};

use crate::support::Result;
use crate::support::raw::{Raw, lookup};

/// The hash of `u:p`.
pub const SUPER_DIGEST: &str = "u:Jq7wMyA/w2Vd5WIDAKdu4OIIFEQ=";

#[derive(Debug, PartialEq)]
pub struct Node {
    pub data: Vec<u8>,
    pub acl: Vec<Acl>,
    pub stat: Stat,
}

pub async fn connect_as_super(hosts: &str) -> Result<Client> {
    Ok(Client::builder().digest("u", "p").connect(hosts).await?)
}

/// Every node but `/zookeeper/config`.
pub async fn dump(hosts: &str) -> Result<BTreeMap<String, Node>> {
    let client = connect_as_super(hosts).await?;
    let (mut nodes, mut level) = (BTreeMap::new(), vec!["/".to_owned()]);
    while !level.is_empty() {
        let read = async |path: String| {
            let ((data, stat), (acl, _), names) =
                tokio::try_join!(client.get(&path), client.acl(&path), client.children(&path))?;
            anyhow::Ok((path, Node { data, acl, stat }, names))
        };
        for (path, node, names) in try_join_all(level.split_off(0).into_iter().map(read)).await? {
            let children = names.iter().map(|name| path::join(&path, name));
            level.extend(children.filter(|child| child != "/zookeeper/config"));
            nodes.insert(path, node);
        }
    }
    Ok(nodes)
}

/// The Rust client shows null data as empty.
pub async fn has_null_data(address: &str, path: &str) -> Result<bool> {
    let (_, reply) = Raw::open(address).await?.call(Read::GetData(lookup(path, false))).await?;
    assert_eq!(reply.header.code, 0);
    Ok(Option::<&[u8]>::from_bytes(&reply.body)?.is_none())
}

#[track_caller]
pub fn assert_same<T: PartialEq + std::fmt::Debug>(
    actual: &BTreeMap<String, T>,
    expected: &BTreeMap<String, T>,
) {
    for path in actual.keys().chain(expected.keys()) {
        assert_eq!(actual.get(path), expected.get(path), "at {path}");
    }
}
