//! A running agent, on loopback.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use nix::unistd::setfsuid;

use crate::{Profile, Running, wait_until};

/// It is killed when this is dropped.
pub struct Agent {
    /// Its process.
    pub process: Running,
    /// Where it serves.
    pub address: String,
}

impl Agent {
    /// The command for one that writes to the profile's folder.
    pub fn command(profile: &Profile, flags: &str) -> Command {
        let mut command = profile.command();
        command
            .args(["agent", "--listen", "127.0.0.1:0", "-o"])
            .arg(profile.folder())
            .args(flags.split_whitespace());
        command
    }

    /// Starts it, and waits until it samples.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut process = Running::start(command);
        process.wait_for("and writing to");
        let address =
            process.stderr().split("://").nth(1).unwrap().split(',').next().unwrap().into();
        Self { process, address }
    }

    /// Opens a connection whose socket belongs to the user `uid`.
    pub fn connect_as(&self, uid: u32) -> TcpStream {
        // A new socket gets the file-system uid of the thread, and this changes no other thread's.
        let own = setfsuid(uid.into());
        let stream = TcpStream::connect(&self.address);
        setfsuid(own);
        stream.unwrap()
    }

    /// Sends `request` as it is. Gives the status and the body, or 0 if the connection was closed with no answer.
    pub fn send(&self, request: &str) -> (u32, Vec<u8>) {
        self.send_as(0, request)
    }

    /// The same as the user `uid`.
    pub fn send_as(&self, uid: u32, request: &str) -> (u32, Vec<u8>) {
        let (mut stream, mut answer) = (self.connect_as(uid), Vec::new());
        stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_end(&mut answer)).ok();
        let body = answer
            .windows(4)
            .position(|bytes| bytes == b"\r\n\r\n")
            .map_or(answer.len(), |end| end + 4);
        (
            String::from_utf8_lossy(&answer[..body])
                .split(' ')
                .nth(1)
                .map_or(0, |status| status.parse().unwrap()),
            answer.split_off(body),
        )
    }

    /// The text at `path`, which must be there.
    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let (status, body) = self.send(&format!("GET {path} HTTP/1.1\r\nHost: agent\r\n\r\n"));
        assert_eq!(status, 200, "{}", String::from_utf8_lossy(&body));
        String::from_utf8(body).unwrap()
    }

    /// The sum of the series that have each of `parts`, unless there are none.
    pub fn metric(&self, parts: &[&str]) -> Option<f64> {
        let metrics = self.get("/metrics");
        let series = metrics
            .lines()
            .filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
        series
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .reduce(|a, b| a + b)
    }

    /// Polls that until `is_wanted` takes it.
    #[track_caller]
    pub fn wait_for_metric(&self, parts: &[&str], is_wanted: impl Fn(Option<f64>) -> bool) {
        let mut last = None;
        wait_until(&format!("the metric {parts:?} is as expected"), || {
            std::thread::sleep(Duration::from_millis(200));
            let value = self.metric(parts);
            if last.replace(value) != Some(value) {
                println!("{parts:?} is {value:?}");
            }
            is_wanted(value)
        });
    }

    /// Stops it as systemd would.
    #[track_caller]
    pub fn stop(mut self) {
        self.process.signal(libc::SIGTERM);
        self.process.finish().succeeded();
    }
}
