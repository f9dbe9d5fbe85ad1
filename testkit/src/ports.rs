//! Loopback ports that stay free for a server that has not started yet, or is restarting.
//!
//! Finding a free port and closing it again is a race: any other test, or any outgoing connection,
//! may be given the port before the server binds it. A [`ReservedPort`] instead keeps a socket
//! bound to the port, with `SO_REUSEADDR`, and never listens on it. Linux then behaves as follows:
//!
//! - It gives the port neither to a bind of port 0 nor to an outgoing connection, in any process.
//! - It lets a server that names the port bind it and listen, provided that the server sets
//!   `SO_REUSEADDR` too. Paddock, ZooKeeper, etcd and Redis all do.
//! - It refuses connections while no server listens, just as if the port were unbound.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpSocket;

/// The address of `port` on 127.0.0.1.
pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// A port on 127.0.0.1 that the system gives to nobody else until this value is dropped.
///
/// A server that names the port can listen on it, stop, and listen again. Only Linux lets two
/// sockets share a port in this way, so on other systems the port is merely one that was free just
/// now.
#[derive(Debug)]
pub struct ReservedPort {
    number: u16,
    _socket: Option<TcpSocket>,
}

impl ReservedPort {
    /// Reserves a port of the system's choosing. This needs no async runtime.
    pub fn new() -> io::Result<Self> {
        Self::bind(0)
    }

    /// Reserves `count` ports whose numbers follow each other.
    pub fn consecutive(count: u16) -> io::Result<Vec<Self>> {
        const ATTEMPTS: usize = 1000;
        for _ in 0..ATTEMPTS {
            let first = Self::new()?;
            let numbers = (first.number..=u16::MAX).take(count.into()).skip(1);
            let mut ports = vec![first];
            ports.extend(numbers.map_while(|number| Self::bind(number).ok()));
            if ports.len() == usize::from(count) {
                return Ok(ports);
            }
        }
        Err(io::Error::other(format!("there are no {count} free ports in a row")))
    }

    fn bind(number: u16) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        // The option is set only after the bind, so that the bind fails if the port is reserved
        // already.
        socket.bind(loopback(number))?;
        socket.set_reuseaddr(true)?;
        let number = socket.local_addr()?.port();
        Ok(Self { number, _socket: cfg!(target_os = "linux").then_some(socket) })
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// The port's address on 127.0.0.1.
    pub fn address(&self) -> SocketAddr {
        loopback(self.number)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::collections::HashSet;
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_server_can_listen_on_a_reserved_port_again_after_it_stops() -> io::Result<()> {
        let port = ReservedPort::new()?;
        for _ in 0..2 {
            let refused = TcpStream::connect(port.address()).unwrap_err();
            assert_eq!(refused.kind(), io::ErrorKind::ConnectionRefused);

            let server = TcpListener::bind(port.address())?;
            let _client = TcpStream::connect(port.address())?;
            server.accept()?;
        }
        Ok(())
    }

    /// The system picks ports at random, so among this many picks some would repeat by chance.
    #[test]
    fn a_reserved_port_is_not_given_out_again() -> io::Result<()> {
        let held = (0..200).map(|_| ReservedPort::new()).collect::<io::Result<Vec<_>>>()?;
        let numbers: HashSet<u16> = held.iter().map(ReservedPort::number).collect();
        assert_eq!(numbers.len(), held.len());
        for _ in 0..2000 {
            let any_port = TcpListener::bind(loopback(0))?.local_addr()?.port();
            assert!(!numbers.contains(&any_port));
        }
        assert!(ReservedPort::bind(held[0].number()).is_err());
        Ok(())
    }
}
