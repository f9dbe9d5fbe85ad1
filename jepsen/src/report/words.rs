//! One operation in plain words.
//!
//! The operations of the main workloads have sentences of their own. Any other, such as one of a
//! user's workload, is told by its name, its argument and its result.

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::checkers::lock::{Belief, Grant, Request};
use crate::checkers::register::MISMATCH;
use crate::checkers::service::Expectation;
use crate::checkers::stock::Received;
use crate::checkers::watches::Observation;
use crate::history::{EventType, NO_KEY, Operation, Point, SERVICE};
use crate::prose::{length, list, sentence};

/// A longer value or error is cut short. The history has the whole of it.
const MAX_VALUE_CHARS: usize = 300;

/// What a process or the nemesis did. `model` is the workload of an operation that names none.
pub fn tell(operation: &Operation, model: &str) -> String {
    if let Some(fault) = operation.input.as_str().filter(|_| operation.is_fault()) {
        return sentence(fault);
    }
    let workload = operation.workload.as_deref().unwrap_or(model);
    if workload == SERVICE
        && let Some(period) = expectation(operation)
    {
        return period;
    }
    let deed = match workload {
        "register" | "local-reads" => register(operation),
        _ if !operation.is_ok() => None,
        "set" => set(operation),
        "bank" => bank(operation),
        "sessions" => sessions(operation),
        "watches" => watches(operation),
        "stock" => stock(operation),
        "fair-lock" | "unfair-lock" | "rw-lock" | "semaphore" | "hand-off" | "lock-set"
        | "barging" | "election" | "unfenced-counter" => lock(operation),
        _ => None,
    };
    format!("Process {} {}.", operation.process, deed.unwrap_or_else(|| any(operation)))
}

/// What the guard said, if the operation is a lock's `hold`.
pub fn belief(operation: &Operation) -> Option<Belief> {
    (operation.f == "hold").then(|| operation.output().ok())?
}

/// The CSS class that says with whom a hold shares its lock. `grant` is its `acquire`.
pub fn hold_class(belief: &Belief, grant: Option<&Operation>) -> &'static str {
    match grant.and_then(|grant| grant.input().ok()) {
        _ if belief.shared => "shared",
        Some(Request { permits: 2.., .. }) => "permit",
        _ => "alone",
    }
}

/// The point up to which an operation is drawn. A hold ends where its guard last said "held".
pub fn end(operation: &Operation) -> Point {
    belief(operation).map_or(operation.completed, |belief| belief.until)
}

fn any(operation: &Operation) -> String {
    let mut call = format!("“{}”", operation.f.escape_debug());
    if operation.key != NO_KEY {
        call += &format!(" on key {}", operation.key);
    }
    if !operation.input.is_null() {
        call += &format!(" with {}", shorten(&operation.input));
    }
    match &operation.output {
        _ if !operation.is_ok() => format!("called {call}{}", mishap(operation)),
        Value::Null => format!("called {call}, which succeeded"),
        output => format!("called {call}, and got {}", shorten(output)),
    }
}

/// The end of the sentence about an operation that did not succeed.
fn mishap(operation: &Operation) -> String {
    let fate = match operation.outcome {
        EventType::Fail => "had no effect",
        _ if operation.is_open() => "never ended",
        _ => "may or may not have taken effect",
    };
    match &operation.error {
        Some(error) => format!(", which {fate}: {}", shorten(&error.as_str().into())),
        None => format!(", which {fate}"),
    }
}

/// The value as JSON, in which control characters are escaped.
fn shorten(value: &Value) -> String {
    let text = value.to_string();
    match text.char_indices().nth(MAX_VALUE_CHARS) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text,
    }
}

fn register(operation: &Operation) -> Option<String> {
    let name = |value: Option<i64>| value.map_or("no value".into(), |value| value.to_string());
    let (done, tried) = match &*operation.f {
        "read" => (format!("read {}", name(operation.output().ok()?)), "read".into()),
        "write" => {
            let new = name(operation.input().ok()?);
            (format!("wrote {new}"), format!("write {new}"))
        }
        "cas" => {
            let [old, new] = operation.input::<[_; 2]>().ok()?.map(name);
            (format!("found {old}, and changed it to {new}"), format!("change {old} to {new}"))
        }
        _ => return None,
    };
    Some(match operation.error.as_deref() {
        _ if operation.is_ok() => done,
        Some(MISMATCH) => format!("tried to {tried}, but found another value"),
        _ => format!("tried to {tried}{}", mishap(operation)),
    })
}

fn set(operation: &Operation) -> Option<String> {
    let Operation { input, output, .. } = operation;
    Some(match &*operation.f {
        "add" => format!("added {}, under the number {}", shorten(input), shorten(output)),
        "final" => {
            let count = operation.output::<Vec<IgnoredAny>>().ok()?.len();
            format!("read the whole set, which had {count} element(s)")
        }
        _ => return None,
    })
}

fn bank(operation: &Operation) -> Option<String> {
    let balances: Vec<i64> = operation.output().ok()?;
    let total: i128 = balances.iter().copied().map(i128::from).sum();
    Some(format!("read the balances {}, which make {total}", list(balances)))
}

fn sessions(operation: &Operation) -> Option<String> {
    let session = format!("session {:#x}", operation.key);
    Some(match &*operation.f {
        "create" => format!("created the ephemeral znode of {session}"),
        "ping" => format!("had a ping of {session} answered"),
        "resume" => {
            format!("resumed {session}, with a timeout of {} ms", shorten(&operation.output))
        }
        "close" => format!("closed {session}"),
        "expired" => format!("was told that {session} had expired"),
        "list" | "final" => match &operation.output::<Vec<u64>>().ok()?[..] {
            [] => "listed the znodes, and found none".into(),
            ids => {
                let ids = list(ids.iter().map(|id| format!("{id:#x}")));
                format!("listed the znodes, and found those of {ids}")
            }
        },
        _ => return None,
    })
}

fn watches(operation: &Operation) -> Option<String> {
    let Observation { watched, read, fired_before, fired_after } = operation.output().ok()?;
    let fired = match (fired_before, fired_after) {
        (true, _) => "fired before that read",
        (false, true) => "fired during that read",
        (false, false) => "not fired",
    };
    Some(format!("watched version {watched}, and then read version {read}; the watch had {fired}"))
}

fn stock(operation: &Operation) -> Option<String> {
    let frames = operation.output::<Vec<Received>>().ok()?.into_iter().map(|frame| match frame {
        Received::Reply { xid, zxid, version } => {
            format!("reply {xid} (version {version}, zxid {zxid})")
        }
        Received::Event => "an event".into(),
    });
    let sent = if operation.f == "burst" { "five requests" } else { "a read" };
    Some(format!("sent {sent} for znode {}, and received {}", operation.key, list(frames)))
}

fn lock(operation: &Operation) -> Option<String> {
    let [input, output] = [&operation.input, &operation.output].map(shorten);
    Some(match &*operation.f {
        "acquire" => {
            let what = match operation.input().ok()? {
                Request { shared: true, .. } => "the read lock".into(),
                Request { permits: 1, .. } => "the lock".into(),
                Request { permits, .. } => format!("one of {permits} permits"),
            };
            let Grant { token } = operation.output().ok()?;
            format!("asked for {what}, and was granted it with token {token}")
        }
        "hold" => {
            let Belief { until, shared, loss } = belief(operation)?;
            let time = length(until.time().saturating_sub(operation.invoked.time()));
            let side = if shared { " as a reader" } else { "" };
            let end = match loss.as_deref() {
                None => "",
                Some("LeaseLapsed") => ", until its lease lapsed",
                Some("SessionExpired") => ", until its session expired",
                Some("Deleted") => ", until its znode was deleted",
                Some(_) => ", until it lost the lock",
            };
            format!("held token {input}{side} for {time}{end}")
        }
        "increment" => format!("wrote {input} to the counter"),
        "read-own" => format!("wrote {input} to the counter, and read back {output}"),
        "stamp" => format!("wrote its token {input} to the stamp, through its guard"),
        "read-stamp" => format!("was granted token {input}, and then read the stamp {output}"),
        "leftovers" => format!("had left the queue, but still owned {output}"),
        "final" => format!("read {output} from the counter, at the end"),
        _ => return None,
    })
}

fn expectation(operation: &Operation) -> Option<String> {
    let expectation: Expectation = (operation.f == "expect").then(|| operation.input().ok())??;
    let bound = expectation.bound();
    Some(format!("A majority was up and connected, so no wait may exceed {}.", length(bound)))
}
