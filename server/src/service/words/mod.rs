//! Four-letter words: a word in place of the handshake, answered with text in ZooKeeper's shapes.

mod listings;
mod summaries;

use super::Service;
use crate::replication::Replica;
use crate::{Role, Status};

/// Tools read the protocol's version from the front of this, and need a date after it. The build
/// has none, so that it can be reproduced.
const VERSION: &str =
    concat!("3.9.5-paddock-", env!("CARGO_PKG_VERSION"), ", built on 01/01/1970 00:00 UTC");

const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";

#[derive(Clone, Copy, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
enum Word {
    Conf,
    Cons,
    Crst,
    Dirs,
    Dump,
    Envi,
    Isro,
    Mntr,
    Ruok,
    Srst,
    Srvr,
    Stat,
    Wchc,
    Wchp,
    Wchs,
}

/// A member that is serving, as the words see it.
struct Member<'a> {
    service: &'a Service,
    replica: &'a Replica,
    role: Role,
    status: Status,
}

/// The answer, if `bytes` spell a word that this server knows.
pub async fn answer(bytes: &[u8], service: &Service, replica: &Replica) -> Option<String> {
    let text = str::from_utf8(bytes).ok()?;
    let word: Word = text.parse().ok()?;
    if !service.config.words.contains(text) && !service.config.words.contains("*") {
        return Some(format!("{text} is not executed because it is not in the whitelist.\n"));
    }
    let (status, role) = (replica.status(), replica.role().filter(|_| replica.is_open()));
    let member = role.map(|role| Member { service, replica, role, status });
    Some(match (word, member) {
        (Word::Ruok, _) => "imok".into(),
        (Word::Envi, _) => summaries::environment(),
        (Word::Isro, member) => member.map_or("null", |_| "rw").into(),
        (_, None) => NOT_SERVING.into(),
        (Word::Srvr, Some(member)) => member.summary(""),
        (Word::Stat, Some(member)) => {
            member.summary(&format!("Clients:\n{}", member.connections(false)))
        }
        (Word::Mntr, Some(member)) => member.figures(),
        (Word::Conf, Some(member)) => member.configuration().await,
        (Word::Dirs, Some(member)) => member.directories().await,
        (Word::Cons, Some(member)) => member.connections(true),
        (Word::Dump, Some(member)) => member.sessions(),
        (Word::Wchs, Some(member)) => member.watch_counts(),
        (Word::Wchc, Some(member)) => member.watches(|session, path| (session, path)),
        (Word::Wchp, Some(member)) => member.watches(|session, path| (path, session)),
        (Word::Srst, Some(_)) => {
            *service.traffic.lock() = Default::default();
            "Server stats reset.\n".into()
        }
        (Word::Crst, Some(_)) => {
            for connection in service.all_connections() {
                connection.pipeline.lock().usage.traffic = Default::default();
            }
            "Connection stats reset.\n".into()
        }
    })
}
