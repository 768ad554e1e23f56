//! Requests to stop, from the system.

use amphi::Result;

/// Resolves at the first request to stop from now on. A server that may run under `nohup` must
/// not take `hangups` as one.
#[cfg(unix)]
pub fn stop(hangups: bool) -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter();
    let signals = kinds.chain(hangups.then(SignalKind::hangup)).map(signal);
    let mut signals = signals.collect::<Result<Vec<_>, _>>()?;
    Ok(async move {
        futures_util::future::select_all(signals.iter_mut().map(|it| Box::pin(it.recv()))).await;
    })
}

/// Resolves at the first request to stop from now on. A process does not outlive its console.
#[cfg(windows)]
pub fn stop(_hangups: bool) -> Result<impl Future<Output = ()>> {
    use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close, ctrl_shutdown};
    let mut events = (ctrl_c()?, ctrl_break()?, ctrl_close()?, ctrl_shutdown()?);
    Ok(async move {
        tokio::select! {
            _ = events.0.recv() => {}
            _ = events.1.recv() => {}
            _ = events.2.recv() => {}
            _ = events.3.recv() => {}
        }
    })
}
