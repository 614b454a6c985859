//! The service's policies, and KLOC's groups above all.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::process::{self, Command, Stdio};

use libtwz::abi::Tie;
use libtwz::{name, tier};

use super::*;

tests![
    a_file_goes_down_whole_when_it_is_closed_and_comes_up_when_it_is_opened,
    an_open_file_goes_down_when_it_is_idle_and_a_pinned_one_never,
    a_file_that_keeps_being_wanted_stops_bouncing,
    a_file_that_is_used_only_briefly_comes_up_no_sooner_than_the_eighth_time,
    an_idle_socket_goes_down_with_its_buffers,
    each_policy_puts_new_memory_where_it_says,
    hot_pages_come_up_and_cold_ones_make_room,
    the_policy_ends_with_its_service,
];

const SIZE: usize = 1 << 20;

/// It is killed when this is dropped.
struct Governor(process::Child);

impl Governor {
    fn start(policy: &str) -> Self {
        let mut service = Command::new("/sbin/tierd").arg(policy).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(service.stdout.take().unwrap()).lines().next();
        assert_eq!(line.unwrap().unwrap(), format!("policy: {policy}"));
        Self(service)
    }

    /// The service sees nothing of `work` until it is over.
    fn stopped_for(&self, work: impl FnOnce()) {
        let pid = self.0.id() as i32;
        // SAFETY: the process is our child, and no status is written.
        let signal = |number| assert_eq!(unsafe { libc::kill(pid, number) }, 0);
        signal(libc::SIGSTOP);
        // SAFETY: as above.
        assert_eq!(unsafe { libc::waitpid(pid, std::ptr::null_mut(), libc::WUNTRACED) }, pid);
        work();
        signal(libc::SIGCONT);
    }
}

impl Drop for Governor {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn written(path: &str) -> (File, ObjectId) {
    let mut file = File::options().read(true).write(true).create_new(true).open(path).unwrap();
    file.write_all(&vec![7; SIZE]).unwrap();
    (file, name::lookup(path).unwrap())
}

fn read(file: &File) {
    let mut byte = [0];
    assert_eq!((file.read_at(&mut byte, SIZE as u64 / 2).unwrap(), byte), (1, [7]));
}

/// Returns once a file that is closed now has had its time to go down.
fn outlast_a_closed_file(folder: &Folder) {
    for _ in 0..2 {
        let id = written(&folder.join("witness")).1;
        until(|| is_wholly_on(id, 1));
        fs::remove_file(folder.join("witness")).unwrap();
    }
}

fn a_file_goes_down_whole_when_it_is_closed_and_comes_up_when_it_is_opened() {
    let (_service, folder) = (Governor::start("kloc"), Folder::new());
    let id = written(&folder.join("file")).1;
    until(|| is_wholly_on(id, 1));
    let file = File::open(folder.join("file")).unwrap();
    until(|| (read(&file), is_wholly_on(id, 0)).1);
    assert!(fs::read(folder.join("file")).unwrap() == [7; SIZE]);
}

fn an_open_file_goes_down_when_it_is_idle_and_a_pinned_one_never() {
    let (_service, folder) = (Governor::start("kloc"), Folder::new());
    let pinned = written(&folder.join("pinned")).1;
    tier::place(pinned, FAST | Placement::PINNED).unwrap();
    let (file, id) = written(&folder.join("file"));
    until(|| is_wholly_on(id, 1));
    until(|| (read(&file), is_wholly_on(id, 0)).1);
    outlast_a_closed_file(&folder);
    assert!(is_wholly_on(pinned, 0));
}

fn a_file_that_keeps_being_wanted_stops_bouncing() {
    let (_service, folder) = (Governor::start("kloc"), Folder::new());
    let id = written(&folder.join("file")).1;
    until(|| is_wholly_on(id, 1));
    let stays_up = |_: &u32| {
        let file = File::open(folder.join("file")).unwrap();
        until(|| (read(&file), is_wholly_on(id, 0)).1);
        drop(file);
        outlast_a_closed_file(&folder);
        is_wholly_on(id, 0)
    };
    assert!((1..).find(stays_up) > Some(1));
    until(|| is_wholly_on(id, 1));
}

fn a_file_that_is_used_only_briefly_comes_up_no_sooner_than_the_eighth_time() {
    let (service, folder) = (Governor::start("kloc"), Folder::new());
    let id = written(&folder.join("file")).1;
    until(|| is_wholly_on(id, 1));
    let comes_up = |_: &u32| {
        service.stopped_for(|| read(&File::open(folder.join("file")).unwrap()));
        outlast_a_closed_file(&folder);
        is_wholly_on(id, 0)
    };
    let uses = (1..).find(comes_up);
    assert!(uses >= Some(8), "{uses:?}");
}

fn an_idle_socket_goes_down_with_its_buffers() {
    let (_service, listener) =
        (Governor::start("kloc"), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let (client, server) =
        (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0);
    let ids = [&client, &server].map(|socket| object_of(socket).id());
    let talk = || {
        let mut text = [0; 8000];
        (&client).write_all(&[5; 8000]).and_then(|()| (&server).read_exact(&mut text)).unwrap();
        assert_eq!(text, [5; 8000]);
    };
    talk();
    let members = ids.map(|id| {
        let mut ties = [Tie::default(); 2];
        assert_eq!(sys::object_tied(id, ObjectId::NONE, &mut ties), Ok(1));
        [id, ties[0].id]
    });
    let are_on = |tier| members.as_flattened().iter().all(|&id| is_wholly_on(id, tier));
    server.set_nonblocking(true).unwrap();
    until(|| server.peek(&mut [0]).is_err() && are_on(1));
    server.set_nonblocking(false).unwrap();
    until(|| (talk(), are_on(0)).1);
}

fn each_policy_puts_new_memory_where_it_says() {
    let folder = Folder::new();
    // The tiers of a file's pages, of a program's, and of the kernel's map of those.
    for (policy, tiers) in
        [("slow", [1, 1, 1]), ("nimble", [1, 0, 1]), ("migration", [0, 0, 0]), ("kloc-still", [0, 0, 0])]
    {
        let _service = Governor::start(policy);
        let (file, object) = (written(&folder.join(policy)), Raw::numbered(10));
        let records = sys::object_locate(object.id).unwrap().record_bytes;
        let counts = [pages(file.1)[tiers[0]], pages(object.id)[tiers[1]], records[tiers[2]]];
        assert!(counts.iter().all(|&count| count > 0), "{policy}: {counts:?}");
    }
}

fn hot_pages_come_up_and_cold_ones_make_room() {
    let hot = numbered_on(SLOW, 1000);
    let cold = numbered_on(FAST, tier::nodes().next().unwrap().free_frames);
    let before = pages(cold.id)[1];
    let _service = Governor::start("nimble");
    until(|| is_numbered(&hot, 128) && pages(hot.id)[0] >= 128);
    assert!(pages(hot.id)[1] >= 800 && pages(cold.id)[1] > before);
    assert!(is_numbered(&hot, 1000));
}

fn the_policy_ends_with_its_service() {
    let is_named = |name: &[u8]| sys::tier_policy().unwrap().name.starts_with(name);
    let mut first = Governor::start("kloc");
    let second = Governor::start("slow");
    assert!(first.0.wait().unwrap().success() && is_named(b"slow\0"));
    drop(second);
    until(|| is_named(b"greedy\0"));
    assert_eq!(pages(numbered_on(Placement::empty(), 3).id), [3, 0]);
}
