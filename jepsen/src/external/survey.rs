//! Finds out what a run must know of the user's servers, so that its checkers assume nothing false.
//!
//! A server takes part only if it answers at the start and has the run's root. One that is down
//! could come back as part of another cluster, whose answers would look like a violation.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use paddock_client::Client;
use paddock_platform::{HostPort, Network, SystemNetwork};
use tokio::time::timeout;

use crate::prose::{length, list};
use crate::timing::USUAL_SESSION_TIMEOUT;

const DEFAULT_PORT: u16 = 2181;

/// How long a host may take to be resolved, and an address to answer.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Survey {
    pub addresses: Vec<SocketAddr>,
    /// A timeout that every server grants as it is asked for.
    pub session_timeout: Duration,
    /// The hosts that do not take part, each with the reason.
    pub left_out: Vec<String>,
}

/// What one address said.
#[derive(Clone, Copy)]
struct Answer {
    address: SocketAddr,
    session_timeout: Duration,
    has_root: bool,
}

impl Survey {
    /// The client must have accepted the connect string, and `root` must exist.
    pub async fn take(connect_string: &str, root: &str) -> Result<Self> {
        let first = Self::ask_for(USUAL_SESSION_TIMEOUT, connect_string, root).await?;
        let (survey, is_unanimous) = match first {
            (survey, false) => Self::ask_for(survey.session_timeout, connect_string, root).await?,
            unanimous => unanimous,
        };
        ensure!(
            is_unanimous,
            "no session timeout suits all the servers: only some grant {}; give them the same \
             minSessionTimeout and maxSessionTimeout",
            length(survey.session_timeout)
        );
        Ok(survey)
    }

    /// The survey has the longest timeout that was granted. Also returns whether all granted that.
    async fn ask_for(wanted: Duration, connect_string: &str, root: &str) -> Result<(Self, bool)> {
        let hosts = hosts(connect_string);
        let results = join_all(hosts.iter().map(|host| ask_host(host, wanted, root))).await;
        let mut answers = Vec::new();
        let mut left_out = Vec::new();
        for (host, result) in hosts.iter().zip(results) {
            match result {
                Ok(more) => answers.extend(more),
                Err(error) => left_out.push(format!("{host} ({error:#})")),
            }
        }
        if let Some(Answer { address, .. }) = answers.iter().find(|answer| !answer.has_root) {
            bail!("the hosts are not one cluster: {address} lacks a znode that another one has");
        }
        let timeouts = || answers.iter().map(|answer| answer.session_timeout);
        let session_timeout =
            timeouts().max().with_context(|| format!("no host answers: {}", list(&left_out)))?;
        let is_unanimous = timeouts().all(|granted| granted == session_timeout);

        let mut addresses: Vec<_> = answers.iter().map(|answer| answer.address).collect();
        addresses.sort_unstable();
        addresses.dedup();
        Ok((Self { addresses, session_timeout, left_out }, is_unanimous))
    }
}

/// Each host of a connect string, with its port.
fn hosts(connect_string: &str) -> Vec<String> {
    let hosts = connect_string.split('/').next().unwrap_or_default().split(',').map(str::trim);
    let hosts = hosts.filter(|host| !host.is_empty()).map(HostPort::split);
    hosts
        .map(|host| HostPort::join(host.host, host.port_number().unwrap_or(DEFAULT_PORT)))
        .collect()
}

/// A name may stand for several servers. It fails only if none of its addresses answers.
async fn ask_host(host: &str, wanted: Duration, root: &str) -> Result<Vec<Answer>> {
    let addresses = timeout(PATIENCE, SystemNetwork.resolve(host)).await;
    let addresses = addresses.context("its name was not resolved in time")??;
    let results = join_all(addresses.into_iter().map(async |address| {
        timeout(PATIENCE, ask(address, wanted, root)).await.context("it did not answer in time")?
    }));
    let (answers, mut failures): (Vec<_>, Vec<_>) =
        results.await.into_iter().partition(Result::is_ok);
    match failures.pop() {
        Some(Err(error)) if answers.is_empty() => Err(error),
        _ => answers.into_iter().collect(),
    }
}

async fn ask(address: SocketAddr, wanted: Duration, root: &str) -> Result<Answer> {
    // The client would keep trying an address at which nothing listens.
    drop(SystemNetwork.connect(address).await?);
    let builder = Client::builder().session_timeout(wanted).connect_timeout(PATIENCE / 2);
    let client = builder.connect(&address.to_string()).await?;
    let has_root = client.exists(root).await?.is_some();
    let answer = Answer { address, session_timeout: client.session_timeout(), has_root };
    client.close().await.ok();
    Ok(answer)
}
