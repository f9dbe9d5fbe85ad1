//! How members on loopback prove themselves, with no setting.
//!
//! Every user of a machine can reach its loopback ports, but only a member's own user can read its
//! directory. So each member writes a random key there when it starts. In the handshake each end
//! names its directory, and shows with an HMAC that it could read the keys of both.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hmac::{Hmac, Mac};
use paddock_platform::{Random, Worker, read_secret};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use tokio::time::Instant;

use super::link::Link;
use crate::encoding;
use crate::storage::{BlockingDir, Doing, PEER_KEY, StorageError};

type Signature = Hmac<Sha256>;

const ADVICE: &str = "members on loopback must run as one user and see each other's data \
                      directories, or else use `sslQuorum` or `allowUnauthenticatedPeers`";

pub struct PeerKey {
    secret: [u8; 16],
    /// The absolute path of the folder that holds the key.
    folder: PathBuf,
    /// This member has been listening since before the key was made.
    made_at: Instant,
    /// The I/O thread that reads other members' keys.
    reader: Arc<dyn Worker>,
    random: Arc<dyn Random>,
}

/// Where one end keeps its key.
#[derive(Serialize, Deserialize)]
pub struct KeyLocation {
    folder: Vec<u8>,
    /// The other end signs this too, so its proof is good only once.
    nonce: u128,
}

#[derive(Serialize, Deserialize)]
struct Challenge {
    key_location: KeyLocation,
    listening_for: Duration,
}

/// The signer's role is signed too, so that neither end's proof can be sent back as the other's.
#[derive(Serialize)]
enum Signer {
    Caller,
    Callee,
}

impl PeerKey {
    /// Makes a key and writes its file. Call it once the port is bound. It blocks.
    pub fn generate(
        dir: &BlockingDir,
        random: Arc<dyn Random>,
        reader: Arc<dyn Worker>,
    ) -> Result<Self, StorageError> {
        let secret = random.u128().to_be_bytes();
        dir.files.write_transient(PEER_KEY, &secret)?;
        let folder = std::path::absolute(dir.files.path()).doing("find", dir.files.path())?;
        Ok(Self { secret, folder, made_at: Instant::now(), reader, random })
    }

    /// Reads the key of the member that last started in `folder`, to call others with it.
    pub async fn load(
        folder: PathBuf,
        random: Arc<dyn Random>,
        reader: Arc<dyn Worker>,
    ) -> io::Result<Self> {
        let secret = read_key(&reader, &folder).await.map_err(io::Error::other)?;
        Ok(Self { secret, folder, made_at: Instant::now(), reader, random })
    }

    pub fn folder(&self) -> PathBuf {
        self.folder.clone()
    }

    pub fn location(&self) -> KeyLocation {
        KeyLocation { folder: self.folder.as_os_str().as_bytes().into(), nonce: self.random.u128() }
    }

    /// The caller's part, once it has sent `hello` on a link that it began at `dialled_at`. It
    /// fails with [`io::ErrorKind::Interrupted`] if it should simply dial again.
    pub async fn prove_as_caller(
        &self,
        link: &mut Link,
        hello: &impl Serialize,
        dialled_at: Instant,
    ) -> io::Result<()> {
        let answer: Result<(Challenge, Vec<u8>), String> = link.receiver.receive().await?;
        let (challenge, proof) = answer.map_err(io::Error::other)?;
        let key = self.shared_with(&challenge.key_location).await.map_err(io::Error::other)?;
        if sign(&key, Signer::Callee, hello, &challenge).verify_slice(&proof).is_err() {
            return Err(io::Error::other(format!("it could not read this member's key; {ADVICE}")));
        }
        // Someone else may have had the port while that member was down, and be relaying its
        // answers.
        if challenge.listening_for < dialled_at.elapsed() {
            return Err(io::Error::new(io::ErrorKind::Interrupted, "it has only just started"));
        }
        let proof = sign(&key, Signer::Caller, hello, &challenge).finalize().into_bytes();
        link.sender.send(&&proof[..]).await
    }

    /// The callee's part. The inner error says why the caller is turned away.
    pub async fn prove_as_callee(
        &self,
        link: &mut Link,
        hello: &impl Serialize,
        callers_key: &KeyLocation,
    ) -> io::Result<Result<(), String>> {
        let key = match self.shared_with(callers_key).await {
            Ok(key) => key,
            Err(reason) => return Ok(Err(reason)),
        };
        let challenge =
            Challenge { key_location: self.location(), listening_for: self.made_at.elapsed() };
        let proof = sign(&key, Signer::Callee, hello, &challenge).finalize().into_bytes();
        let answer: Vec<u8> = link.exchange(&Ok::<_, String>((&challenge, &proof[..]))).await?;
        let verified = sign(&key, Signer::Caller, hello, &challenge).verify_slice(&answer);
        Ok(verified.map_err(|_| format!("the caller could not read its key; {ADVICE}")))
    }

    /// The key for a link with another member. Both ends get the same one.
    async fn shared_with(&self, other: &KeyLocation) -> Result<Signature, String> {
        let other = read_key(&self.reader, Path::new(OsStr::from_bytes(&other.folder))).await?;
        let both = [self.secret.min(other), self.secret.max(other)];
        Ok(Signature::new_from_slice(both.as_flattened()).expect("an HMAC takes any key"))
    }
}

async fn read_key(reader: &Arc<dyn Worker>, folder: &Path) -> Result<[u8; 16], String> {
    let path = folder.join(PEER_KEY);
    let reading = reader.run({
        let path = path.clone();
        move || read_secret(&path)
    });
    reading.await.flatten().map_err(|error| format!("{path:?} cannot be read: {error}; {ADVICE}"))
}

fn sign(
    key: &Signature,
    signer: Signer,
    hello: &impl Serialize,
    challenge: &Challenge,
) -> Signature {
    key.clone().chain_update(encoding::encode(&(signer, hello, challenge)))
}
