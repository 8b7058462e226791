fn main() {
    let _caller = retro::caller!(on = _ => constant(1s));
}
