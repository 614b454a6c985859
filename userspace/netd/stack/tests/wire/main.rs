//! The stack on a simulated wire, where time passes at once.

mod world;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::atomic::Ordering::SeqCst;

use licorice_net::Lease;
use twix_shared::internet::state::{AT_END, CONNECTED, CONNECTING, HAS_CALLER};
use twix_shared::internet::{
    CAPACITY, DATAGRAM_HEADER, Request, Setting, datagram_header, first_datagram, pack,
};
use twix_shared::{Errno, Result};

use crate::world::*;

const SHUT_WRITE: u64 = 1;

fn listening(world: &mut World, backlog: u64) -> Socket {
    let listener = world.bound(0, TCP, 80);
    world.ask(&listener, Request::Listen, backlog).unwrap();
    listener
}

/// The server's end, and the client's.
fn connection(world: &mut World) -> [Socket; 2] {
    let (listener, client) = (listening(world, 1), world.call(1, place(0, 80)));
    world.until(|_| listener.is(HAS_CALLER) && client.is(CONNECTED));
    let server = world.accept(&listener).unwrap();
    world.close(listener);
    [server, client]
}

fn write(world: &mut World, socket: &Socket, bytes: &[u8]) -> usize {
    let count = socket.outgoing.write_alone(bytes, 1);
    (count > 0).then(|| world.ask(socket, Request::Move, 0).unwrap());
    count
}

fn read(world: &mut World, socket: &Socket, most: usize) -> Vec<u8> {
    let mut bytes = vec![0; most.min(socket.incoming.available())];
    socket.incoming.consume(socket.incoming.peek(0, &mut bytes));
    (socket.is_stalled.load(SeqCst) != 0).then(|| world.ask(socket, Request::Move, 0).unwrap());
    bytes
}

fn read_to_end(world: &mut World, socket: &Socket) -> Vec<u8> {
    let mut bytes = Vec::new();
    world.until(|world| (socket.is(AT_END), bytes.extend(read(world, socket, CAPACITY))).0);
    bytes
}

fn send(world: &mut World, socket: &Socket, to: SocketAddrV4, bytes: &[u8]) -> Result<()> {
    socket.outgoing.write_alone(&[&datagram_header(to, bytes.len()), bytes].concat(), 1);
    world.ask(socket, Request::Move, 0)
}

fn receive(world: &mut World, socket: &Socket) -> (SocketAddrV4, Vec<u8>) {
    world.until(|_| socket.incoming.available() > 0);
    let (sender, length) = first_datagram(&socket.incoming).unwrap();
    (sender, read(world, socket, DATAGRAM_HEADER + length).split_off(DATAGRAM_HEADER))
}

fn noise(world: &mut World, length: usize) -> Vec<u8> {
    std::iter::repeat_with(|| world.random.u8(..)).take(length).collect()
}

#[test]
fn dhcp_gives_an_address_a_router_and_name_servers() {
    let lease =
        Lease { address: *place(1, 0).ip(), prefix: 24, router: Some(ROUTER), name_servers: vec![ROUTER] };
    assert_eq!(World::new(1).stacks[1].lease(), Some(&lease));
}

#[test]
fn both_directions_arrive_whole_over_a_wire_that_loses_repeats_reorders_and_damages() {
    for accidents in [0, 2, 5, 15] {
        let world = &mut World::new(1);
        world.accidents = accidents;
        let (ends, bytes) = (connection(world), [(); 2].map(|()| noise(world, 600_000)));
        let (mut sent, mut got) = ([0; 2], [Vec::new(), Vec::new()]);
        world.until(|world| {
            let is_over = ends.iter().all(|end| end.is(AT_END) && end.incoming.available() == 0);
            for (side, end) in ends.iter().enumerate() {
                let (count, most) =
                    (write(world, end, &bytes[side][sent[side]..]), world.random.usize(1..40_000));
                sent[side] += count;
                (count > 0 && sent[side] == 600_000)
                    .then(|| world.ask(end, Request::Shut, SHUT_WRITE).unwrap());
                got[1 - side].extend(read(world, end, most));
            }
            is_over
        });
        assert!(got == bytes, "with {accidents} accidents in 100");
        assert_eq!(ends.each_ref().map(|end| end.take_error()), [Ok(()); 2]);
    }
}

#[test]
fn bytes_wait_for_a_slow_reader_long_after_both_sides_have_finished() {
    let world = &mut World::new(1);
    let ([server, client], bytes) = (connection(world), noise(world, CAPACITY + 30_000));
    world.ask(&client, Request::Shut, SHUT_WRITE).unwrap();
    let mut sent = 0;
    world.until(|world| (sent += write(world, &server, &bytes[sent..]), sent == bytes.len()).1);
    world.close(server);
    world.wait(1000);
    assert!(read_to_end(world, &client) == bytes);
    assert_eq!(client.take_error(), Ok(()));
}

#[test]
fn an_idle_connection_and_a_shut_window_last() {
    let world = &mut World::new(1);
    let ([server, client], bytes) = (connection(world), noise(world, 2 * CAPACITY + 50_000));
    world.wait(2000);
    let mut sent = 0;
    world.until(|world| (sent += write(world, &server, &bytes[sent..]), sent == bytes.len()).1);
    world.wait(2000);
    world.close(server);
    assert!(read_to_end(world, &client) == bytes);
}

#[test]
fn a_silent_peer_is_given_up_by_a_sender_a_caller_and_keep_alive() {
    let world = &mut World::new(1);
    let [server, client] = connection(world);
    for (setting, value) in [
        (Setting::KeepAlive, 1),
        (Setting::KeepIdle, 200),
        (Setting::KeepInterval, 10),
        (Setting::KeepCount, 3),
    ] {
        server.set(setting, value);
    }
    world.ask(&server, Request::Move, 0).unwrap();
    world.wait(1000);
    assert!(server.is(CONNECTED));
    world.is_cut = true;
    write(world, &client, b"anyone?");
    let caller = world.call(1, place(0, 80));
    assert_eq!(world.until(|_| client.has_error() && caller.has_error()), 120);
    assert!(world.until(|_| server.has_error()) <= 110);
    assert_eq!(
        [server, client, caller].map(|it| (it.take_error(), it.is(AT_END))),
        [(Err(Errno::TIMEDOUT), true); 3]
    );
}

#[test]
fn a_peer_that_has_forgotten_its_connection_can_call_from_the_same_port() {
    let world = &mut World::new(1);
    let ([server, client], listener) = (connection(world), listening(world, 1));
    world.is_cut = true;
    world.ask(&client, Request::Disconnect, 0).unwrap();
    world.wait(1);
    world.is_cut = false;
    world.ask(&client, Request::Connect, pack(place(0, 80))).unwrap();
    world.until(|_| listener.is(HAS_CALLER));
    assert_eq!(world.accept(&listener).unwrap().peer.load(SeqCst), server.peer.load(SeqCst));
    assert_eq!(server.take_error(), Err(Errno::CONNRESET));
}

#[test]
fn a_caller_past_the_backlog_gets_in_when_there_is_room() {
    let world = &mut World::new(1);
    let (listener, first) = (listening(world, 0), world.call(1, place(0, 80)));
    world.until(|_| listener.is(HAS_CALLER));
    let (second, refused) = (world.call(1, place(0, 80)), world.call(1, place(0, 81)));
    world.wait(5);
    assert!(first.is(CONNECTED) && second.is(CONNECTING));
    assert_eq!(refused.take_error(), Err(Errno::CONNREFUSED));
    assert_eq!(world.accept(&listener).unwrap().peer.load(SeqCst), first.local.load(SeqCst));
    assert_eq!(world.accept(&listener).err(), Some(Errno::AGAIN));
    world.until(|_| second.is(CONNECTED) && listener.is(HAS_CALLER));
}

#[test]
fn connections_that_have_ended_or_never_began_make_room_for_new_ones() {
    let world = &mut World::new(1);
    let listener = listening(world, 100);
    // The callers vanish before they hear the answer.
    let caller = world.call(1, place(0, 80));
    world.until(|_| listener.is(HAS_CALLER));
    let syn = world.seen.iter().find(|frame| frame.get(47) == Some(&2)).unwrap().clone();
    world.is_cut = true;
    for step in 1..=3 * LIMIT as u16 {
        // The source port and the window change by opposite amounts, which keeps the checksum.
        let mut frame = syn.clone();
        for (place, change) in [(34, step), (48, step.wrapping_neg())] {
            let word = u16::from_be_bytes([frame[place], frame[place + 1]]).wrapping_add(change);
            frame[place..place + 2].copy_from_slice(&word.to_be_bytes());
        }
        world.inject(0, frame);
    }
    world.wait(1);
    world.is_cut = false;
    let mut caller = caller;
    for _ in 0..3 * LIMIT {
        world.until(|_| listener.is(HAS_CALLER));
        let server = world.accept(&listener).unwrap();
        write(world, &server, b"served");
        world.close(server);
        assert_eq!(read_to_end(world, &caller), b"served");
        world.close(caller);
        caller = world.call(1, place(0, 80));
    }
}

#[test]
fn datagrams_of_every_size_cross_the_wire_and_only_for_those_who_may_broadcast() {
    let world = &mut World::new(1);
    let [receiver, sender] = [0, 1].map(|machine| world.bound(machine, UDP, 7));
    for length in [5, 0, 1472, 1473, 9000, 65_507, 65_507] {
        let bytes = noise(world, length);
        send(world, &sender, place(0, 7), &bytes).unwrap();
        assert!(receive(world, &receiver) == (place(1, 7), bytes), "{length} bytes");
    }
    let everyone = SocketAddrV4::new(Ipv4Addr::new(10, 9, 0, 255), 7);
    assert_eq!(send(world, &sender, everyone, b"no"), Err(Errno::ACCES));
    sender.set(Setting::Broadcast, 1);
    send(world, &sender, everyone, b"yes").unwrap();
    assert_eq!(receive(world, &receiver).1, b"yes");
}

#[test]
fn a_datagram_for_an_absent_neighbour_holds_others_up_only_for_a_while() {
    let world = &mut World::new(1);
    let [receiver, sender] = [0, 1].map(|machine| world.bound(machine, UDP, 7));
    send(world, &sender, place(5, 7), b"lost").unwrap();
    world.wait(5);
    send(world, &sender, place(0, 7), b"found").unwrap();
    assert_eq!(receive(world, &receiver).1, b"found");
}

#[test]
fn the_wire_reaches_nothing_on_loopback_and_cannot_speak_for_it() {
    let world = &mut World::new(1);
    let (local, hidden, open) =
        (SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7), world.open(0, UDP), world.bound(0, UDP, 8));
    world.ask(&hidden, Request::Bind, pack(local)).unwrap();
    for (from, to) in
        [(place(1, 7), local), (place(1, 7), place(0, 7)), (local, place(0, 8)), (place(0, 7), place(0, 8))]
    {
        let mut frame = udp_frame(from, to, b"forged");
        frame[..6].copy_from_slice(&[2, 0, 0, 0, 0, 0]);
        world.inject(0, frame);
    }
    assert_eq!([hidden.incoming.available(), open.incoming.available()], [0; 2]);
    let listener = world.open(0, TCP);
    world.ask(&listener, Request::Bind, pack(local)).and(world.ask(&listener, Request::Listen, 1)).unwrap();
    let caller = world.call(1, place(0, 7));
    world.until(|_| caller.has_error());
    assert_eq!(send(world, &hidden, place(1, 7), b"out"), Err(Errno::INVAL));
}

/// Mends the checksums of IPv4 and TCP, so that damage gets past them.
fn mend(frame: &mut [u8]) -> Option<()> {
    let mut packet = smoltcp::wire::Ipv4Packet::new_checked(frame.get_mut(14..)?).ok()?;
    packet.fill_checksum();
    let (from, to) = (packet.src_addr().into(), packet.dst_addr().into());
    smoltcp::wire::TcpPacket::new_checked(packet.payload_mut())
        .ok()
        .map(|mut it| it.fill_checksum(&from, &to))
}

#[test]
fn no_frame_stops_the_stack() {
    for seed in 0..40 {
        let world = &mut World::new(seed);
        let ([server, client], [_receiver, sender]) =
            (connection(world), [0, 1].map(|machine| world.bound(machine, UDP, 7)));
        let listener = listening(world, 4);
        write(world, &client, &[1; 5000]);
        write(world, &server, &[2; 90_000]);
        send(world, &sender, place(0, 7), &[3; 4000]).unwrap();
        world.wait(1);
        for round in 0..2000 {
            let mut frame = world.seen[world.random.usize(..world.seen.len())].clone();
            for _ in 0..world.random.u32(..4) {
                let place = world.random.usize(12..frame.len().min(if round % 8 == 0 { 400 } else { 66 }));
                frame[place] = [0, 0xff, world.random.u8(..), frame[place] ^ 1 << world.random.u32(..8)]
                    [world.random.usize(..4)];
            }
            frame.truncate(world.random.usize(..20 * frame.len()));
            mend(&mut frame);
            world.inject(0, frame);
            (round % 100 == 0).then(|| (write(world, &server, &[4; 3000]), world.wait(1)));
        }
        world.close(listener);
        world.wait(200);
        let [server, client] = connection(world);
        write(world, &client, b"still here");
        world.close(client);
        assert_eq!(read_to_end(world, &server), b"still here");
    }
}
