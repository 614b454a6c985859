//! Runs `session` on Linux, and plays xtask's side of the link.

use std::fs;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};

use hostlink::{Decoder, GREETING, Job, MAX_PAYLOAD, ToGuest, ToHost, WindowSize};
use tempfile::TempDir;

struct Host {
    session: Child,
    _folder: TempDir,
    decoder: Decoder,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    pieces_taken: usize,
    /// The messages about files, in words.
    files: Vec<String>,
    status: Option<u8>,
}

fn job(command: &str) -> Job {
    Job { command: Some(command.into()), ..Job::default() }
}

impl Host {
    fn start(job: &Job) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("job"), job.encode().unwrap()).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_session"));
        command.arg("job").current_dir(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut session = command.spawn().unwrap();
        let mut greeting = [0; GREETING.len()];
        session.stdout.as_mut().unwrap().read_exact(&mut greeting).unwrap();
        assert_eq!(greeting, GREETING);
        let (decoder, stdout, stderr, files) = Default::default();
        Self { session, _folder: folder, decoder, stdout, stderr, pieces_taken: 0, files, status: None }
    }

    fn send(&mut self, message: ToGuest) {
        self.session.stdin.as_mut().unwrap().write_all(message.encode().unwrap().bytes()).unwrap();
    }

    fn listen_until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            assert_eq!(self.status, None, "the job ended early");
            assert_ne!(
                self.decoder.fill(|room| self.session.stdout.as_mut().unwrap().read(room)).unwrap(),
                0
            );
            while let Some(message) = ToHost::decode(&mut self.decoder).unwrap() {
                match message {
                    ToHost::Stdout(bytes) => self.stdout.extend(bytes),
                    ToHost::Stderr(bytes) => self.stderr.extend(bytes),
                    ToHost::InputTaken => self.pieces_taken += 1,
                    ToHost::Exit(status) => self.status = Some(status),
                    ToHost::Open { kind, mode, name } => {
                        self.files.push(format!("{kind:?} {mode:o} {}", name.escape_ascii()));
                    }
                    ToHost::Data(text) | ToHost::Problem(text) => {
                        self.files.push(text.escape_ascii().to_string())
                    }
                    ToHost::NextPath | ToHost::Close => self.files.push(format!("{message:?}")),
                }
            }
        }
    }

    fn await_output(&mut self, text: &str) {
        self.listen_until(|host| String::from_utf8_lossy(&host.stdout).contains(text));
    }

    fn give(&mut self, piece: &[u8]) {
        let before = self.pieces_taken;
        self.send(ToGuest::Input(piece));
        self.listen_until(|host| host.pieces_taken > before);
    }

    fn finish(mut self) -> Self {
        self.listen_until(|host| host.status.is_some());
        self.send(ToGuest::PowerOff);
        assert!(self.session.wait().unwrap().success());
        self
    }
}

#[test]
fn each_stream_and_the_status_are_the_commands() {
    let host = Host::start(&job(r"printf 'a\0\r\n'; printf $HOME >&2; exit 42")).finish();
    assert_eq!((&host.stdout[..], &host.stderr[..], host.status), (&b"a\0\r\n"[..], &b"/root"[..], Some(42)));
}

#[test]
fn death_by_a_signal_gives_128_plus_its_number_and_spares_the_session() {
    assert_eq!(Host::start(&job("kill -KILL 0")).finish().status, Some(137));
}

#[test]
fn the_command_does_not_inherit_an_ignored_sigpipe() {
    assert_eq!(Host::start(&job("kill -PIPE $$")).finish().status, Some(141));
}

#[test]
fn input_far_larger_than_a_pipe_arrives_whole_and_then_ends() {
    let input: Vec<u8> = (0..1_000_000u32).map(|index| (index % 251) as u8).collect();
    let mut host = Host::start(&job("cat"));
    input.chunks(MAX_PAYLOAD).for_each(|piece| host.give(piece));
    host.send(ToGuest::EndOfInput);
    assert!(host.finish().stdout == input);
}

#[test]
fn input_that_nobody_reads_does_not_keep_the_job_alive() {
    let mut host = Host::start(&job("true"));
    host.send(ToGuest::Input(b"unread"));
    assert_eq!(host.finish().status, Some(0));
}

#[test]
fn without_a_command_the_shell_reads_its_input() {
    let mut host = Host::start(&Job::default());
    host.give(b"echo $((6 * 7))\n");
    host.send(ToGuest::EndOfInput);
    assert_eq!(host.finish().stdout, b"42\n");
}

#[test]
fn output_is_drained_without_waiting_for_background_jobs() {
    // Both background jobs last until the session has gone: one silent, and one never so.
    let host = Host::start(&job("exec 3<&0; cat <&3 & yes >&2 & head -c 300000 /dev/zero")).finish();
    assert_eq!((host.stdout.len(), host.status), (300_000, Some(0)));
}

#[test]
fn poweroff_halt_and_reboot_end_the_job_with_its_output_and_files() {
    for signal in ["USR1", "USR2", "TERM"] {
        let command = format!("echo kept | tee file; kill -{signal} $PPID; cat; exit 9");
        let host = Host::start(&Job { paths: vec![b"file".into()], ..job(&command) }).finish();
        assert_eq!((&host.stdout[..], host.status), (&b"kept\n"[..], Some(0)));
        assert_eq!(host.files[2], r"kept\n");
    }
}

#[test]
fn paths_come_back_as_trees_and_the_unreadable_as_problems() {
    let command = "umask 027; mkdir -p top/inner; ln -s ../far top/inner/link; printf data >file; ln -s file alias; \
                   mkfifo pipe";
    let paths = ["top", "alias", "absent", "pipe"].map(Vec::from).into();
    let expected = [
        "NextPath, Folder 750 top, Folder 750 inner, Symlink 777 link, ../far, Close, Close, Close",
        "NextPath, File 640 alias, data, Close",
        "NextPath, cannot get absent from the guest: No such file or directory (os error 2)",
        "NextPath, cannot get pipe from the guest: it is not a file, a folder or a symbolic link",
    ];
    assert_eq!(Host::start(&Job { paths, ..job(command) }).finish().files.join(", "), expected.join(", "));
}

#[test]
fn a_terminal_has_a_size_that_follows_the_hosts_and_ctrl_c_works() {
    let terminal = Some(WindowSize { rows: 30, columns: 100 });
    let command = "echo $TERM; while stty size </dev/tty; do read line; done";
    let mut host = Host::start(&Job { terminal, terminal_type: Some(b"vt220".into()), ..job(command) });
    host.await_output("vt220\r\n30 100\r\n");
    host.send(ToGuest::Resize(WindowSize { rows: 50, columns: 132 }));
    host.give(b"\r");
    host.await_output("50 132\r\n");
    host.give(b"\x03");
    assert_eq!(host.finish().status, Some(130));
}
