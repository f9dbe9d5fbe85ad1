//! Four-letter words: a word in place of the handshake, answered with text.
//!
//! Tools parse these answers, so their shapes are ZooKeeper's, down to the spelling.

mod listings;
mod summaries;

use std::sync::Arc;

use paddock_platform::Moment;

use super::status::OwnStatus;
use crate::cluster::Initialisation;
use crate::raft::{RaftNode, Replicated};
use crate::service::Monitor;
use crate::storage::{AsyncDir, DiskUse};
use crate::{Config, Role};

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

pub struct Words {
    pub config: Arc<Config>,
    pub replicated: Arc<Replicated>,
    pub node: Arc<RaftNode>,
    pub initialisation: Arc<Initialisation>,
    pub own_status: Arc<OwnStatus>,
    pub files: AsyncDir,
    pub monitor: Monitor,
    pub started: Moment,
}

impl Words {
    /// The answer, if `bytes` spell a word that this server knows.
    pub async fn answer(&self, bytes: &[u8; 4]) -> Option<String> {
        let text = str::from_utf8(bytes).ok()?;
        let word = text.parse().ok()?;
        if !self.config.words.contains(text) && !self.config.words.contains("*") {
            return Some(format!("{text} is not executed because it is not in the whitelist.\n"));
        }
        Some(self.answer_allowed(word).await)
    }

    async fn answer_allowed(&self, word: Word) -> String {
        let Self { config, replicated, node, own_status, monitor, started, .. } = self;
        let clock = &*config.platform.clock;
        // Probes use these two, and must not wait behind other work.
        if !matches!(word, Word::Ruok | Word::Isro) {
            monitor.admit_summary().await;
        }
        // A member that is not serving has no role, and answers only the first three words.
        let role = node.role().filter(|_| self.initialisation.is_done());
        match (word, role) {
            (Word::Ruok, _) => "imok".into(),
            (Word::Envi, _) => summaries::environment(),
            (Word::Isro, Some(_)) => "rw".into(),
            (Word::Isro, None) => "null".into(),
            (_, None) => NOT_SERVING.into(),
            (Word::Srvr, Some(role)) => summaries::server(role, &own_status.read(), monitor, ""),
            (Word::Stat, Some(role)) => {
                let clients = format!("Clients:\n{}", listings::connections(monitor).await);
                summaries::server(role, &own_status.read(), monitor, &clients)
            }
            (Word::Mntr, Some(role)) => {
                let uptime = clock.now().since(*started);
                let mut figures =
                    summaries::member_figures(role, &own_status.read(), monitor, uptime);
                figures.extend(summaries::cluster_figures(role, &node.membership(), monitor));
                figures.into_iter().map(|(key, value)| format!("zk_{key}\t{value}\n")).collect()
            }
            (Word::Conf, Some(role)) => self.configuration(role).await,
            (Word::Dirs, _) => match self.files.disk_use().await {
                Ok(DiskUse { data_bytes, log_bytes }) => {
                    format!("datadir_size: {data_bytes}\nlogdir_size: {log_bytes}\n")
                }
                Err(error) => format!("{error}\n"),
            },
            (Word::Cons, _) => listings::connections_in_full(monitor, clock).await,
            (Word::Dump, _) => listings::dump(replicated, monitor).await,
            (Word::Wchs, _) => listings::watch_counts(monitor).await,
            (Word::Wchc, _) => listings::watches_by_session(monitor).await,
            (Word::Wchp, _) => listings::watches_by_path(monitor).await,
            (Word::Srst, _) => {
                monitor.reset_member_traffic();
                "Server stats reset.\n".into()
            }
            (Word::Crst, _) => {
                monitor.reset_connection_traffic();
                "Connection stats reset.\n".into()
            }
        }
    }

    async fn configuration(&self, role: Role) -> String {
        let mut text = summaries::settings(&self.config);
        if let Ok(DiskUse { data_bytes, log_bytes }) = self.files.disk_use().await {
            text += &format!("dataDirSize={data_bytes}\ndataLogSize={log_bytes}\n");
        }
        text + &summaries::membership(role, self.replicated.state.read().tree())
    }
}
