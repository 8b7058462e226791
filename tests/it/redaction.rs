//! `retro::redact_urls`. `tests/observed` checks that all recorded text passes through it.

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use retro::redact_urls;

#[test]
fn a_url_keeps_its_scheme_host_and_port() {
    for (text, redacted) in [
        ("https://ann:pw@api.test:8443/hooks/T1?key=k", "https://api.test:8443/..."),
        ("<HTTP://[::1]:80?k> \"ws://a#b\"\nx", "<HTTP://[::1]:80/...> \"ws://a/...\"\nx"),
        (
            "redis://:pw@cache:6379 and http://bücher.test/",
            "redis://cache:6379 and http://bücher.test/",
        ),
        ("cannot reach http://db:80: refused", "cannot reach http://db:80: refused"),
        ("https://api.test:8443/users/ann@shop.test", "https://api.test:8443/..."),
        ("jdbc:postgresql://db/shop?password=p", "jdbc:postgresql://db/..."),
        (r#"{"url":"https:\/\/api.test\/hooks\/T1"}"#, r#"{"url":"https:\/\/api.test/..."}"#),
        ("postgres://ann:pa/ss@db", "postgres://..."),
        ("postgres://ann.lee:123/ss@db", "postgres://..."),
        ("https://ann:p@ss/word@api.test", "https://..."),
        ("https://ann:pw", "https://..."),
        ("sqlite:///srv/jobs.db file:/tmp/a.db", "sqlite:///srv/jobs.db file:/tmp/a.db"),
        ("sqlite:jobs.db?key=k", "sqlite:jobs.db?..."),
        ("file:https://ann:pw@api.test/T1", "file:..."),
        ("no such file: a?b, in std::fs at 10:30", "no such file: a?b, in std::fs at 10:30"),
    ] {
        assert_eq!(redact_urls(text), redacted);
        assert_eq!(redact_urls(redacted), redacted);
    }
}

#[test]
fn a_secret_in_any_part_of_any_url_is_removed() {
    const SECRET: &str = "SeCrEt";
    let mut rng = Rng::seed_from_u64(22);
    for _ in 0..20_000 {
        let mut piece = |choices: &[&str], most| -> String {
            (0..rng.random_range(1..=most)).map(|_| *choices.choose(&mut rng).unwrap()).collect()
        };
        let words =
            ["failed", " ", "(", ": ", "\"", "<", "é", "\n", "a::b", "url=", "file: ", "🦀"];
        let odd = [SECRET, "a", "7", "%2F", ":", "@", "=", "&", ";", "'", ")", ",", "é", "$", "_"];
        let mut text = String::new();
        for _ in 0..3 {
            let [user, password, path, query, fragment] =
                [(); 5].map(|()| piece(&odd, 3) + SECRET + &piece(&odd, 2));
            // People also leave the characters that end a host unescaped in a password.
            let unescaped = piece(&["", "", "/", "?", "#"], 1) + SECRET;
            text += &piece(&words, 4);
            text += &piece(&["https://", "postgres://", "git+ssh://", "AMQP://"], 1);
            text +=
                &piece(&["", &format!("{user}@"), &format!("{user}:{password}{unescaped}@")], 1);
            text += &piece(&["api.test", "db", "10.0.0.1:5432", "[::1]:80"], 1);
            text += &piece(
                &["", &format!("/{path}"), &format!("?{query}"), &format!("#{fragment}")],
                3,
            );
            text += &piece(&[" ", "\"", ">", "\t"], 1);
        }
        let redacted = redact_urls(&text);
        assert!(!redacted.contains(SECRET), "{text:?} became {redacted:?}");
        assert_eq!(redacted.matches("://").count(), 3, "{text:?} became {redacted:?}");
    }
}
