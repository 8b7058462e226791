//! Which I/O errors are worth retrying.

use std::io::{Error, ErrorKind};

/// Whether the error is a passing failure of a connection, a network, a name lookup or a busy
/// resource.
///
/// The work may have been applied all the same, so retry only what is idempotent. A kind that is
/// not recognised is not transient.
///
/// # Examples
///
/// ```
/// use std::io;
/// use std::net::TcpStream;
///
/// #[retro::retro(on = e: io::Error if retro::io::is_transient(e) => standard().max_retries(5))]
/// fn connect(address: &str) -> io::Result<TcpStream> {
///     TcpStream::connect(address)
/// }
/// ```
#[must_use]
pub fn is_transient(error: &Error) -> bool {
    is_unconnected(error)
        || matches!(
            error.kind(),
            ErrorKind::BrokenPipe
                | ErrorKind::ConnectionAborted
                | ErrorKind::ConnectionReset
                | ErrorKind::HostUnreachable
                | ErrorKind::Interrupted
                | ErrorKind::NetworkDown
                | ErrorKind::NetworkUnreachable
                | ErrorKind::NotConnected
                | ErrorKind::ResourceBusy
                | ErrorKind::TimedOut
                | ErrorKind::UnexpectedEof
                | ErrorKind::WouldBlock
        )
}

/// Whether it may pass, and can only come from opening a connection.
pub(crate) fn is_unconnected(error: &Error) -> bool {
    // Windows's WSAHOST_NOT_FOUND and WSATRY_AGAIN. Elsewhere std gives no kind and no code.
    let is_lookup = match error.raw_os_error() {
        Some(code) => cfg!(windows) && matches!(code, 11001 | 11002),
        None => error.to_string().starts_with("failed to lookup address information"),
    };
    is_lookup || matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::AddrNotAvailable)
}
