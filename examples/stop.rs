//! The signals on which the examples stop. Unless a program handles them, its locks stay until its session times out.

/// Completes on Ctrl-C, or on SIGTERM, which systemd and Kubernetes send.
pub(crate) async fn requested() -> std::io::Result<()> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_shutdown()?;
    tokio::select! {
        interrupted = tokio::signal::ctrl_c() => interrupted,
        _ = terminate.recv() => Ok(()),
    }
}
