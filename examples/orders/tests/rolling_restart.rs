//! Three processes of the service are restarted one by one, while clients add items.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use paddock_testkit::{ReservedPort, soon, until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::task::JoinSet;

const ORDERS: [&str; 2] = ["first", "a%2F..%2Fsecond"];
const CLIENTS_PER_ORDER: usize = 3;

/// This many items show that the service works at each step.
const ITEMS_PER_STEP: usize = 30;

#[tokio::test]
async fn a_rolling_restart_under_load_fails_no_request_and_loses_no_item() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let ports = (0..6).map(|_| ReservedPort::new()).collect::<Result<Vec<_>, _>>()?;
    let http = [0, 1, 2].map(|index| ports[index].address());
    let start = |index: usize| {
        let id = (index + 1).to_string();
        Command::new(env!("CARGO_BIN_EXE_orders"))
            .args(["--id", &id, "--listen", &http[index].to_string(), "--data-dir"])
            .arg(dir.path().join(&id))
            .args(ports[3..].iter().map(|port| port.address().to_string()))
            .kill_on_drop(true)
            .spawn()
    };
    let mut replicas = [start(0)?, start(1)?, start(2)?];
    let report = async |index: usize| request(http[index], "GET /report", "").await;
    for index in 0..3 {
        until(async || matches!(report(index).await, Some((200, _)))).await;
    }

    let load = Arc::new(Load::default());
    let mut clients = JoinSet::new();
    for order in ORDERS.repeat(CLIENTS_PER_ORDER) {
        clients.spawn(load.clone().add_items(http, order));
    }
    for (index, replica) in replicas.iter_mut().enumerate() {
        load.until_progress().await;
        stop(replica).await?;
        load.until_progress().await;
        let stopped = format!("replica {} ", index + 1);
        let is_anothers = |(status, text): (u16, String)| status == 200 && !text.contains(&stopped);
        until(async || report((index + 1) % 3).await.is_some_and(is_anothers)).await;
        *replica = start(index)?;
        until(async || report(index).await.is_some()).await;
    }
    load.is_over.store(true, Relaxed);

    let added = clients.join_all().await.concat();
    for order in ORDERS {
        let of_order = added.iter().filter(|(id, _)| *id == order);
        let mut items = Vec::from_iter(of_order.map(|(_, item)| *item));
        items.sort_unstable();
        assert_eq!(items, Vec::from_iter(1..=items.len()));
        let stored = request(http[0], &format!("GET /orders/{order}/items"), "").await;
        assert_eq!(stored, Some((200, items.len().to_string())));
    }

    // A setting that one replica changes reaches the others.
    request(http[0], "PUT /max-items", "1").await.context("no answer")?;
    for address in http {
        let add = async || request(address, "POST /orders/first/items", "").await;
        until(async || matches!(add().await, Some((409, _)))).await;
    }
    Ok(())
}

#[derive(Default)]
struct Load {
    added: AtomicUsize,
    is_over: AtomicBool,
}

impl Load {
    /// Asks each replica in turn, as a load balancer would. Returns the items that were added.
    async fn add_items(
        self: Arc<Self>,
        replicas: [SocketAddr; 3],
        order: &str,
    ) -> Vec<(&str, usize)> {
        let mut items = Vec::new();
        for replica in replicas.iter().cycle().take_while(|_| !self.is_over.load(Relaxed)) {
            let answer = request(*replica, &format!("POST /orders/{order}/items"), "").await;
            // A replica that is down or is stopping has not taken the request.
            let Some((status, text)) = answer else { continue };
            assert_eq!(status, 200, "{text}");
            items.push((order, text.parse().unwrap()));
            self.added.fetch_add(1, Relaxed);
        }
        items
    }

    async fn until_progress(&self) {
        let target = self.added.load(Relaxed) + ITEMS_PER_STEP;
        until(async || self.added.load(Relaxed) >= target).await;
    }
}

async fn stop(replica: &mut Child) -> Result<()> {
    kill(Pid::from_raw(replica.id().context("it has exited")? as i32), Signal::SIGTERM)?;
    let status = soon(replica.wait()).await?;
    ensure!(status.success(), "a replica ended with {status}");
    Ok(())
}

/// The status and the body of the answer, if one comes.
async fn request(address: SocketAddr, line: &str, body: &str) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(address).await.ok()?;
    let request = format!("{line} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes()).await.ok()?;
    let mut answer = String::new();
    soon(stream.read_to_string(&mut answer)).await.ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
}
