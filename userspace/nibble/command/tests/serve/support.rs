use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, ExitStatus, Stdio};

use libtwz::backend::private;
use nibble::{Options, Store};

pub fn nibble(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nibble"));
    command.args(words.split(' ')).env("LICORICE_OBJECTS", private()).current_dir(private());
    command
}

/// A persistent store.
pub fn create(name: &str, size: u64) -> Store {
    Options::new(size).create(format!("{}/{name}", private().display())).unwrap()
}

pub struct Server {
    child: Child,
    pub address: SocketAddr,
}

impl Server {
    pub fn start(words: &str) -> Self {
        let mut child = nibble(&format!("serve --port 0 {words}")).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, address: line.strip_prefix("listening on ").unwrap().parse().unwrap() }
    }

    pub fn connect(&self) -> Client {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_nodelay(true).unwrap();
        Client(BufReader::new(stream))
    }

    pub fn stop(mut self, signal: i32) -> ExitStatus {
        // SAFETY: the call takes no pointer.
        assert_eq!(unsafe { libc::kill(self.child.id().cast_signed(), signal) }, 0);
        self.child.wait().unwrap()
    }

    /// The most memory that it has had, in MiB.
    pub fn peak(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim().strip_suffix(" kB").unwrap().parse::<usize>().unwrap() >> 10
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The words are separated by single spaces, so two spaces have an empty word between them.
pub fn request(words: &str) -> String {
    let strings: Vec<_> = words.split(' ').map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
    format!("*{}\r\n{}", strings.len(), strings.concat())
}

pub struct Client(pub BufReader<TcpStream>);

impl Client {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    /// A line with its mark, a bulk string without one, `nil`, or an array's items in brackets.
    pub fn reply(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        let line = line.strip_suffix("\r\n").expect("a whole line");
        match line.split_at(1) {
            ("$", "-1") => "nil".into(),
            ("$", length) => {
                let mut bytes = vec![0; length.parse::<usize>().unwrap() + 2];
                self.0.read_exact(&mut bytes).unwrap();
                String::from_utf8_lossy(bytes.strip_suffix(b"\r\n").unwrap()).into()
            }
            ("*", count) => {
                let items: Vec<_> = (0..count.parse().unwrap()).map(|_: usize| self.reply()).collect();
                format!("[{}]", items.join(" "))
            }
            _ => line.into(),
        }
    }

    pub fn ask(&mut self, words: &str) -> String {
        self.send(request(words)).reply()
    }

    /// Sends the requests as one pipeline, and compares the replies.
    #[track_caller]
    pub fn expect(&mut self, dialogue: &[(&str, &str)]) {
        self.send(dialogue.iter().map(|(words, _)| request(words)).collect::<String>());
        for (words, expected) in dialogue {
            assert_eq!(self.reply(), *expected, "{words:.60}");
        }
    }

    pub fn figure(&mut self, name: &str) -> usize {
        let info = self.ask("INFO");
        info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.parse().ok()).unwrap()
    }

    /// All that comes until the server hangs up.
    pub fn rest(&mut self) -> String {
        std::io::read_to_string(&mut self.0).unwrap()
    }
}
