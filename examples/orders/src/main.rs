//! An HTTP service whose replicas each embed a Paddock member, so that it needs no other server.
//!
//! Run this three times, with the ids 1, 2 and 3:
//!
//! ```sh
//! cargo run -p orders -- --id 1 --listen 127.0.0.1:8081 --data-dir orders-1 \
//!     127.0.0.1:2891 127.0.0.1:2892 127.0.0.1:2893
//! ```

mod report;
mod routes;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use paddock_client::Client;
use paddock_server::{Config, Server, ServerId};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Parser)]
struct Options {
    /// Which of the replicas this is, counting from 1
    #[arg(long)]
    id: ServerId,
    /// Where to serve HTTP
    #[arg(long)]
    listen: String,
    #[arg(long)]
    data_dir: PathBuf,
    /// Where each replica's member listens for the others
    #[arg(required = true)]
    members: Vec<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let options = Options::parse();
    // Across machines, add `peer_tls`.
    let mut config = Config::new(&options.data_dir).id(options.id).without_client_port();
    for (id, address) in (1..).zip(&options.members) {
        config = config.member(id, address);
    }
    let server = Server::start(config).await?;
    // The HTTP port opens only after this, so an open port says that the next replica may stop.
    server.ready().await?;
    let client = server.client().await?;

    // The client would carry on without its member, but the cluster needs that member's vote. So
    // the replica exits, for whatever runs it to notice.
    let result = tokio::select! {
        result = serve(&options.listen, &client) => result,
        result = report::run_when_elected(options.id, &client) => result,
        error = server.failed() => Err(error.into()),
    };

    // The close frees this replica's locks and its job at once, not after the session's timeout.
    let closed = client.close().await;
    server.shutdown().await;
    result.and(closed.map_err(Into::into))
}

/// Serves until SIGTERM or Ctrl-C, and then finishes the requests that are under way.
async fn serve(address: &str, client: &Client) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let asked_to_stop = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let routes = routes::new(client.clone()).await?;
    let listener = TcpListener::bind(address).await?;
    Ok(axum::serve(listener, routes).with_graceful_shutdown(asked_to_stop).await?)
}
