fn main() {
    let _ = retro::caller!(error = std::io::Error, on = _ => standard(), hedge = 10ms);
}
