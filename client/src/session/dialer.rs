//! Finding a server that answers, and making the handshake with it.
//!
//! The dialer tries each address of each host in rotation, and never gives up. A **pass** is one
//! try of every host. Host names are resolved again on each pass, so members can move.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::BytesMut;
use paddock_platform::Stream;
use paddock_proto::{
    ConnectRequest, ConnectResponse, Decode, Encode, ErrorCode, Extensions, Zxid, wire,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tokio_util::codec::Decoder;

use super::connection::Connection;
use super::settings::{NO_SESSION, Negotiated, Settings};

/// The pause after a pass in which every host failed starts at this, and doubles with each pass.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Each pause is cut to a random share from a half to the whole, in this many steps. So the clients
/// of a failed member do not all come back at once.
const JITTER_STEPS: u64 = 512;

/// An attempt gets a quarter of the session timeout, within these bounds. Its time doubles with
/// each pass, so that a slow cluster is reached in the end.
const SHORTEST_ATTEMPT: Duration = Duration::from_millis(250);
const LONGEST_ATTEMPT: Duration = Duration::from_secs(10);

/// This many doublings take any pause or attempt past its upper bound.
const MAX_DOUBLINGS: usize = 16;

const MAX_RESPONSE_BYTES: usize = 1024;

pub struct Dialer {
    settings: Settings,
    /// The hosts, with the one that is being tried at the front.
    hosts: VecDeque<String>,
    /// That host's addresses that have not been tried yet.
    addresses: Vec<SocketAddr>,
    /// How many hosts have been tried since a connection last worked.
    hosts_tried: usize,
    /// Why each host's last finished attempt failed.
    failures: BTreeMap<String, String>,
    /// What to report if the present attempt runs out of time at its present step.
    timeout_reason: &'static str,
}

impl Dialer {
    pub fn new(settings: Settings) -> Self {
        let mut hosts = VecDeque::from(settings.hosts.clone());
        // A random start spreads the clients over the members.
        hosts.rotate_left(settings.platform.random.u64() as usize % hosts.len());
        Self {
            settings,
            hosts,
            addresses: Vec::new(),
            hosts_tried: 0,
            failures: BTreeMap::new(),
            timeout_reason: "",
        }
    }

    /// Opens the client's first session.
    pub async fn open_session(&mut self) -> Connection {
        let wanted = Negotiated { timeout: self.settings.session_timeout, ..Negotiated::default() };
        loop {
            let connection = self.connect(wanted, Zxid(0)).await;
            if connection.negotiated.session != NO_SESSION {
                return connection;
            }
        }
    }

    /// Tries one server after another until one answers the handshake. That asks to resume the
    /// session in `wanted`, or for a new session if it has [`NO_SESSION`].
    pub async fn connect(&mut self, wanted: Negotiated, last_zxid_seen: Zxid) -> Connection {
        let request = ConnectRequest {
            last_zxid_seen,
            timeout_ms: self.settings.session_timeout.as_millis().try_into().unwrap_or(i32::MAX),
            session: wanted.session,
            password: wanted.password,
            read_only: Some(false),
            extensions: Extensions::LATEST,
        };
        let first_limit = (wanted.timeout / 4).max(SHORTEST_ATTEMPT);
        loop {
            let limit = doubled(first_limit, self.passes()).min(LONGEST_ATTEMPT);
            if self.addresses.is_empty() {
                self.move_to_next_host(wanted.timeout).await;
            }
            let failure = match timeout(limit, self.attempt(&request)).await {
                Ok(Ok(connection)) => return connection,
                Ok(Err(error)) => error.to_string(),
                Err(_) => self.timeout_reason.into(),
            };
            self.failures.insert(self.host().into(), failure);
        }
    }

    /// Notes that a connection works, so that the next search starts without a pause.
    pub fn reset_backoff(&mut self) {
        self.hosts_tried = 0;
    }

    /// How many passes there have been since a connection last worked.
    pub fn passes(&self) -> usize {
        self.hosts_tried / self.hosts.len()
    }

    /// Says why each host failed, after the search has been cancelled.
    pub fn describe_failures(mut self) -> String {
        // The cancelled attempt may have only just begun, so it must not hide a known cause.
        self.failures.entry(self.host().into()).or_insert_with(|| self.timeout_reason.into());
        let failures = self.failures.iter().map(|(host, failure)| format!("{host}: {failure}"));
        failures.collect::<Vec<_>>().join("; ")
    }

    async fn move_to_next_host(&mut self, session_timeout: Duration) {
        let has_finished_pass =
            self.hosts_tried > 0 && self.hosts_tried.is_multiple_of(self.hosts.len());
        if has_finished_pass {
            // The pause is short enough to find a cluster that is back before it expires the
            // session.
            let longest = LONGEST_PAUSE.min(session_timeout / 4);
            let pause = doubled(FIRST_PAUSE, self.passes() - 1).min(longest);
            let jitter = self.settings.platform.random.u64() % JITTER_STEPS;
            sleep(pause.mul_f64((JITTER_STEPS + jitter) as f64 / (2 * JITTER_STEPS) as f64)).await;
        }
        self.hosts_tried += 1;
        self.hosts.rotate_left(1);
    }

    /// Tries the present host's next address.
    async fn attempt(&mut self, request: &ConnectRequest) -> io::Result<Connection> {
        let address = self.next_address().await?;

        self.timeout_reason = "it did not accept the connection in time";
        let stream = self.settings.platform.network.connect(address).await?;
        let mut stream = self.settings.secure(stream, self.host()).await?;

        self.timeout_reason = "it did not answer in time, so it may have no quorum";
        let handshake_sent_at = self.settings.platform.clock.now();
        let mut input = BytesMut::new();
        let response = handshake(&mut stream, request, &mut input).await?;
        let negotiated = negotiated_in(&response)?;

        self.addresses.clear();
        let predecessors = response.predecessors;
        Ok(Connection { stream, input, negotiated, handshake_sent_at, predecessors })
    }

    async fn next_address(&mut self) -> io::Result<SocketAddr> {
        if self.addresses.is_empty() {
            self.timeout_reason = "its name was not resolved in time";
            let platform = &self.settings.platform;
            self.addresses = platform.network.resolve(self.host()).await?;
            let start = platform.random.u64() as usize % self.addresses.len().max(1);
            self.addresses.rotate_left(start);
        }
        self.addresses.pop().ok_or_else(|| io::Error::other("its name has no address"))
    }

    fn host(&self) -> &str {
        &self.hosts[0]
    }
}

/// Sends the request and reads the response. Any bytes that follow the response are left in
/// `input`.
async fn handshake(
    stream: &mut Stream,
    request: &ConnectRequest,
    input: &mut BytesMut,
) -> io::Result<ConnectResponse> {
    let mut frame = Vec::new();
    wire::put_frame(&mut frame, |out| request.encode(out));
    stream.writer.write_all(&frame).await?;

    let mut frames = wire::frames(MAX_RESPONSE_BYTES);
    let other_protocol = || io::Error::other("it does not speak ZooKeeper's protocol");
    loop {
        if let Some(frame) = frames.decode(input).map_err(|_| other_protocol())? {
            return ConnectResponse::from_bytes(&frame).map_err(|_| other_protocol());
        }
        if stream.reader.read_buf(input).await? == 0 {
            return Err(io::Error::other(
                "it closed the connection, so it may have no quorum or expect TLS",
            ));
        }
    }
}

/// Reads a handshake's response. It fails if the server turned the client away, which says nothing
/// about the session.
fn negotiated_in(response: &ConnectResponse) -> io::Result<Negotiated> {
    if response.closed_for_ms > 0 {
        return Err(io::Error::other(format!(
            "the cluster is closed for {} s more, until the locks of the cluster that it replaces \
             have lapsed",
            response.closed_for_ms.div_ceil(1000)
        )));
    }
    if response.timeout_ms == ErrorCode::AuthRequired as i32 {
        return Err(io::Error::other(ErrorCode::AuthRequired));
    }
    let has_expired = response.timeout_ms <= 0;
    Ok(Negotiated {
        session: if has_expired { NO_SESSION } else { response.session },
        password: response.password,
        timeout: Duration::from_millis(response.timeout_ms.max(0) as u64),
        cluster: response.cluster,
        extensions: response.extensions,
    })
}

fn doubled(duration: Duration, times: usize) -> Duration {
    duration.saturating_mul(1 << times.min(MAX_DOUBLINGS))
}
