//! Four-letter words, which Paddock and ZooKeeper answer on the client port.

use std::io;
use std::time::Duration;

use paddock_platform::{Network, Stream, SystemNetwork};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::soon;

/// A ZooKeeper that is still starting may accept a connection and never answer it.
const MODE_TIMEOUT: Duration = Duration::from_secs(1);

/// Sends `word` to `address`, and returns all that the server says before it hangs up. Any other
/// text works too, such as an HTTP/1.0 request.
///
/// # Panics
/// If the server has not hung up after a minute.
pub async fn ask(address: &str, word: &str) -> io::Result<String> {
    soon(ask_over(dial(address).await?, word)).await
}

/// Like [`ask`], but over a connection from any [`Network`], and with no time limit.
pub async fn ask_over(mut stream: Stream, word: &str) -> io::Result<String> {
    stream.writer.write_all(word.as_bytes()).await?;
    let mut answer = String::new();
    stream.reader.read_to_string(&mut answer).await?;
    Ok(answer)
}

/// The mode that `srvr` reports, such as `leader`, `follower` or `standalone`. There is none if the
/// server is down, is not serving, or takes more than a second to answer.
pub async fn mode(address: &str) -> Option<String> {
    let answer = tokio::time::timeout(MODE_TIMEOUT, ask(address, "srvr")).await.ok()?.ok()?;
    answer.lines().find_map(|line| line.strip_prefix("Mode: ")).map(String::from)
}

/// Connects over the operating system's network.
pub(crate) async fn dial(address: &str) -> io::Result<Stream> {
    <dyn Network>::dial(&SystemNetwork, address).await
}
