//! Who is at the other end of a connection. Each limit of the server applies to one such client.

use std::collections::HashMap;
use std::io::Read;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

/// From `linux/sock_diag.h`.
const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// The sizes of `nlmsghdr` and `inet_diag_req_v2` together, and the offsets of some fields in an
/// answer, which is an `nlmsghdr` and an `inet_diag_msg`.
const REQUEST_BYTES: u32 = 72;
const ANSWER_TYPE: usize = 4;
const ANSWER_REMOTE_PORT: usize = 22;
const ANSWER_UID: usize = 80;
const ANSWER_INODE: usize = 84;

/// A user cannot become several by connecting from several loopback addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Client {
    /// The owner of a socket on this machine.
    User(u32),
    /// Another machine, or a local socket that was closed before we looked.
    Address(IpAddr),
}

/// The address of a client, and then ours.
type Ends = [SocketAddr; 2];

/// Finds out who clients are.
pub(super) struct Identifier {
    /// Absent if the kernel lacks the tcp_diag module, or if we may not use netlink.
    sock_diag: Option<Socket>,
}

impl Identifier {
    /// It tries the quick way on our own `listener`.
    pub(super) fn new(listener: SocketAddr) -> Self {
        let (domain, protocol) = (Domain::from(libc::AF_NETLINK), libc::NETLINK_SOCK_DIAG.into());
        let mut nobody = plain(listener);
        nobody.set_port(0);
        // The kernel has answered by the time that `send` returns, so no read needs to wait.
        let sock_diag = Socket::new(domain, Type::DGRAM, Some(protocol)).ok().filter(|socket| {
            socket.set_nonblocking(true).is_ok()
                && owner(socket, &[plain(listener), nobody]).is_some()
        });
        Self { sock_diag }
    }

    /// The client of each connection.
    pub(super) fn identify(&self, connections: &[Ends]) -> Vec<Client> {
        let connections: Vec<_> = connections.iter().map(|ends| ends.map(plain)).collect();
        let owners = match &self.sock_diag {
            Some(socket) => connections.iter().map(|ends| owner(socket, ends)).collect(),
            None => owners_from_proc(&connections),
        };
        let clients = connections.iter().zip(owners).map(|([peer, _], owner)| {
            owner.map_or_else(|| Client::Address(machine_of(peer.ip())), Client::User)
        });
        clients.collect()
    }
}

fn plain(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// One machine has all loopback addresses, and commonly a whole /64 of IPv6.
fn machine_of(address: IpAddr) -> IpAddr {
    match address {
        _ if address.is_loopback() => Ipv6Addr::LOCALHOST.into(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        IpAddr::V4(_) => address,
    }
}

/// The owner of the open socket that has these local and remote addresses. sock_diag(7) finds it in
/// the same time however many sockets there are.
fn owner(mut sock_diag: &Socket, ends: &Ends) -> Option<u32> {
    let mut answer = [0; 512];
    sock_diag.send(&request(ends)).ok()?;
    let len = sock_diag.read(&mut answer).ok()?;
    let word = |at: usize| answer[..len].get(at..)?.first_chunk().copied().map(u32::from_ne_bytes);
    // With no such connection, the kernel answers with an error, or with a listener on its port.
    let is_found = answer[ANSWER_TYPE..][..2] == SOCK_DIAG_BY_FAMILY.to_ne_bytes()
        && answer[ANSWER_REMOTE_PORT..][..2] == ends[1].port().to_be_bytes();
    // A socket that was closed has no inode, and is listed as root's.
    word(ANSWER_UID).filter(|_| is_found && word(ANSWER_INODE).is_some_and(|inode| inode != 0))
}

/// Asks for the TCP socket that has these local and remote addresses.
fn request([local, remote]: &Ends) -> Vec<u8> {
    let octets = |address: &SocketAddr| match address.ip() {
        IpAddr::V4(address) => [&address.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(address) => address.octets().into(),
    };
    let family = if local.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let (sequence_and_sender, any_state, any_interface, any_cookie) =
        ([0; 8], [0xff; 4], [0; 4], [0xff; 8]);
    [
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &sequence_and_sender,
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &any_state,
        &local.port().to_be_bytes(),
        &remote.port().to_be_bytes(),
        &octets(local),
        &octets(remote),
        &any_interface,
        &any_cookie,
    ]
    .concat()
}

/// The slower way, which lists every socket of the machine once for all `connections`.
fn owners_from_proc(connections: &[Ends]) -> Vec<Option<u32>> {
    let sockets = [procfs::net::tcp, procfs::net::tcp6]
        .into_iter()
        .flat_map(|list| list().unwrap_or_default());
    let owners: HashMap<_, _> = sockets
        .filter(|socket| socket.inode != 0)
        .map(|socket| ([socket.local_address, socket.remote_address].map(plain), socket.uid))
        .collect();
    connections.iter().map(|ends| owners.get(ends).copied()).collect()
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_local_client_is_its_user_until_it_closes_its_socket() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let identifier = Identifier::new(listener.local_addr().unwrap());
        let (accepted, peer) = listener.accept().unwrap();
        let (ends, us) =
            ([[peer, accepted.local_addr().unwrap()]], nix::unistd::geteuid().as_raw());
        assert_eq!(identifier.identify(&ends), [Client::User(us)]);
        assert_eq!(owners_from_proc(&ends), [Some(us)]);
        drop(client);
        assert_eq!(identifier.identify(&ends), [Client::Address(Ipv6Addr::LOCALHOST.into())]);
        assert_eq!(owners_from_proc(&ends), [None]);
    }

    #[test]
    fn the_addresses_of_one_machine_are_one_client() {
        let machine = |address: &str| machine_of(address.parse().unwrap());
        assert_eq!(machine("127.0.0.1"), machine("127.9.9.9"));
        assert_eq!(machine("2001:db8::1"), machine("2001:db8::2:3"));
        assert_ne!(machine("2001:db8::1"), machine("2001:db8:0:1::1"));
        assert_ne!(machine("192.0.2.1"), machine("192.0.2.2"));
    }
}
