//! The HTTP port: probes, metrics and a read-only dashboard. Nothing here takes a credential, so
//! nothing here changes anything or shows more than an anonymous client could read.

mod dashboard;
mod metrics;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use paddock_platform::{Listener, Tasks};

use crate::accept::{Room, accept_all};
use crate::replication::Replica;
use crate::service::Service;

/// Probes still get through when clients have taken all the descriptors that they may.
const ROOM: Room = Room { connections: 256, leaves_percent: 75 };

const MAX_HEAD_BYTES: usize = 32 << 10;
const HEAD_WITHIN: Duration = Duration::from_secs(10);

/// Each connection carries one request, so that idle browsers never keep a probe out.
const EXCHANGE_WITHIN: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct Member {
    service: Arc<Service>,
    replica: Arc<Replica>,
}

pub async fn serve(
    service: Arc<Service>,
    replica: Arc<Replica>,
    listener: Arc<dyn Listener>,
    tasks: Tasks,
) {
    let member = Member { service, replica };
    let router = Router::new()
        .route("/livez", get("live\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics::render))
        .merge(dashboard::routes(&member))
        .with_state(member);
    // Not `axum::serve`, whose tasks would outlive the member.
    accept_all(&*listener, ROOM, &tasks, |stream, newcomer| {
        let mut http = http1::Builder::new();
        http.keep_alive(false)
            .max_buf_size(MAX_HEAD_BYTES)
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_WITHIN);
        let socket = TokioIo::new(tokio::io::join(stream.reader, stream.writer));
        let exchange = http.serve_connection(socket, TowerToHyperService::new(router.clone()));
        async {
            tokio::time::timeout(EXCHANGE_WITHIN, exchange).await.ok();
            drop(newcomer);
        }
    })
    .await;
}

async fn readiness(State(member): State<Member>) -> (StatusCode, String) {
    match member.replica.readiness() {
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {reason}\n")),
    }
}
