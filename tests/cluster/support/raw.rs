//! A client that sends exactly the frames that a test gives it, as a stock client might.

use paddock_proto::reply::ReplyHeader;
use paddock_proto::request::{Create, CreateFlags, Lookup, SetData, Write};
use paddock_proto::{
    Acl, ConnectRequest, ConnectResponse, Decode, Encode, EventKind, Notification, Xid, wire,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Result, soon};

pub struct Raw {
    pub socket: TcpStream,
    pub session: ConnectResponse,
}

#[derive(Debug)]
pub struct Frame {
    pub header: ReplyHeader,
    pub body: Vec<u8>,
}

impl Raw {
    pub async fn open(address: &str) -> Result<Self> {
        Self::handshake(
            address,
            &ConnectRequest { timeout_ms: 30_000, ..ConnectRequest::default() },
        )
        .await
    }

    pub async fn resume(address: &str, old: &ConnectResponse) -> Result<Self> {
        let ConnectResponse { timeout_ms, session, password, .. } = *old;
        Self::handshake(
            address,
            &ConnectRequest { timeout_ms, session, password, ..Default::default() },
        )
        .await
    }

    pub async fn handshake(address: &str, request: &ConnectRequest) -> Result<Self> {
        let mut raw = Self {
            socket: TcpStream::connect(address).await?,
            session: ConnectResponse::default(),
        };
        raw.send_frames(&[request.to_bytes()]).await?;
        raw.session = ConnectResponse::from_bytes(&raw.next_frame().await?)?;
        Ok(raw)
    }

    /// Sends the frames in one write.
    pub async fn send_frames(&mut self, frames: &[Vec<u8>]) -> Result<()> {
        let mut bytes = Vec::new();
        frames.iter().for_each(|frame| wire::put_frame(&mut bytes, |out| out.extend(frame)));
        Ok(self.socket.write_all(&bytes).await?)
    }

    pub async fn send(&mut self, xid: i32, request: impl Encode) -> Result<()> {
        self.send_frames(&[(xid, request).to_bytes()]).await
    }

    pub async fn receive(&mut self) -> Result<Frame> {
        let frame = self.next_frame().await?;
        let mut body = &frame[..];
        Ok(Frame { header: ReplyHeader::decode(&mut body)?, body: body.to_vec() })
    }

    /// Sends a request, and returns the events that came before its reply, and the reply.
    pub async fn call(
        &mut self,
        request: impl Encode,
    ) -> Result<(Vec<(EventKind, String)>, Frame)> {
        self.send(1, request).await?;
        let mut events = Vec::new();
        loop {
            let frame = self.receive().await?;
            if frame.header.xid != Xid::NOTIFICATION {
                return Ok((events, frame));
            }
            let event = Notification::from_bytes(&frame.body)?;
            events.push((event.kind, event.path.into()));
        }
    }

    pub async fn code(&mut self, request: impl Encode) -> Result<i32> {
        Ok(self.call(request).await?.1.header.code)
    }

    /// Whether the server closes the connection without another byte.
    pub async fn is_closed_next(&mut self) -> bool {
        soon(self.socket.read_u8()).await.is_err()
    }

    async fn next_frame(&mut self) -> Result<Vec<u8>> {
        let mut frame = vec![0; soon(self.socket.read_u32()).await? as usize];
        self.socket.read_exact(&mut frame).await?;
        Ok(frame)
    }
}

pub fn create(path: &str, flags: CreateFlags) -> Write<'_> {
    Write::Create(Create { path: path.into(), data: None, acl: Acl::open(), flags })
}

pub fn set<'a>(path: &'a str, data: &'a [u8]) -> Write<'a> {
    Write::SetData(SetData { path: path.into(), data: Some(data), version: -1 })
}

pub fn lookup(path: &str, watch: bool) -> Lookup<'_> {
    Lookup { path: path.into(), watch }
}

pub async fn word(address: &str, word: &str) -> Result<String> {
    let (mut socket, mut answer) = (TcpStream::connect(address).await?, String::new());
    socket.write_all(word.as_bytes()).await?;
    soon(socket.read_to_string(&mut answer)).await?;
    Ok(answer)
}
