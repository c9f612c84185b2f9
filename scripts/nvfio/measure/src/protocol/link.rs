//! Messages over a pair of pipes. No call waits for the other side longer than it is told to.
//!
//! After the greeting, a frame is a line of JSON with a message and its body's length, and then
//! that body. Between machines, a side with nothing to say sends empty lines, so that silence means a
//! dead link.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nvfio_util::lock;

use super::message::{GREETING, Message};

pub(crate) const LONGEST_SILENCE: Duration = Duration::from_secs(60);
pub(crate) const MOST_BODY_BYTES: u64 = 256 << 20;
/// A dry run's plan is the longest.
const MOST_LINE_BYTES: u64 = 32 << 20;
/// A login script may print this many lines before the greeting.
const MOST_STRAY_LINES: usize = 1000;

pub(crate) type Frame = (Message, Vec<u8>);

/// Dropping it closes the way out, once all has been sent.
pub(crate) struct FrameLink {
    outgoing: Sender<Frame>,
    writer: JoinHandle<Result<()>>,
    incoming: Receiver<Result<Frame>>,
    last_heard: Arc<Mutex<Instant>>,
    longest_silence: Duration,
}

impl FrameLink {
    /// To a guest's agent, with the end that is to be the guest's [`link`](nvfio_guest::Guest::link).
    pub(crate) fn to_guest() -> Result<(Self, Option<Arc<UnixStream>>)> {
        let (ours, theirs) = UnixStream::pair()?;
        let link = Self::new(ours.try_clone()?, ours, Arc::default(), Duration::MAX);
        Ok((link, Some(theirs.into())))
    }

    /// `preamble` goes out before the greeting. A guest may be silent for any time, since its clock
    /// need not keep pace with its host's.
    pub(crate) fn new(
        input: impl Read + Send + 'static,
        mut output: impl Write + Send + 'static,
        preamble: Arc<[u8]>,
        longest_silence: Duration,
    ) -> Self {
        let (outgoing, to_write) = mpsc::channel();
        // A write that fails shows as the end of the input, or as silence.
        let writer = thread::spawn(move || {
            output.write_all(&preamble)?;
            write_frames(output, &to_write, longest_silence / 6)
        });
        let (received, incoming) = mpsc::sync_channel(0);
        let last_heard = Arc::new(Mutex::new(Instant::now()));
        let input = BufReader::new(Timed { input, last_heard: Arc::clone(&last_heard) });
        thread::spawn(move || {
            read_frames(input, &received).map_err(|it| drop(received.send(Err(it))))
        });
        Self { outgoing, writer, incoming, last_heard, longest_silence }
    }

    pub(crate) fn send(&self, message: Message, body: Vec<u8>) {
        let _ = self.outgoing.send((message, body));
    }

    /// For another thread, which must drop it before the link is closed.
    pub(crate) fn sender(&self) -> Sender<Frame> {
        self.outgoing.clone()
    }

    /// Returns once all has been sent, or the other side is gone.
    pub(crate) fn close(mut self) {
        self.outgoing = mpsc::channel().0;
        while !self.writer.is_finished() && self.receive(Duration::from_millis(10)).is_ok() {}
    }

    /// The next frame, if one comes within `time`. The error is that none ever will.
    pub(crate) fn receive(&self, time: Duration) -> Result<Option<Frame>> {
        match self.incoming.recv_timeout(time) {
            Ok(frame) => frame.map(Some),
            Err(RecvTimeoutError::Disconnected) => bail!("the connection was closed"),
            Err(RecvTimeoutError::Timeout) => {
                let limit = humantime::format_duration(self.longest_silence);
                let is_alive = lock(&self.last_heard).elapsed() < self.longest_silence;
                is_alive.then_some(None).ok_or(anyhow!("nothing was heard for {limit}"))
            }
        }
    }
}

/// Notes when bytes last came, since a large body may take longer than the longest silence.
struct Timed<R> {
    input: R,
    last_heard: Arc<Mutex<Instant>>,
}

impl<R: Read> Read for Timed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|_| *lock(&self.last_heard) = Instant::now())
    }
}

fn write_frames(mut output: impl Write, frames: &Receiver<Frame>, pause: Duration) -> Result<()> {
    // A login script may have left a line open.
    write!(output, "\n{GREETING}\n")?;
    loop {
        output.flush()?;
        match frames.recv_timeout(pause) {
            Ok((message, body)) => {
                output.write_all(
                    (serde_json::to_string(&(message, body.len()))? + "\n").as_bytes(),
                )?;
                output.write_all(&body)?;
            }
            Err(RecvTimeoutError::Timeout) => output.write_all(b"\n")?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

fn read_frames(mut input: impl BufRead, frames: &SyncSender<Result<Frame>>) -> Result<()> {
    await_greeting(&mut input)?;
    loop {
        let line = read_line(&mut input)?;
        if line.is_empty() {
            continue;
        }
        let (message, length) = serde_json::from_str(&line).context("it sent a damaged message")?;
        ensure!(
            length <= MOST_BODY_BYTES,
            "it sent a file of more than {} MiB",
            MOST_BODY_BYTES >> 20
        );
        let mut body = Vec::new();
        input.by_ref().take(length).read_to_end(&mut body)?;
        ensure!(body.len() as u64 == length, "the connection was closed");
        if frames.send(Ok((message, body))).is_err() {
            return Ok(());
        }
    }
}

fn await_greeting(input: &mut impl BufRead) -> Result<()> {
    for _ in 0..MOST_STRAY_LINES {
        let line = read_line(input).context("nvfio did not start, or is of an earlier release")?;
        if line.starts_with(GREETING.trim_end_matches(char::is_numeric)) {
            ensure!(line == GREETING, "its nvfio is of another release. Install the same on all");
            return Ok(());
        }
    }
    bail!("what answers is not nvfio. Check --host-nvfio, and what the login prints")
}

fn read_line(input: &mut impl BufRead) -> Result<String> {
    let mut line = Vec::new();
    input.take(MOST_LINE_BYTES).read_until(b'\n', &mut line)?;
    ensure!((line.len() as u64) < MOST_LINE_BYTES, "it sent a line without end");
    ensure!(line.pop() == Some(b'\n'), "the connection was closed");
    Ok(String::from_utf8_lossy(&line).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_error(link: &FrameLink) -> String {
        let receipts = std::iter::repeat_with(|| link.receive(Duration::from_millis(10)));
        format!("{:#}", receipts.filter_map(Result::err).next().unwrap())
    }

    #[test]
    fn a_peer_that_falls_silent_is_given_up_although_its_pipe_stays_open() {
        let (input, _open) = io::pipe().unwrap();
        let link = FrameLink::new(input, io::sink(), Arc::default(), Duration::from_millis(50));
        assert_eq!(first_error(&link), "nothing was heard for 50ms");
    }

    #[test]
    fn a_side_with_nothing_to_say_is_heard_all_the_same() {
        let (heard, output) = io::pipe().unwrap();
        let _link = FrameLink::new(io::empty(), output, Arc::default(), Duration::from_millis(6));
        let lines: Vec<_> = BufReader::new(heard).lines().take(5).map(Result::unwrap).collect();
        assert_eq!(lines, ["", GREETING, "", "", ""]);
    }

    #[test]
    fn what_is_no_frame_ends_the_link() {
        for (sent, why) in [
            ("Welcome\n".repeat(2000), "is not nvfio"),
            ("Welcome\n".into(), "nvfio did not start"),
            ("nvfio agent protocol 0\n".into(), "another release"),
            (format!("Welcome\n{GREETING}\n\n[\"start\",0]\n{{\n"), "damaged message"),
            (format!("{GREETING}\n[\"start\",{}]\n", u64::MAX), "more than 256 MiB"),
            (format!("{GREETING}\n[\"start\",9]\nshort"), "was closed"),
        ] {
            let error = first_error(&FrameLink::new(
                io::Cursor::new(sent),
                io::sink(),
                Arc::default(),
                LONGEST_SILENCE,
            ));
            assert!(error.contains(why), "{error}");
        }
    }
}
