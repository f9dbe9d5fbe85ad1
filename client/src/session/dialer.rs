//! Finding a server, and the handshake with it.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::BytesMut;
use paddock_platform::{Moment, Stream};
use paddock_proto::{
    ClusterId, ConnectRequest, ConnectResponse, Decode, Encode, ErrorCode, Extensions, Password,
    SessionId, Zxid, wire,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tokio_util::codec::Decoder;

use super::Settings;

/// The pause after every server has failed. It doubles with each such pass.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// An attempt gets a quarter of the session timeout, within these bounds. That doubles too, so a
/// slow cluster is reached in the end.
const SHORTEST_ATTEMPT: Duration = Duration::from_millis(250);
const LONGEST_ATTEMPT: Duration = Duration::from_secs(10);

const MAX_RESPONSE_BYTES: usize = 1024;

/// A session, as the server granted it.
#[derive(Clone, Copy, Default)]
pub struct Grant {
    /// Zero if the session that was asked for has expired.
    pub session: SessionId,
    pub password: Password,
    pub timeout: Duration,
    pub cluster: Option<ClusterId>,
    /// The version that the server of the latest connection shares with this client.
    pub extensions: Extensions,
}

/// A connection whose handshake has been answered.
pub struct Link {
    pub stream: Stream,
    pub input: BytesMut,
    pub grant: Grant,
    pub asked_at: Moment,
    /// The clusters that the server's was restored or imported from.
    pub predecessors: Vec<ClusterId>,
}

pub struct Dialer {
    settings: Settings,
    /// The next one to try is first.
    hosts: VecDeque<String>,
    /// The last host's addresses that have not been tried.
    addresses: Vec<SocketAddr>,
    /// How many hosts have been tried since a connection last worked.
    tried: usize,
    /// Why each host's last finished attempt failed.
    failures: BTreeMap<String, String>,
    /// Why the present attempt would have failed if its time ran out now.
    lateness: &'static str,
}

impl Dialer {
    pub fn new(settings: Settings) -> Self {
        let mut hosts = VecDeque::from(settings.hosts.clone());
        // Clients spread over the members.
        hosts.rotate_left(settings.platform.random.u64() as usize % hosts.len());
        Self {
            settings,
            hosts,
            addresses: Vec::new(),
            tried: 0,
            failures: BTreeMap::new(),
            lateness: "",
        }
    }

    pub async fn first_session(&mut self) -> Link {
        let wanted = Grant { timeout: self.settings.session_timeout, ..Grant::default() };
        loop {
            let link = self.handshake(wanted, Zxid(0)).await;
            if link.grant.session != SessionId(0) {
                return link;
            }
        }
    }

    /// Tries one server after another until one answers. It resumes `wanted`, unless its id is zero.
    pub async fn handshake(&mut self, wanted: Grant, last_zxid_seen: Zxid) -> Link {
        let request = ConnectRequest {
            last_zxid_seen,
            timeout_ms: self.settings.session_timeout.as_millis().try_into().unwrap_or(i32::MAX),
            session: wanted.session,
            password: wanted.password,
            read_only: Some(false),
            extensions: Extensions::LATEST,
        };
        loop {
            let passes = self.next_address(wanted.timeout).await;
            let limit =
                doubled((wanted.timeout / 4).max(SHORTEST_ATTEMPT), passes).min(LONGEST_ATTEMPT);
            let failure = match timeout(limit, self.attempt(&request)).await {
                Ok(Ok(link)) => return link,
                Ok(Err(error)) => error.to_string(),
                Err(_) => self.lateness.into(),
            };
            self.failures.insert(self.host().into(), failure);
        }
    }

    /// A connection has proved good, so the next search starts without a pause.
    pub fn reset_backoff(&mut self) {
        self.tried = 0;
    }

    /// How many times every host has been tried since a connection last worked.
    pub fn passes(&self) -> usize {
        self.tried / self.hosts.len()
    }

    /// An attempt that was cut short may have only just begun, so it hides no known cause.
    pub fn failures(mut self) -> String {
        self.failures.entry(self.host().into()).or_insert_with(|| self.lateness.into());
        let failures = self.failures.iter().map(|(host, failure)| format!("{host}: {failure}"));
        failures.collect::<Vec<_>>().join("; ")
    }

    /// Moves on to the next host once the last one's addresses are used up.
    async fn next_address(&mut self, session_timeout: Duration) -> usize {
        let passes = self.passes();
        if self.addresses.is_empty() {
            if passes > 0 && self.tried.is_multiple_of(self.hosts.len()) {
                // Short enough to find a cluster that has come back before it expires the session.
                let pause =
                    doubled(FIRST_PAUSE, passes - 1).min(LONGEST_PAUSE).min(session_timeout / 4);
                let jitter = self.settings.platform.random.u64() % 512;
                sleep(pause.mul_f64((512 + jitter) as f64 / 1024.0)).await;
            }
            self.tried += 1;
            self.hosts.rotate_left(1);
        }
        passes
    }

    async fn attempt(&mut self, request: &ConnectRequest) -> io::Result<Link> {
        let platform = self.settings.platform.clone();
        if self.addresses.is_empty() {
            self.lateness = "its name was not resolved in time";
            self.addresses = platform.network.resolve(self.host()).await?;
            let start = platform.random.u64() as usize % self.addresses.len().max(1);
            self.addresses.rotate_left(start);
        }
        let address =
            self.addresses.pop().ok_or_else(|| io::Error::other("its name has no address"))?;
        self.lateness = "it did not accept the connection in time";
        let stream = platform.network.connect(address).await?;
        let mut stream = self.settings.secure(stream, self.host()).await?;

        self.lateness = "it did not answer in time, so it may have no quorum";
        let (asked_at, mut frame) = (platform.clock.now(), Vec::new());
        wire::put_frame(&mut frame, |out| request.encode(out));
        stream.writer.write_all(&frame).await?;
        let (mut frames, mut input) = (wire::frames(MAX_RESPONSE_BYTES), BytesMut::new());
        let not_ours = || io::Error::other("it does not speak ZooKeeper's protocol");
        let response = loop {
            if let Some(frame) = frames.decode(&mut input).map_err(|_| not_ours())? {
                break ConnectResponse::from_bytes(&frame).map_err(|_| not_ours())?;
            }
            if stream.reader.read_buf(&mut input).await? == 0 {
                return Err(io::Error::other(
                    "it closed the connection, so it may have no quorum or expect TLS",
                ));
            }
        };
        if response.closed_for_ms > 0 {
            return Err(io::Error::other(format!(
                "the cluster is closed for {} s more, until the locks of the cluster that it \
                 replaces have lapsed",
                response.closed_for_ms.div_ceil(1000)
            )));
        }
        let ConnectResponse {
            timeout_ms,
            session,
            password,
            cluster,
            extensions,
            predecessors,
            ..
        } = response;
        if timeout_ms == ErrorCode::AuthRequired as i32 {
            return Err(io::Error::other(ErrorCode::AuthRequired));
        }
        let session = if timeout_ms > 0 { session } else { SessionId(0) };
        let timeout = Duration::from_millis(timeout_ms.max(0) as u64);
        self.addresses.clear();
        let grant = Grant { session, password, timeout, cluster, extensions };
        Ok(Link { stream, input, grant, asked_at, predecessors })
    }

    fn host(&self) -> &str {
        &self.hosts[0]
    }
}

fn doubled(duration: Duration, times: usize) -> Duration {
    duration.saturating_mul(1 << times.min(16))
}
