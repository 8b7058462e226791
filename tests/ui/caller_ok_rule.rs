fn main() {
    let _caller = retro::caller!(error = (), on = Ok(None) => constant(1s));
}
