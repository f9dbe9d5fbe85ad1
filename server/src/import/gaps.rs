//! Decides whether any transaction is missing from ZooKeeper's snapshot and logs.
//!
//! Within an epoch the zxids are consecutive, so a gap there is plain and fails the import at once.
//! But nothing records where an epoch ended: any transaction may be followed by the first of a
//! later epoch. A loss at that point shows only in the tree, which then fails ZooKeeper's digests
//! or conflicts with later transactions. So each change of epoch goes through these states:
//!
//! - It is *unconfirmed* when replay passes it. If it stays so, the report lists it as a possible
//!   gap.
//! - It is *suspect* once a digest does not match or a change conflicts. If it stays so, the import
//!   fails.
//! - It is *confirmed* once a digest matches. A digest covers the whole tree, so a match proves the
//!   tree right whatever came before.
//!
//! Failing has to wait for the end of the logs, because sound files have passing mismatches. A
//! snapshot can show a change that was still being applied when its digest was taken, and a busy
//! leader occasionally logs a wrong digest. So after a match, consecutive zxids outweigh a
//! mismatch.

use std::path::{Path, PathBuf};

use paddock_proto::Zxid;

use super::digest::{Digest, TreeDigest};
use super::error::ImportError;
use super::remarks::Remarks;
use super::zxid;

pub struct GapDetector {
    snapshot: PathBuf,
    /// The last transaction that the snapshot is known to show. Until replay gets here, the tree is
    /// fuzzy.
    fuzzy_until: Zxid,
    /// The last transaction that was replayed, or else the zxid in the snapshot's name.
    last_replayed: Zxid,
    /// The highest zxid in the logs so far, counting those from before the snapshot.
    last_logged: Zxid,
    /// The changes of epoch since a digest last matched.
    unconfirmed: Vec<EpochChange>,
    /// The first sign of a wrong tree since a digest last matched. The import fails with this error
    /// unless a later digest matches.
    suspicion: Option<ImportError>,
    has_digest_matched: bool,
    /// Whether a digest has matched a tree with paths that are not ASCII. Until then a mismatch may
    /// only mean that the JVM had a charset that we do not try.
    is_charset_known: bool,
    /// Whether a parent's pzxid may be stale through no fault of the files. A fuzzy snapshot can
    /// lack an ephemeral znode, and a close that lists no znodes does not say whose child that was.
    may_have_stale_pzxid: bool,
}

struct EpochChange {
    /// The last transaction that we have of the old epoch.
    after: Zxid,
    /// The first transaction of the new epoch.
    first: Zxid,
    /// The log that holds `first`.
    log: PathBuf,
}

impl GapDetector {
    /// `start` is the zxid in the snapshot's name, and `latest` is the last one that its contents
    /// show.
    pub fn new(snapshot: &Path, start: Zxid, latest: Zxid) -> Self {
        Self {
            snapshot: snapshot.into(),
            fuzzy_until: start.max(latest),
            last_replayed: start,
            last_logged: Zxid(0),
            unconfirmed: Vec::new(),
            suspicion: None,
            has_digest_matched: false,
            is_charset_known: false,
            may_have_stale_pzxid: false,
        }
    }

    pub fn last_replayed(&self) -> Zxid {
        self.last_replayed
    }

    /// Takes the zxid of the next transaction in `log`, and returns whether it is to be replayed.
    pub fn advance(&mut self, log: &Path, next: Zxid) -> Result<bool, ImportError> {
        self.last_logged = self.last_logged.max(next);
        let after = self.last_replayed;
        if next <= after {
            return Ok(false);
        }
        let is_consecutive = next.0 - after.0 == 1;
        if !is_consecutive {
            let skips_what_snapshot_shows = after < self.fuzzy_until && self.fuzzy_until < next;
            if skips_what_snapshot_shows || !zxid::is_first_of_epoch(next) {
                return Err(ImportError::Gap { path: log.into(), after, until: next });
            }
            self.unconfirmed.push(EpochChange { after, first: next, log: log.into() });
        }
        self.last_replayed = next;
        Ok(true)
    }

    /// Judges what came up when the last transaction was replayed.
    pub fn check_remarks(&mut self, remarks: Remarks) {
        let Some(change) = self.unconfirmed.last() else {
            // With no change of epoch to blame, a conflict shows no loss.
            self.may_have_stale_pzxid |= remarks.closed_without_list && !self.has_digest_matched;
            return;
        };
        // A conflict is normal in the fuzzy range. A delete can leave no zxid in a snapshot, so
        // that range is taken to last until the end of its epoch.
        let is_past_fuzzy_epoch = change.first > self.fuzzy_until;
        if let Some(conflict) = remarks.conflict
            && is_past_fuzzy_epoch
            && self.suspicion.is_none()
        {
            let evidence = format!("transaction {} {conflict}", self.last_replayed);
            self.suspicion = self.blame_epoch_changes(evidence);
        }
    }

    /// Compares the tree after the last transaction with the digest that `file` gives for it.
    pub fn check_digest(&mut self, file: &Path, written: Digest, tree: TreeDigest) {
        if tree.matches(written) {
            self.unconfirmed.clear();
            self.suspicion = None;
            self.has_digest_matched = true;
            self.is_charset_known |= tree.depends_on_charset();
            self.may_have_stale_pzxid = false;
        } else if self.suspicion.is_none() && !self.can_explain_mismatch(tree) {
            let zxid = self.last_replayed;
            let evidence =
                format!("the tree at transaction {zxid} does not match ZooKeeper's digest");
            let mismatch = ImportError::DigestMismatch { path: file.into(), zxid };
            self.suspicion = Some(self.blame_epoch_changes(evidence).unwrap_or(mismatch));
        }
    }

    /// Gives the verdict once every log has been read. Returns the transactions after which a log
    /// could be missing unnoticed.
    pub fn finish(self, latest_epoch: Option<u64>) -> Result<Vec<Zxid>, ImportError> {
        // A snapshot is written while changes go on, so it is whole only with the log of that time.
        if zxid::is_of_transaction(self.fuzzy_until) && self.last_logged < self.fuzzy_until {
            return Err(ImportError::Gap {
                path: self.snapshot,
                after: self.last_logged,
                until: self.fuzzy_until,
            });
        }
        if let Some(error) = self.suspicion {
            return Err(error);
        }
        let mut possible_gaps = Vec::from_iter(self.unconfirmed.iter().map(|change| change.after));
        // The server may know of an epoch for which we have no transaction. That proves no loss,
        // because no write need follow an election.
        let last = self.last_replayed;
        let has_transaction = |epoch| epoch <= zxid::epoch(last) && zxid::is_of_transaction(last);
        if latest_epoch.is_some_and(|epoch| !has_transaction(epoch)) {
            possible_gaps.push(last);
        }
        Ok(possible_gaps)
    }

    /// Whether sound files could fail a digest at this point.
    fn can_explain_mismatch(&self, tree: TreeDigest) -> bool {
        let is_fuzzy = self.last_replayed < self.fuzzy_until;
        let may_be_another_charset = tree.depends_on_charset() && !self.is_charset_known;
        let is_consecutive_since_match = self.has_digest_matched && self.unconfirmed.is_empty();
        is_fuzzy
            || may_be_another_charset
            || is_consecutive_since_match
            || self.may_have_stale_pzxid
    }

    /// An error that blames the unconfirmed changes of epoch, if there are any.
    fn blame_epoch_changes(&self, evidence: String) -> Option<ImportError> {
        let oldest = self.unconfirmed.first()?;
        let newest = self.unconfirmed.last()?;
        Some(ImportError::GapBetweenEpochs {
            path: newest.log.clone(),
            after: oldest.after,
            until: newest.first,
            evidence,
            likely_logs: self.unconfirmed.iter().flat_map(EpochChange::likely_logs).collect(),
        })
    }
}

impl EpochChange {
    /// The names that a lost log would have, if it continued the old epoch or began the one after
    /// it.
    fn likely_logs(&self) -> impl Iterator<Item = String> {
        let starts = [Zxid(self.after.0 + 1), zxid::first_of_next_epoch(self.after)];
        let possible = starts.into_iter().filter(|start| *start < self.first);
        possible.map(|Zxid(start)| format!("log.{start:x}"))
    }
}
