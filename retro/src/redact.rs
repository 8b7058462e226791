//! Keeps the secrets in URLs out of the text that retro records.

use std::net::Ipv6Addr;
use std::panic::catch_unwind;
use std::sync::{PoisonError, RwLock};

static REDACTOR: RwLock<fn(&str) -> String> = RwLock::new(redact_urls);

/// Replaces [`redact_urls`] for the whole process.
///
/// The redactor gets each error's text before retro logs it, gives it to an observer or stores it.
/// The error that a function returns, and that a hook sees, is untouched. If the redactor panics,
/// none of that text is recorded.
///
/// # Examples
///
/// ```
/// retro::set_redactor(|text| {
///     let text = retro::redact_urls(text);
///     let words = text.split(' ').map(|word| if word.starts_with("sk_") { "sk_..." } else { word });
///     words.collect::<Vec<_>>().join(" ")
/// });
/// ```
pub fn set_redactor(redactor: fn(&str) -> String) {
    *REDACTOR.write().unwrap_or_else(PoisonError::into_inner) = redactor;
}

/// Every text that retro records passes through here, before it is cut to length.
pub(crate) fn redact(text: &str) -> String {
    let redactor = *REDACTOR.read().unwrap_or_else(PoisonError::into_inner);
    catch_unwind(|| redactor(text)).unwrap_or_else(|panic| {
        crate::panics::discard(panic);
        "(not recorded, as the redactor panicked)".to_owned()
    })
}

/// Cuts each URL in a text down to its scheme, host and port. It is the default
/// [redactor](set_redactor).
///
/// A URL ends at whitespace, a double quote, `<` or `>`. Where its host cannot be told from a
/// password, only the scheme is kept. `file:` and `sqlite:` keep their path.
///
/// # Examples
///
/// ```
/// use retro::redact_urls;
///
/// let text = "cannot reach https://ann:pw@api.test:8443/hooks/T1?key=k today";
/// assert_eq!(redact_urls(text), "cannot reach https://api.test:8443/... today");
/// assert_eq!(redact_urls("postgres://ann:pa/ss@db"), "postgres://...");
/// ```
#[must_use]
pub fn redact_urls(text: &str) -> String {
    let (mut redacted, mut rest) = (String::with_capacity(text.len()), text);
    while let Some((before, after)) = rest.split_once(':') {
        redacted.extend([before, ":"]);
        let scheme = before.rsplit(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or(before);
        let is_one_of = |names: &[&str]| names.iter().any(|name| scheme.eq_ignore_ascii_case(name));
        let is_file = is_one_of(&["file", "sqlite"]);
        // The second form is how some servers write a URL in JSON.
        let slashes = ["//", r"\/\/"].into_iter().find(|slashes| after.starts_with(slashes));
        if slashes.is_none() && !is_file {
            rest = after;
            continue;
        }
        let slashes = slashes.unwrap_or_default();
        let url;
        (url, rest) =
            split_before(&after[slashes.len()..], |c| c.is_whitespace() || "\"<>".contains(c));
        let (kept, mark) = if is_file {
            path(url)
        } else {
            origin(url, is_one_of(&["http", "https", "ws", "wss"]))
        };
        redacted.extend([slashes, kept, mark]);
    }
    redacted + rest
}

fn split_before(text: &str, is_end: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(is_end).unwrap_or(text.len()))
}

/// Of what follows a file's scheme, gives the part to keep and the mark for the part that goes.
fn path(url: &str) -> (&str, &str) {
    let (path, query) = split_before(url, |c| "?#".contains(c));
    let has_user = split_before(path, |c| c == '/').0.contains('@');
    let holds_another_url = path.contains("://") || path.contains(r":\/\/");
    match (has_user || holds_another_url, query) {
        (true, _) => ("", "..."),
        (false, "") => (path, ""),
        (false, _) => (path, "?..."),
    }
}

/// As [`path`], for a URL that names a server.
fn origin(url: &str, is_web: bool) -> (&str, &str) {
    let (authority, tail) = split_before(url, |c| r"/\?#".contains(c));
    let address = authority.rsplit('@').next().unwrap_or(authority);
    // In "cannot reach http://db:80: refused", the last colon belongs to the sentence.
    let bare = if tail.is_empty() {
        address.trim_end_matches([')', ',', '.', ':', ';', '\''])
    } else {
        address
    };
    // An `@` further on may end a password that holds a `/`, so that `address` is a piece of it. On
    // the web it is more often an e-mail address, unless the host looks like none.
    let looks_like_host = address.contains(['.', '[']) || address.starts_with("localhost");
    let may_be_password =
        tail.contains('@') && !(is_web && (looks_like_host || !authority.contains([':', '@'])));
    match tail {
        _ if may_be_password || !is_host_and_port(bare) => ("", "..."),
        "" | "/" => (address, tail),
        _ => (address, "/..."),
    }
}

fn is_host_and_port(address: &str) -> bool {
    let host = match address.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => address,
    };
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c)),
    }
}
