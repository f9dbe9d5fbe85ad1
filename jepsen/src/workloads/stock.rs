//! Stock clients pipeline requests on a node of their own, and read each other's from local state.

use paddock_proto::request::{ANY_VERSION, Lookup, Read, SetData, Write};
use paddock_proto::{Decode, Encode, Stat, Xid};

use super::ensure_nodes;
use crate::checkers::stock::Seen;
use crate::process::Process;
use crate::stock_client::{Frame, StockClient};

const NODES: u64 = 3;

pub async fn work(process: &Process) {
    let names = Vec::from_iter((0..NODES).map(|key| key.to_string()));
    ensure_nodes(process, &process.connect().await, &names, "").await;
    let mut client = StockClient::default();
    while process.think().await {
        if client.connect(process).await.is_err() {
            continue;
        }
        let is_burst = process.below(3) == 0;
        let key = if is_burst { process.index } else { process.below(NODES) };
        let path = process.path(key);
        let read = |watch| Read::Exists(Lookup { path: path.as_str().into(), watch }).to_bytes();
        let write = Write::SetData(SetData {
            path: path.as_str().into(),
            data: None,
            version: ANY_VERSION,
        })
        .to_bytes();
        let (f, requests) = if is_burst {
            ("burst", vec![read(true), write.clone(), read(false), write, read(false)])
        } else {
            ("read", vec![read(false)])
        };
        let call = process.invoke(f, key, ());
        match client
            .call(&requests)
            .await
            .map(|frames| frames.iter().map(seen).collect::<Option<Vec<_>>>())
        {
            Ok(Some(seen)) => call.ok(seen),
            Ok(None) => call.info("refused"),
            Err(failure) => call.info(failure),
        }
    }
}

fn seen(Frame { header, body }: &Frame) -> Option<Seen> {
    if header.xid == Xid::NOTIFICATION {
        return Some(Seen::Event);
    }
    Some(Seen::Reply {
        xid: header.xid.0,
        zxid: header.zxid.0,
        version: Stat::from_bytes(body).ok()?.version,
    })
}
