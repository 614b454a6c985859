//! The network service, against programs that do not keep to its protocol, and when it ends.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use libtwz::abi::{CreateSpec, ObjectFlags, ObjectId, Protection};
use libtwz::mapping::Mapping;
use libtwz::sys;
use twix_shared::Errno;
use twix_shared::internet::{Body, FLAGS, NOTICE, Notice, Request};
use twix_shared::node::{self, BODY_OFFSET};

use crate::support::*;

tests![
    sockets_leave_no_object_behind,
    a_socket_that_connects_again_and_again_keeps_no_buffers,
    a_user_gets_half_of_the_sockets_and_root_the_rest,
    the_gate_refuses_foreign_objects_and_guessed_keys,
    scribbling_on_a_socket_harms_no_other,
    sockets_fail_when_the_service_ends_and_a_new_one_works,
    with_no_card_only_loopback_has_a_route,
];

const ANY_PORT: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 0);

fn pair() -> [TcpStream; 2] {
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    [TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0]
}

fn talk([one, other]: &mut [TcpStream; 2]) {
    let mut text = [0; 5];
    one.write_all(b"hello").unwrap();
    other.read_exact(&mut text).unwrap();
    assert_eq!(&text, b"hello");
}

fn gate() -> ObjectId {
    Mapping::new(NOTICE, Protection::READ).unwrap().at::<Notice>(0).gate.get()
}

fn sockets_leave_no_object_behind() {
    let work = || {
        let (mut ends, listener, datagrams) =
            (pair(), TcpListener::bind(ANY_PORT).unwrap(), UdpSocket::bind(ANY_PORT).unwrap());
        let unaccepted = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        talk(&mut ends);
        ends[0].set_nonblocking(true).unwrap();
        while ends[0].write(&[0; 4096]).is_ok() {}
        [
            ends.each_ref().map(object_of),
            [object_of(&listener), object_of(&datagrams)],
            [&unaccepted; 2].map(object_of),
        ]
    };
    for object in (0..20).flat_map(|_| work()).flatten() {
        until(|| !exists(object.id()));
    }
}

fn a_socket_that_connects_again_and_again_keeps_no_buffers() {
    let address = libc::sockaddr_in {
        sin_family: libc::AF_INET as _,
        sin_port: 9_u16.to_be(),
        sin_addr: libc::in_addr { s_addr: Ipv4Addr::LOCALHOST.to_bits().to_be() },
        sin_zero: [0; 8],
    };
    // SAFETY: the call takes no pointer.
    let socket = unsafe { libc::socket(libc::AF_INET, libc::SOCK_STREAM, 0) };
    for _ in 0..20 {
        // SAFETY: the call reads the address.
        let outcome =
            unsafe { libc::connect(socket, (&raw const address).cast(), size_of_val(&address) as _) };
        assert_eq!((outcome, std::io::Error::last_os_error().kind()), (-1, ErrorKind::ConnectionRefused));
    }
    let id = object_of(&socket).id();
    until(|| sys::object_tied(id, ObjectId::NONE, &mut [Default::default()]) == Ok(0));
}

fn a_user_gets_half_of_the_sockets_and_root_the_rest() {
    let limit = (system().total_frames * 4096 / (512 << 10)) as usize;
    let take_all = || {
        let most = libc::rlimit { rlim_cur: 4096, rlim_max: 4096 };
        // SAFETY: the call reads the structure.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &most) }, 0);
        let sockets: Vec<UdpSocket> = std::iter::from_fn(|| UdpSocket::bind(ANY_PORT).ok()).collect();
        assert_eq!(UdpSocket::bind(ANY_PORT).unwrap_err().raw_os_error(), Some(libc::ENOBUFS));
        sockets
    };
    let (mut has_all, says_so) = std::io::pipe().unwrap();
    let user = Child::fork(|| {
        become_user(1000);
        let sockets = take_all();
        (&says_so).write_all(&sockets.len().to_ne_bytes()).unwrap();
        std::thread::park();
    });
    let mut count = [0; 8];
    drop(says_so);
    has_all.read_exact(&mut count).unwrap();
    assert_eq!(usize::from_ne_bytes(count), limit / 2);
    let own = take_all();
    assert_eq!(own.len(), limit - limit / 2);
    user.kill();
    user.wait();
    talk(&mut pair());
}

fn the_gate_refuses_foreign_objects_and_guessed_keys() {
    let mut roots = pair();
    let id = object_of(&roots[0]).id();
    Child::fork(|| {
        become_user(1000);
        let refusal = |words: [u64; 4]| Errno(sys::gate_call(gate(), words).unwrap()[0] as i32);
        let open = |id: ObjectId| refusal([Request::Open as u64, libc::SOCK_STREAM as u64, id.low, id.high]);
        let own = |flags| {
            sys::object_create(&CreateSpec { flags, hold: node::WRITING, ..held_spec() }, &[]).unwrap()
        };
        assert_eq!(open(id), Errno::ACCES);
        assert_eq!(open(ObjectId { low: 7, high: 7 }), Errno::NOENT);
        assert_eq!(open(own(FLAGS - ObjectFlags::FIXED_RANGES)), Errno::INVAL);
        assert_eq!(open(own(FLAGS - ObjectFlags::COUNT_MARKS)), Errno::INVAL);
        assert_eq!(refusal([99, 0, 0, 0]), Errno::INVAL);
        assert_eq!(refusal([Request::Shut as u64, id.low, 2, 0]), Errno::NOTSOCK);
        assert!(sys::view_hold(ObjectId::NONE, NOTICE, node::WRITING).is_err());
        assert_eq!(
            TcpListener::bind((Ipv4Addr::LOCALHOST, 80)).unwrap_err().kind(),
            ErrorKind::PermissionDenied
        );
    })
    .succeeds();
    talk(&mut roots);
}

fn scribbling_on_a_socket_harms_no_other() {
    let (mut bystanders, mut random) = (pair(), fastrand::Rng::with_seed(9));
    let service = gate();
    let places = [0, std::mem::offset_of!(Body, outgoing) as u64].map(|start| BODY_OFFSET + start);
    for _ in 0..60 {
        let ([stream, peer], listener) = (pair(), TcpListener::bind(ANY_PORT).unwrap());
        let datagrams = UdpSocket::bind(ANY_PORT).unwrap();
        peer.set_nonblocking(true).unwrap();
        for object in [object_of(&stream), object_of(&listener), object_of(&datagrams)] {
            let key = object.at::<Body>(BODY_OFFSET).key.load(SeqCst);
            for _ in 0..20 {
                let word = object.at::<AtomicU64>(places[random.usize(..2)] + 8 * random.u64(..36));
                word.store(random.u64(..) >> random.u32(..64), SeqCst);
                let argument =
                    [random.u64(..4), u64::from(Ipv4Addr::LOCALHOST.to_bits()) << 16 | 9][random.usize(..2)];
                sys::gate_call(service, [random.u64(1..8), key, argument, 0]).unwrap();
                let _ = ((&peer).write(&[1; 3000]), (&peer).read(&mut [0; 3000]));
            }
        }
        talk(&mut bystanders);
    }
    assert_eq!(gate(), service);
}

fn sockets_fail_when_the_service_ends_and_a_new_one_works() {
    let (mut ends, listener) = (pair(), TcpListener::bind(ANY_PORT).unwrap());
    let is_down =
        |outcome: std::io::Result<usize>| assert_eq!(outcome.unwrap_err().kind(), ErrorKind::NetworkDown);
    ends[0].write_all(b"kept").unwrap();
    let waiter = Child::fork(|| is_down(listener.accept().map(|_| 0)));
    run_program("killall", &["-9", "netd"]).unwrap();
    waiter.succeeds();
    assert_eq!(ends[1].read(&mut [0; 10]).unwrap(), 4);
    is_down(ends[1].read(&mut [0]));
    is_down(ends[0].write(b"lost"));
    talk(&mut pair());
    assert_eq!(run_program("/sbin/netd", &[]), Err("netd: it is running already\n".into()));
}

fn with_no_card_only_loopback_has_a_route() {
    // The address is one that is set aside for documents, and this sends nothing.
    let (socket, elsewhere) =
        (UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).unwrap(), (Ipv4Addr::new(192, 0, 2, 1), 9));
    assert_eq!(socket.connect(elsewhere).unwrap_err().kind(), ErrorKind::NetworkUnreachable);
    assert_eq!(UdpSocket::bind(elsewhere).unwrap_err().kind(), ErrorKind::AddrNotAvailable);
}
