//! The service's requests.
//!
//! | request | effect |
//! |---|---|
//! | `POST /orders/ID/items` | Adds an item to an order, and answers with its number. |
//! | `GET /orders/ID/items` | Counts the order's items. |
//! | `PUT /max-items` | Limits the items of an order, on all replicas. |
//! | `GET /report` | Shows what the elected replica last wrote. |

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, put};
use paddock_client::{Client, Error, ErrorCode, SubtreeCache, WorkError, lock_name};

use crate::report;

const MAX_ITEMS: &str = "/settings/max-items";

/// Without a limit, a request would wait through a whole outage, and so would a shutdown.
const LOCK_WITHIN: Duration = Duration::from_secs(10);

struct Service {
    client: Client,
    /// A local copy of the settings, which follows every change.
    settings: SubtreeCache,
}

type Answer = Result<String, (StatusCode, String)>;

pub async fn new(client: Client) -> Result<Router, Error> {
    let settings = client.cache("/settings").await?;
    Ok(Router::new()
        .route("/orders/{id}/items", get(count_items).post(add_item))
        .route("/max-items", put(set_max_items))
        .route("/report", get(show_report))
        .with_state(Arc::new(Service { client, settings })))
}

async fn add_item(State(service): State<Arc<Service>>, Path(id): Path<String>) -> Answer {
    let max_items = match service.settings.get(MAX_ITEMS) {
        Some(setting) => number(&setting.data).map_err(unavailable)?,
        None => u64::MAX,
    };
    let lock = service.client.fair_lock(&format!("/locks/{}", lock_name(&id)));
    let guard = lock.lock_within(LOCK_WITHIN).await.map_err(unavailable)?;
    let added = guard.run_fallible(async move |guard| {
        // The guard's client writes only while the lock is held.
        let client = guard.client();
        let item = items_of(&client, &id).await? + 1;
        if item > max_items {
            return Ok(None);
        }
        client.put(&order_path(&id), item.to_string()).await?;
        Ok(Some(item))
    });
    match added.await.map_err(unavailable)? {
        Some(item) => Ok(item.to_string()),
        None => Err((StatusCode::CONFLICT, format!("an order has at most {max_items} items"))),
    }
}

async fn count_items(State(service): State<Arc<Service>>, Path(id): Path<String>) -> Answer {
    Ok(items_of(&service.client, &id).await.map_err(unavailable)?.to_string())
}

async fn set_max_items(State(service): State<Arc<Service>>, body: String) -> Answer {
    number(body.as_bytes()).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
    service.client.put(MAX_ITEMS, &body).await.map_err(unavailable)?;
    Ok(body)
}

async fn show_report(State(service): State<Arc<Service>>) -> Answer {
    let (report, _) = service.client.get(report::PATH).await.map_err(unavailable)?;
    String::from_utf8(report).map_err(unavailable)
}

async fn items_of(client: &Client, id: &str) -> Result<u64, WorkError> {
    match client.get(&order_path(id)).await {
        Err(error) if error.code() == Some(ErrorCode::NoNode) => Ok(0),
        read => number(&read?.0),
    }
}

/// An id comes from outside, so it may hold anything, such as a slash.
fn order_path(id: &str) -> String {
    format!("/orders/{}", lock_name(id))
}

fn number(text: &[u8]) -> Result<u64, WorkError> {
    Ok(str::from_utf8(text)?.parse()?)
}

fn unavailable(error: impl ToString) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}
