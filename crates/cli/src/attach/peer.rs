//! Finds which account owns the far end of a loopback TCP connection, from Linux's socket tables.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

/// An IPv6 socket can connect to an IPv4 address, so a peer may be in either table.
const TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];
/// The kernel may skip a row while other sockets come and go.
const MAX_READS: usize = 3;

/// Returns this process's uid, or an error where it cannot be told from other accounts' uids.
pub fn own_uid() -> io::Result<u32> {
    File::open(TABLES[0])
        .map_err(|error| io::Error::other(format!("{} cannot be read: {error}", TABLES[0])))?;
    let uid = rustix::process::geteuid().as_raw();
    // Inside a user namespace, every account that it does not map shows as the overflow uid.
    let overflow = fs::read_to_string("/proc/sys/kernel/overflowuid").ok();
    let overflow = overflow.and_then(|it| it.trim().parse().ok()).unwrap_or(65534);
    let map = fs::read_to_string("/proc/self/uid_map");
    if uid == overflow && map.is_ok_and(|it| !it.contains("4294967295")) {
        return Err(io::Error::other(format!("in this user namespace, others too show as {uid}")));
    }
    Ok(uid)
}

/// Returns the uid of the open socket at `peer` that is connected to `local`. It blocks.
pub fn uid_of(peer: SocketAddr, local: SocketAddr) -> io::Result<Option<u32>> {
    for table in TABLES.repeat(MAX_READS) {
        let file = match File::open(table) {
            // The kernel has no IPv6.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            file => file?,
        };
        for row in BufReader::new(file).lines() {
            if let Some(uid) = uid_in(&row?, peer, local) {
                return Ok(Some(uid));
            }
        }
    }
    Ok(None)
}

fn uid_in(row: &str, peer: SocketAddr, local: SocketAddr) -> Option<u32> {
    let is = |text, it: SocketAddr| address(text) == Some((it.ip().to_canonical(), it.port()));
    let mut fields = row.split_whitespace();
    if !is(fields.nth(1)?, peer) || !is(fields.next()?, local) {
        return None;
    }
    let (uid, inode) = (fields.nth(4)?, fields.nth(1)?);
    // A socket that has been closed has no inode, and may show as root's.
    uid.parse().ok().filter(|_| inode != "0")
}

/// Reads `ADDRESS:PORT` in hexadecimal, where each 32 bits of the address are in the machine's order.
fn address(text: &str) -> Option<(IpAddr, u16)> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = hex::decode(words).ok()?;
    for word in bytes.as_chunks_mut::<4>().0 {
        *word = u32::from_be_bytes(*word).to_ne_bytes();
    }
    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let ip = v4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
    Some((ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_socket_has_an_owner_until_it_is_closed() {
        let cases = [("127.0.0.1", "127.0.0.1"), ("127.0.0.1", "::ffff:127.0.0.1"), ("::1", "::1")];
        let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
        for (bound, dialled) in cases.into_iter().filter(|it| has_ipv6 || !it.1.contains(':')) {
            let listener = TcpListener::bind((bound, 0)).unwrap();
            let local = listener.local_addr().unwrap();
            let client = TcpStream::connect((dialled, local.port())).unwrap();
            let (_accepted, peer) = listener.accept().unwrap();
            assert_eq!(uid_of(peer, local).unwrap(), own_uid().ok(), "{dialled}");
            client.shutdown(Shutdown::Write).unwrap();
            assert_eq!(uid_of(peer, local).unwrap(), own_uid().ok(), "{dialled}");
            drop(client);
            assert_eq!(uid_of(peer, local).unwrap(), None, "{dialled}");
        }
    }
}
