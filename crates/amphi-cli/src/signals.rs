//! Requests to stop, from the system.

use amphi::{__private::stop_requested, Result};

/// Resolves at the first request to stop from now on. A server that may run under `nohup` must
/// not take `hangups` as one.
#[cfg(unix)]
pub fn stop(hangups: bool) -> Result<impl Future<Output = ()>> {
    use futures_util::future::OptionFuture;
    use tokio::signal::unix::{SignalKind, signal};
    let requested = stop_requested()?;
    let mut hangup = hangups.then(|| signal(SignalKind::hangup())).transpose()?;
    Ok(async move {
        tokio::select! {
            () = requested => {}
            Some(_) = OptionFuture::from(hangup.as_mut().map(|it| it.recv())) => {}
        }
    })
}

/// Resolves at the first request to stop from now on. A process does not outlive its console.
#[cfg(windows)]
pub fn stop(_hangups: bool) -> Result<impl Future<Output = ()>> {
    Ok(stop_requested()?)
}
