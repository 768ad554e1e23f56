//! One message to a line, on standard input and output.

use std::{io, time::Duration};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::{Line, Outlet, stop_requested};
use crate::{
    lifecycle::{Caller, Engine, Place},
    lines::Lines,
    model::{Error, Result},
    server::Server,
};

type Input = Box<dyn AsyncRead + Send + Unpin>;
type Sink = Box<dyn AsyncWrite + Send + Unpin>;

impl Server {
    /// Serves one client on standard input and output, until the input ends or the process is
    /// asked to stop. Calls in progress then get [`Limits::shutdown_grace`](crate::Limits) to finish.
    ///
    /// Standard output is the protocol's: write logs to standard error.
    pub async fn serve_stdio(self) -> Result<()> {
        let engine = Engine::start(self, Place::Stdio).await?;
        let stop = stop_requested()?;
        // On a worker, so that a message never has to cross from one thread to another.
        let serving = tokio::spawn(async move {
            let (input, mut output, _restore) = streams()?;
            let line = Line::new(engine.clone(), Outlet::lines());
            let write = async {
                let mut waiting = Default::default();
                while line.outlet.take(&mut waiting).await {
                    waiting.write_to(&mut output).await?;
                }
                io::Result::Ok(())
            };
            let read = async {
                let ended = tokio::select! {
                    ended = read(&line, input, engine.host.limits.message_size) => ended,
                    () = stop => Ok(()),
                    () = line.outlet.closed() => Ok(()),
                };
                engine.shut_down().await;
                line.outlet.close();
                ended
            };
            let write = async {
                let flushed = async {
                    line.outlet.closed().await;
                    tokio::time::sleep(Duration::from_secs(5)).await
                };
                let written = tokio::select! { written = write => written, () = flushed => Ok(()) };
                line.outlet.close();
                written.or_else(|error| {
                    if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) }
                })
            };
            let (read, written) = tokio::join!(read, write);
            read.and(written)
        });
        Ok(serving.await??)
    }
}

async fn read(line: &Line, input: Input, limit: usize) -> io::Result<()> {
    let mut lines = Lines::new(input, limit);
    while let Some(next) = lines.next().await? {
        let has_room = match next {
            Ok(bytes) => line.receive(bytes, Caller::default()),
            Err(_) => line.refuse(Error::invalid_request(format!("A line may hold {limit} bytes"))),
        };
        if !has_room {
            line.outlet.room().await;
        }
    }
    Ok(())
}

/// Pipes and sockets are used without blocking, which spares a thread and two switches a message.
#[cfg(unix)]
fn streams() -> io::Result<(Input, Sink, impl Send)> {
    use std::{
        fs::File,
        os::{
            fd::{AsFd, OwnedFd},
            unix::{fs::FileTypeExt, net::UnixStream},
        },
    };

    use tokio::net::unix::pipe;

    /// Whoever shares a descriptor expects it to block, as it did before.
    struct Restore(Vec<UnixStream>);
    impl Drop for Restore {
        fn drop(&mut self) {
            self.0.iter().for_each(|it| drop(it.set_nonblocking(false)));
        }
    }

    let mut restore = Restore(Vec::new());
    let mut open = |descriptor: OwnedFd| {
        let file = File::from(descriptor);
        let kind = file.metadata()?.file_type();
        if kind.is_fifo() || kind.is_socket() {
            let twin = UnixStream::from(OwnedFd::from(file.try_clone()?));
            twin.set_nonblocking(true)?;
            restore.0.push(twin);
        }
        io::Result::Ok((file, kind))
    };
    let socket = |file: File| tokio::net::UnixStream::from_std(OwnedFd::from(file).into());
    let input: Input = match open(io::stdin().as_fd().try_clone_to_owned()?)? {
        (file, kind) if kind.is_fifo() => Box::new(pipe::Receiver::from_file_unchecked(file)?),
        (file, kind) if kind.is_socket() => Box::new(socket(file)?),
        _ => Box::new(blocking_input()),
    };
    let output: Sink = match open(io::stdout().as_fd().try_clone_to_owned()?)? {
        (file, kind) if kind.is_fifo() => Box::new(pipe::Sender::from_file_unchecked(file)?),
        (file, kind) if kind.is_socket() => Box::new(socket(file)?),
        _ => Box::new(tokio::io::stdout()),
    };
    Ok((input, output, restore))
}

#[cfg(not(unix))]
fn streams() -> io::Result<(Input, Sink, impl Send)> {
    Ok((Box::new(blocking_input()), Box::new(tokio::io::stdout()), ()))
}

/// Reads on a thread of its own: the runtime would wait at exit for a read on one of its threads.
fn blocking_input() -> impl AsyncRead + Send + Unpin {
    let (input, mut sink) = tokio::io::duplex(64 * 1024);
    let runtime = tokio::runtime::Handle::current();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = io::Read::read(&mut io::stdin(), &mut buffer)
            && runtime.block_on(sink.write_all(&buffer[..length])).is_ok()
        {}
    });
    input
}
