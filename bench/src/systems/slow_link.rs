//! A TCP proxy that adds latency, but does not limit throughput.
//!
//! The proxy uses threads of its own, because tokio's timers count whole milliseconds. Each
//! direction of a connection has one thread that reads and one that writes, so a delay never holds
//! up the next read.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use paddock_testkit::loopback;

const ONE_WAY_DELAY: Duration = Duration::from_micros(500);

const MAX_CHUNK_BYTES: usize = 256 << 10;

/// When this many chunks are on their way, the proxy stops reading.
const MAX_CHUNKS_IN_FLIGHT: usize = 256;

struct Chunk {
    due: Instant,
    bytes: Vec<u8>,
}

/// Starts a proxy to `target`, which runs until the benchmark exits. Returns its port on loopback.
pub fn start_proxy(target: SocketAddr) -> io::Result<u16> {
    let listener = TcpListener::bind(loopback(0))?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        for dialler in listener.incoming().flatten() {
            // If the target is down, the dialler sees its connection closed, and tries again.
            relay(&dialler, target).ok();
        }
    });
    Ok(port)
}

fn relay(dialler: &TcpStream, target: SocketAddr) -> io::Result<()> {
    let acceptor = TcpStream::connect(target)?;
    carry(dialler.try_clone()?, acceptor.try_clone()?)?;
    carry(acceptor, dialler.try_clone()?)
}

/// Starts the two threads for one direction.
fn carry(from: TcpStream, to: TcpStream) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, receiver) = sync_channel(MAX_CHUNKS_IN_FLIGHT);
    thread::spawn(move || read_chunks(from, &sender));
    thread::spawn(move || write_chunks_when_due(receiver, to));
    Ok(())
}

fn read_chunks(mut from: TcpStream, chunks: &SyncSender<Chunk>) {
    let mut buffer = vec![0; MAX_CHUNK_BYTES];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let chunk = Chunk { due: Instant::now() + ONE_WAY_DELAY, bytes: buffer[..length].to_vec() };
        if chunks.send(chunk).is_err() {
            return;
        }
    }
}

fn write_chunks_when_due(chunks: Receiver<Chunk>, mut to: TcpStream) {
    for Chunk { due, bytes } in chunks {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        if to.write_all(&bytes).is_err() {
            break;
        }
    }
    // This ends the opposite direction too. It fails only if the connection is closed already.
    to.shutdown(Shutdown::Both).ok();
}
