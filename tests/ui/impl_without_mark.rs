pub struct Repo;

#[retro::retro(on = _ => constant(1s))]
impl Repo {
    pub fn find(&self) -> std::io::Result<()> {
        Ok(())
    }
}

fn main() {}
