//! Reading a `postgres:` URL without ever repeating it.

use sqlx::postgres::PgConnectOptions;

use crate::queue::Error;

/// Also says whether it has `pooler=transaction`.
pub fn parse(url: &str) -> Result<(PgConnectOptions, bool), Error> {
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let (poolers, parameters): (Vec<&str>, Vec<&str>) =
        query.split('&').partition(|parameter| parameter.starts_with("pooler="));
    if poolers.iter().any(|parameter| *parameter != "pooler=transaction") {
        return Err(Error::BadUrl("the only value of `pooler` is `transaction`".into()));
    }
    if has_stray_password(address, &parameters) {
        return Err(Error::BadUrl(
            "a parameter or a password has strayed into another part; write `?` before the first \
             parameter and `&` before each other, and percent-encode the password"
                .into(),
        ));
    }
    let options: PgConnectOptions = format!("{address}?{}", parameters.join("&"))
        .parse()
        .map_err(|error: sqlx::Error| Error::BadUrl(error.to_string()))?;
    // The queue stores no floats, and PgBouncer refuses this parameter unless it is told not to.
    Ok((options.extra_float_digits(None), !poolers.is_empty()))
}

/// The server and sqlx both quote a name or a value that they refuse.
fn has_stray_password(address: &str, parameters: &[&str]) -> bool {
    let has_password = |text: &str| text.to_lowercase().contains("password=");
    let database = address.splitn(4, '/').nth(3).unwrap_or_default();
    let values = parameters.iter().filter_map(|parameter| parameter.split_once('='));
    has_password(address)
        || database.contains(['=', '@'])
        || values.into_iter().any(|(key, value)| key != "password" && has_password(value))
}
