//! Which I/O errors are worth retrying.

use std::io::{Error, ErrorKind};

/// Whether the error is a passing failure of a connection, a network or a busy resource.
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
    matches!(
        error.kind(),
        ErrorKind::BrokenPipe
            | ErrorKind::ConnectionAborted
            | ErrorKind::ConnectionRefused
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
