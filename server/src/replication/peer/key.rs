//! How members on loopback prove themselves, with no setting.
//!
//! Every user of a machine can reach its loopback ports, but only a member's own user can read its
//! directory. So each member writes a random key there when it starts. In the handshake each end names
//! its directory, and shows with an HMAC that it could read the keys of both.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use paddock_platform::{Random, Worker, read_secret};
use ring::hmac;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::link::Link;
use super::message::Hello;
use crate::encoding;
use crate::storage::{DataDir, Doing, PEER_KEY, StorageError};

const ADVICE: &str = "members on loopback must run as one user and see each other's data \
                      directories, or else use `sslQuorum` or `allowUnauthenticatedPeers`";

pub struct PeerKey {
    secret: [u8; 16],
    /// The absolute path of the folder that holds it.
    folder: Vec<u8>,
    /// This member has been listening since before then.
    drawn_at: Instant,
    reader: Arc<dyn Worker>,
}

/// Where one end keeps its key, and a number that makes the other end's proof good only once.
#[derive(Serialize, Deserialize)]
pub struct Claim {
    folder: Vec<u8>,
    nonce: u128,
}

#[derive(Serialize, Deserialize)]
struct Challenge {
    claim: Claim,
    listening_for: Duration,
}

/// It is signed too, so that neither end's proof can be sent back as the other's.
#[derive(Serialize)]
enum Signer {
    Caller,
    Callee,
}

impl PeerKey {
    /// Call it once the port is bound. It blocks.
    pub fn draw(
        dir: &DataDir,
        random: &dyn Random,
        reader: Arc<dyn Worker>,
    ) -> Result<Self, StorageError> {
        let secret = random.u128().to_be_bytes();
        dir.files.write_transient(PEER_KEY, &secret)?;
        let folder = std::path::absolute(dir.files.path()).doing("find", dir.files.path())?;
        let folder = folder.as_os_str().as_bytes().into();
        Ok(Self { secret, folder, drawn_at: Instant::now(), reader })
    }

    pub(super) fn claim(&self, random: &dyn Random) -> Claim {
        Claim { folder: self.folder.clone(), nonce: random.u128() }
    }

    /// The caller's part, once it has sent `hello` on a connection that it began at `dialled_at`.
    pub(super) async fn prove(
        &self,
        link: &mut Link,
        hello: &Hello,
        dialled_at: Instant,
    ) -> io::Result<()> {
        let answer: Result<(Challenge, Vec<u8>), String> = link.receiver.receive().await?;
        let (challenge, proof) = answer.map_err(io::Error::other)?;
        let key = self.shared_with(&challenge.claim).await.map_err(io::Error::other)?;
        if hmac::verify(&key, &signed(Signer::Callee, hello, &challenge), &proof).is_err() {
            return Err(io::Error::other(format!("it could not read this member's key; {ADVICE}")));
        }
        // Someone else may have had the port while that member was down, and be passing its answers on.
        if challenge.listening_for < dialled_at.elapsed() {
            return Err(io::Error::new(io::ErrorKind::Interrupted, "it has only just started"));
        }
        let proof = hmac::sign(&key, &signed(Signer::Caller, hello, &challenge));
        link.sender.send(&proof.as_ref()).await
    }

    /// The callee's part. Returns why the caller is turned away, if it is.
    pub(super) async fn challenge(
        &self,
        link: &mut Link,
        hello: &Hello,
        caller: &Claim,
        random: &dyn Random,
    ) -> io::Result<Result<(), String>> {
        let key = match self.shared_with(caller).await {
            Ok(key) => key,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let challenge =
            Challenge { claim: self.claim(random), listening_for: self.drawn_at.elapsed() };
        let proof = hmac::sign(&key, &signed(Signer::Callee, hello, &challenge));
        let answer: Vec<u8> = link.exchange(&Ok::<_, String>((&challenge, proof.as_ref()))).await?;
        let verified = hmac::verify(&key, &signed(Signer::Caller, hello, &challenge), &answer);
        Ok(verified.map_err(|_| format!("the caller could not read its key; {ADVICE}")))
    }

    /// The key for a connection with the member that makes this claim. Both ends get the same.
    async fn shared_with(&self, other: &Claim) -> Result<hmac::Key, String> {
        let path = Path::new(OsStr::from_bytes(&other.folder)).join(PEER_KEY);
        let reading = self.reader.run({
            let path = path.clone();
            move || read_secret(&path)
        });
        let other = reading.await.flatten();
        let other = other.map_err(|error| format!("{path:?} cannot be read: {error}; {ADVICE}"))?;
        let both = [self.secret.min(other), self.secret.max(other)];
        Ok(hmac::Key::new(hmac::HMAC_SHA256, both.as_flattened()))
    }
}

fn signed(signer: Signer, hello: &Hello, challenge: &Challenge) -> Vec<u8> {
    encoding::encode(&(signer, hello, challenge))
}
