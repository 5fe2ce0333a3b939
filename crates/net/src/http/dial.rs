//! Opens a TCP connection to whichever of a host's addresses answers first.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, ToSocketAddrs, lookup_host};
use tokio::time::sleep;

/// The next address is tried when the earlier ones have been silent for this long, as in RFC 8305.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
/// The probes keep an idle connection in the tables of NATs and balancers, and find a dead peer in a minute.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(10))
    .with_retries(3);

/// Connects to a host. An address that drops packets delays the others only briefly.
pub async fn dial(host: impl ToSocketAddrs) -> io::Result<TcpStream> {
    let mut addresses = alternate_families(lookup_host(host).await?.collect()).into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::other("the host has no address");
    loop {
        attempts.extend(addresses.next().map(TcpStream::connect));
        let attempt = tokio::select! {
            attempt = attempts.next() => attempt,
            () = sleep(ATTEMPT_DELAY), if addresses.len() > 0 => continue,
        };
        match attempt {
            Some(Ok(stream)) => {
                stream.set_nodelay(true)?;
                SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
                return Ok(stream);
            }
            Some(Err(error)) => failure = error,
            None => return Err(failure),
        }
    }
}

/// Puts IPv6 and IPv4 addresses in turn, since it is often one whole family that does not work.
fn alternate_families(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let mut seen = [0, 0];
    let mut ranked = Vec::from_iter(addresses.into_iter().map(|address| {
        let count = &mut seen[usize::from(address.is_ipv6())];
        *count += 1;
        (*count, address)
    }));
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn an_address_that_is_silent_or_refuses_does_not_hide_one_that_answers() {
        let [silent, closed, open] = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = [&silent, &closed, &open].map(|it| it.local_addr().unwrap());
        drop(closed);
        // The kernel ignores new connections while the listener's queue is full.
        SockRef::from(&silent).listen(0).unwrap();
        let _queued = std::net::TcpStream::connect(addresses[0]).unwrap();

        let stream = dial(&addresses[..]).await.unwrap();
        assert_eq!(stream.peer_addr().unwrap(), addresses[2]);
        assert!(SockRef::from(&stream).keepalive().unwrap());
        let refused = dial(&addresses[1..2]).await.unwrap_err();
        assert_eq!(refused.kind(), io::ErrorKind::ConnectionRefused);
    }

    #[test]
    fn families_take_turns_and_keep_their_order() {
        let addresses = ["[::1]:1", "[::1]:2", "[::1]:3", "127.0.0.1:4", "127.0.0.1:5"];
        let ordered = alternate_families(addresses.map(|it| it.parse().unwrap()).into());
        assert_eq!(Vec::from_iter(ordered.iter().map(SocketAddr::port)), [1, 4, 2, 5, 3]);
    }
}
