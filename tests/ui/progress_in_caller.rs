fn main() {
    let _caller = retro::caller!(error = (), on = _ => constant(1s), progress = 1);
}
