//! etcd's puts and its own lock service, over its gRPC interface.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use h2::client::SendRequest;
use prost::Message;
use tokio::net::TcpStream;

use crate::measure::{Exclusion, Measurement, Meter, together};
use crate::work::Job;

/// What comes before each message: whether it is compressed, and its length.
const PREFIX_BYTES: usize = 5;

#[derive(Message)]
struct Put {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(bytes, tag = 2)]
    value: Vec<u8>,
}

#[derive(Message)]
struct WantLease {
    #[prost(int64, tag = 1)]
    seconds: i64,
}

#[derive(Message)]
struct Lease {
    #[prost(int64, tag = 2)]
    id: i64,
}

/// With no lease, and the key that was granted as the name, this is the request to unlock too.
#[derive(Message)]
struct WantLock {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(int64, tag = 2)]
    lease: i64,
}

#[derive(Message)]
struct Locked {
    #[prost(string, tag = 2)]
    key: String,
}

pub struct Etcd(SendRequest<Bytes>);

impl Etcd {
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let (requests, connection) = h2::client::handshake(socket).await?;
        tokio::spawn(connection);
        Ok(Self(requests))
    }

    pub async fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.call("etcdserverpb.KV/Put", Put { key: key.into(), value: value.into() }).await
    }

    async fn call<T: Message + Default>(&self, method: &str, message: impl Message) -> Result<T> {
        let head = http::Request::post(format!("http://etcd/{method}"))
            .header("content-type", "application/grpc");
        let (response, mut body) =
            self.0.clone().ready().await?.send_request(head.body(())?, false)?;
        let length = (message.encoded_len() as u32).to_be_bytes();
        body.send_data([&[0][..], &length, &message.encode_to_vec()].concat().into(), true)?;
        let (mut body, mut bytes) = (response.await?.into_body(), Vec::new());
        while let Some(data) = body.data().await.transpose()? {
            body.flow_control().release_capacity(data.len())?;
            bytes.extend(data);
        }
        let status = body.trailers().await?.unwrap_or_default();
        ensure!(
            status.get("grpc-status").is_some_and(|code| code == "0"),
            "etcd refused {method}: {status:?}"
        );
        Ok(T::decode(bytes.get(PREFIX_BYTES..).unwrap_or_default())?)
    }
}

async fn connect_all(job: &Job<'_>) -> Result<Vec<Etcd>> {
    try_join_all(
        job.addresses.iter().cycle().take(job.shape.connections).map(|at| Etcd::connect(*at)),
    )
    .await
}

pub async fn put(job: &Job<'_>, time: Duration) -> Result<Measurement> {
    let (clients, value) = (connect_all(job).await?, vec![b'x'; job.shape.value_bytes]);
    let (meter, callers) = (
        Meter::start(time)?,
        clients.iter().enumerate().flat_map(|one| std::iter::repeat_n(one, job.shape.depth)),
    );
    together(callers.map(async |(index, client)| {
        meter.repeat(async || client.put(&format!("{}-{index}", job.root), &value).await).await
    }))
    .await?;
    meter.finish()
}

pub async fn lock(job: &Job<'_>, time: Duration) -> Result<Measurement> {
    let (clients, exclusion) = (connect_all(job).await?, Exclusion::default());
    let seconds = time.as_secs() as i64 + 60;
    let leases = clients
        .iter()
        .map(|client| client.call::<Lease>("etcdserverpb.Lease/LeaseGrant", WantLease { seconds }));
    let (leases, meter) = (try_join_all(leases).await?, Meter::start(time)?);
    together(clients.iter().zip(leases).map(async |(client, Lease { id })| {
        let once = async || {
            let Locked { key } = client
                .call("v3lockpb.Lock/Lock", WantLock { name: job.root.clone(), lease: id })
                .await?;
            exclusion.hold().await?;
            client.call("v3lockpb.Lock/Unlock", WantLock { name: key, lease: 0 }).await
        };
        meter.repeat(once).await
    }))
    .await?;
    meter.finish()
}
