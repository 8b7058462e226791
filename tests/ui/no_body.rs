pub trait Store {
    #[retro::retro(on = _ => constant(1s))]
    fn find(&self) -> Result<(), ()>;
}

fn main() {}
