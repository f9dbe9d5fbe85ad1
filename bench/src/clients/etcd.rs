//! etcd's puts, leases and lock service, as unary gRPC calls over plain HTTP/2.
//!
//! The messages have the names and tags of etcd's `rpc.proto` and `v3lock.proto`, and only the
//! fields that are used here.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use bytes::Bytes;
use h2::client::SendRequest;
use prost::Message;
use tokio::net::TcpStream;

/// gRPC puts a flag for compression and a four-byte length before each message.
const PREFIX_BYTES: usize = 5;
const UNCOMPRESSED: u8 = 0;

const STATUS_OK: &str = "0";

#[derive(Message)]
struct PutRequest {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(bytes, tag = 2)]
    value: Vec<u8>,
}

#[derive(Message)]
struct LeaseGrantRequest {
    #[prost(int64, tag = 1)]
    ttl_seconds: i64,
}

#[derive(Message)]
struct LeaseGrantResponse {
    #[prost(int64, tag = 2)]
    id: i64,
}

#[derive(Message)]
struct LockRequest {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(int64, tag = 2)]
    lease: i64,
}

#[derive(Message)]
struct LockResponse {
    #[prost(string, tag = 2)]
    key: String,
}

#[derive(Message)]
struct UnlockRequest {
    #[prost(string, tag = 1)]
    key: String,
}

/// One connection, on which any number of calls can be in flight.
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
        self.call("etcdserverpb.KV/Put", PutRequest { key: key.into(), value: value.into() }).await
    }

    /// Returns the lease's id.
    pub async fn grant_lease(&self, ttl_seconds: i64) -> Result<i64> {
        let request = LeaseGrantRequest { ttl_seconds };
        let LeaseGrantResponse { id } = self.call("etcdserverpb.Lease/LeaseGrant", request).await?;
        Ok(id)
    }

    /// Waits for the lock, and returns the key with which to unlock it.
    pub async fn lock(&self, name: &str, lease: i64) -> Result<String> {
        let request = LockRequest { name: name.into(), lease };
        let LockResponse { key } = self.call("v3lockpb.Lock/Lock", request).await?;
        Ok(key)
    }

    pub async fn unlock(&self, key: String) -> Result<()> {
        self.call("v3lockpb.Lock/Unlock", UnlockRequest { key }).await
    }

    async fn call<T: Message + Default>(&self, method: &str, request: impl Message) -> Result<T> {
        let head = http::Request::post(format!("http://etcd/{method}"))
            .header("content-type", "application/grpc")
            .body(())?;
        let (response, mut request_body) =
            self.0.clone().ready().await?.send_request(head, false)?;
        let length = (request.encoded_len() as u32).to_be_bytes();
        let framed = [&[UNCOMPRESSED][..], &length, &request.encode_to_vec()].concat();
        request_body.send_data(framed.into(), true)?;

        let mut response_body = response.await?.into_body();
        let mut bytes = Vec::new();
        while let Some(data) = response_body.data().await.transpose()? {
            response_body.flow_control().release_capacity(data.len())?;
            bytes.extend(data);
        }
        let trailers = response_body.trailers().await?.unwrap_or_default();
        ensure!(
            trailers.get("grpc-status").is_some_and(|status| status == STATUS_OK),
            "etcd refused {method}: {trailers:?}"
        );
        Ok(T::decode(bytes.get(PREFIX_BYTES..).unwrap_or_default())?)
    }
}
