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
use paddock_platform::{Listener, Stream, Tasks};

use crate::accept::{Newcomer, PortLimits, accept_all};
use crate::admin::Readiness;
pub use dashboard::Dashboard;
pub use metrics::Metrics;

/// This port may use a part of the reserve of file descriptors, so that probes still get through
/// when clients have taken all that they may.
const LIMITS: PortLimits = PortLimits { connections: 256, leaves_percent: 75 };

/// Limits on a request's line and headers.
const MAX_HEAD_BYTES: usize = 32 << 10;
const HEAD_WITHIN: Duration = Duration::from_secs(10);

/// How long a connection may last in all.
const EXCHANGE_WITHIN: Duration = Duration::from_secs(30);

pub struct HttpPort {
    pub readiness: Arc<Readiness>,
    pub metrics: Metrics,
    pub dashboard: Dashboard,
}

impl HttpPort {
    /// Serves a listener's connections for as long as the member lives.
    pub async fn serve(self, listener: Arc<dyn Listener>, tasks: Tasks) {
        let router = Router::new()
            .route("/livez", get("live\n"))
            .route("/readyz", get(readiness).with_state(self.readiness))
            .route("/metrics", get(metrics::render).with_state(self.metrics))
            .merge(dashboard::routes(self.dashboard));
        // `axum::serve` would do this too, but its tasks would outlive the member.
        let serve = |stream, newcomer| serve_connection(router.clone(), stream, newcomer);
        accept_all(&*listener, LIMITS, &tasks, serve).await;
    }
}

/// A connection carries one request, and stays a newcomer throughout. So neither an idle browser
/// nor a slow one can keep a probe out.
async fn serve_connection(router: Router, stream: Stream, _newcomer: Newcomer) {
    let socket = TokioIo::new(tokio::io::join(stream.reader, stream.writer));
    let exchange = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_HEAD_BYTES)
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_WITHIN)
        .serve_connection(socket, TowerToHyperService::new(router));
    // A failed exchange concerns only its own caller.
    tokio::time::timeout(EXCHANGE_WITHIN, exchange).await.ok();
}

async fn readiness(State(readiness): State<Arc<Readiness>>) -> (StatusCode, String) {
    match readiness.check() {
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {reason}\n")),
    }
}
