//! Decides whether the snapshot and the logs are one whole history.
//!
//! Within an epoch the zxids are consecutive, so a gap is plain. But nothing records where an epoch
//! ended: after any transaction, the first of a later epoch may follow. A loss at that point shows
//! only in the tree, which then fails ZooKeeper's digests or conflicts with later transactions.
//!
//! A digest covers the whole tree, so one that matches proves the tree right whatever came before.
//! That is why a mismatch is held until the logs end. Sound files have passing mismatches: a snapshot
//! can show a change that was still being applied when its digest was taken, and a busy leader now and
//! then logs a wrong one. So after a match, consecutive zxids count for more than a mismatch does.

use std::path::{Path, PathBuf};

use paddock_proto::Zxid;

use super::digest::{Digest, TreeDigest};
use super::nodes::Remarks;
use super::{ImportError, zxid};

pub struct History {
    snapshot: PathBuf,
    /// The last transaction that the snapshot is known to show. Up to here the tree is fuzzy.
    fuzzy_until: Zxid,
    /// The last transaction that was replayed, or else the zxid in the snapshot's name.
    last: Zxid,
    /// The highest zxid in the logs, counting those from before the snapshot.
    last_logged: Zxid,
    /// The changes of epoch since a digest last matched.
    unconfirmed: Vec<EpochChange>,
    /// The first sign of a wrong tree since a digest last matched.
    refusal: Option<ImportError>,
    has_digest_matched: bool,
    /// Whether a digest has matched a tree with paths that are not ASCII.
    is_charset_known: bool,
    /// Whether a parent's pzxid may be stale here. A fuzzy snapshot can lack an ephemeral node, and a
    /// close that lists no nodes does not say whose child it was.
    may_have_stale_pzxid: bool,
}

struct EpochChange {
    after: Zxid,
    first: Zxid,
    /// The log that holds `first`.
    log: PathBuf,
}

impl History {
    /// `start` is the zxid in the snapshot's name, and `latest` the last that its contents show.
    pub fn new(snapshot: &Path, start: Zxid, latest: Zxid) -> Self {
        Self {
            snapshot: snapshot.into(),
            fuzzy_until: start.max(latest),
            last: start,
            last_logged: Zxid(0),
            unconfirmed: Vec::new(),
            refusal: None,
            has_digest_matched: false,
            is_charset_known: false,
            may_have_stale_pzxid: false,
        }
    }

    pub fn last(&self) -> Zxid {
        self.last
    }

    /// Takes the zxid of the next transaction in `log`, and returns whether it is to be replayed.
    pub fn advance(&mut self, log: &Path, next: Zxid) -> Result<bool, ImportError> {
        self.last_logged = self.last_logged.max(next);
        if next <= self.last {
            return Ok(false);
        }
        if next.0 - self.last.0 > 1 {
            let skips_part_of_snapshot = self.last < self.fuzzy_until && self.fuzzy_until < next;
            if skips_part_of_snapshot || !zxid::is_first_of_epoch(next) {
                return Err(ImportError::Gap { path: log.into(), after: self.last, until: next });
            }
            self.unconfirmed.push(EpochChange { after: self.last, first: next, log: log.into() });
        }
        self.last = next;
        Ok(true)
    }

    /// Takes what came up when the last transaction was replayed.
    pub fn check_remarks(&mut self, remarks: Remarks) {
        let Some(change) = self.unconfirmed.last() else {
            self.may_have_stale_pzxid |= remarks.closed_without_list && !self.has_digest_matched;
            return;
        };
        // A conflict is normal in the fuzzy range. Deletes leave no zxid in a snapshot, so that range
        // is taken to last to the end of its epoch.
        if let Some(conflict) = remarks.conflict
            && change.first > self.fuzzy_until
            && self.refusal.is_none()
        {
            self.refusal =
                self.missing_transactions(format!("transaction {} {conflict}", self.last));
        }
    }

    /// Compares the tree after the last transaction with the digest that `file` gives for it.
    pub fn check_digest(&mut self, file: &Path, written: Digest, tree: TreeDigest) {
        if tree.matches(written) {
            self.unconfirmed.clear();
            self.refusal = None;
            self.has_digest_matched = true;
            self.is_charset_known |= tree.depends_on_charset();
            self.may_have_stale_pzxid = false;
            return;
        }
        let is_unbroken_since_match = self.has_digest_matched && self.unconfirmed.is_empty();
        let is_fuzzy = self.last < self.fuzzy_until;
        let may_be_another_charset = tree.depends_on_charset() && !self.is_charset_known;
        let is_inconclusive = is_fuzzy
            || may_be_another_charset
            || is_unbroken_since_match
            || self.may_have_stale_pzxid;
        if is_inconclusive || self.refusal.is_some() {
            return;
        }
        let zxid = self.last;
        let evidence = format!("the tree at transaction {zxid} does not match ZooKeeper's digest");
        let mismatch = ImportError::DigestMismatch { path: file.into(), zxid };
        self.refusal = Some(self.missing_transactions(evidence).unwrap_or(mismatch));
    }

    /// Gives the verdict once every log has been read. Returns the transactions after which a log
    /// could be missing unnoticed.
    pub fn finish(self, latest_epoch: Option<u64>) -> Result<Vec<Zxid>, ImportError> {
        // A snapshot is written while changes go on, so it is whole only with the log of that time.
        if zxid::is_of_transaction(self.fuzzy_until) && self.last_logged < self.fuzzy_until {
            let (after, until) = (self.last_logged, self.fuzzy_until);
            return Err(ImportError::Gap { path: self.snapshot, after, until });
        }
        if let Some(refusal) = self.refusal {
            return Err(refusal);
        }
        let mut possible_gaps = Vec::from_iter(self.unconfirmed.iter().map(|change| change.after));
        // An epoch with no transaction proves no loss, since no write need follow an election.
        let has_transaction =
            |epoch| epoch <= zxid::epoch(self.last) && zxid::is_of_transaction(self.last);
        if latest_epoch.is_some_and(|epoch| !has_transaction(epoch)) {
            possible_gaps.push(self.last);
        }
        Ok(possible_gaps)
    }

    /// Blames the changes of epoch that no digest has confirmed, if there are any.
    fn missing_transactions(&self, evidence: String) -> Option<ImportError> {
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
    /// The names that a lost log would have, if it went on with the old epoch or began one between.
    fn likely_logs(&self) -> impl Iterator<Item = String> {
        let starts = [Zxid(self.after.0 + 1), zxid::first_of_next_epoch(self.after)];
        let possible = starts.into_iter().filter(|start| *start < self.first);
        possible.map(|Zxid(start)| format!("log.{start:x}"))
    }
}
