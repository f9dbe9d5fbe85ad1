//! The dashboard's page, and the JSON that it polls.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use paddock_platform::host_of;
use paddock_proto::ErrorCode;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admin::ClusterSurvey;
use crate::raft::Replicated;
use crate::state::public::{self, NodeView};
use crate::throttle::Throttle;
use crate::{ClusterStatus, Config};

/// The page may load nothing from elsewhere and run nothing inline. So text that a client wrote
/// could not run even if it got into the page.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const MAX_LISTED_SESSIONS: usize = 100;

#[derive(Clone)]
pub struct Dashboard {
    pub config: Arc<Config>,
    pub replicated: Arc<Replicated>,
    pub survey: Arc<ClusterSurvey>,
    pub throttle: Arc<Throttle>,
}

pub fn routes(dashboard: Dashboard) -> Router {
    let file = |kind, text: &'static str| get(([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("page/index.html")))
        .route("/app.js", file("text/javascript; charset=utf-8", include_str!("page/app.js")))
        .route("/style.css", file("text/css; charset=utf-8", include_str!("page/style.css")))
        .route("/api/members", get(members))
        .route("/api/node", get(node))
        .route("/api/holders", get(holders))
        .layer(middleware::from_fn_with_state(dashboard.config.clone(), guard))
        .with_state(dashboard)
}

/// Refuses the requests that the dashboard must not answer, and adds security headers to every
/// response.
async fn guard(State(config): State<Arc<Config>>, request: Request, next: Next) -> Response {
    let forbidden = |why: &'static str| (StatusCode::FORBIDDEN, why).into_response();
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let mut response = if !is_own_host(&config, host_of(host.unwrap_or_default())) {
        forbidden("the dashboard does not answer under this name; add it to `httpHosts`\n")
    } else if config.requires_certificate {
        forbidden("this member serves no anonymous client, so it has no dashboard\n")
    } else {
        next.run(request).await
    };
    response.headers_mut().extend([
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY)),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    response
}

/// Guards against DNS rebinding, in which another site points a name of its own at this port, and
/// then reads the dashboard through its visitors' browsers. An IP address cannot be rebound.
fn is_own_host(config: &Config, host: &str) -> bool {
    let own_addresses =
        config.http_address.iter().chain(config.members.get(&config.id)).chain(&config.http_hosts);
    let mut own_names = own_addresses.map(|address| host_of(address)).chain(["localhost"]);
    host.parse::<IpAddr>().is_ok() || own_names.any(|name| name.eq_ignore_ascii_case(host))
}

async fn members(State(dashboard): State<Dashboard>) -> Json<ClusterStatus> {
    let compares_hashes = false;
    Json(dashboard.survey.status(compares_hashes).await)
}

#[derive(Deserialize)]
struct NodeQuery {
    path: String,
}

async fn node(
    State(dashboard): State<Dashboard>,
    Query(query): Query<NodeQuery>,
) -> Result<Json<NodeView>, (StatusCode, String)> {
    dashboard.throttle.admit(public::NODE_WORK).await;
    let view = public::node(dashboard.replicated.state.read().tree(), &query.path);
    match view {
        Ok(view) => Ok(Json(view)),
        Err(code @ ErrorCode::NoNode) => Err((StatusCode::NOT_FOUND, code.to_string())),
        Err(code) => Err((StatusCode::FORBIDDEN, code.to_string())),
    }
}

/// The locks, and the sessions that own ephemeral znodes.
async fn holders(State(dashboard): State<Dashboard>) -> Json<Value> {
    dashboard.throttle.admit(public::VIEWS_WORK).await;
    let state = dashboard.replicated.state.read();
    let locks = public::locks(state.tree(), dashboard.config.platform.clock.unix_millis());
    let mut sessions = public::sessions(state.tree());
    let is_whole = public::is_whole(state.tree());
    drop(state);
    sessions.truncate(MAX_LISTED_SESSIONS);
    let deadlocks = public::suspected_deadlocks(&locks);
    Json(
        json!({ "locks": locks, "suspected_deadlocks": deadlocks, "sessions": sessions, "is_whole": is_whole }),
    )
}
