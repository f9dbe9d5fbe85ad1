//! Checks the administrator's credential.

use std::sync::Arc;

use sha1::{Digest, Sha1};
use subtle::ConstantTimeEq;

use crate::cluster::Initialisation;
use crate::config::Secret;

/// The credential is the configured one, or else the one that the cluster drew at its
/// initialisation.
pub struct AdminCredential {
    pub configured: Option<Secret>,
    pub initialisation: Arc<Initialisation>,
}

impl AdminCredential {
    pub fn matches(&self, shown: &str) -> bool {
        let Some(Secret(token)) = self.token() else { return false };
        // The hashes have one length, so the time taken does not tell even the token's length.
        Sha1::digest(token).as_slice().ct_eq(&Sha1::digest(shown)).into()
    }

    /// Whether this member can judge a credential. It cannot before it has learnt the drawn one.
    pub fn is_known(&self) -> bool {
        self.token().is_some()
    }

    fn token(&self) -> Option<&Secret> {
        self.configured.as_ref().or(self.initialisation.drawn_token())
    }
}
