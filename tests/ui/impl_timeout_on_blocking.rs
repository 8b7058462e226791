pub struct Repo;

#[retro::retro(on = _ => standard(), timeout = 2s)]
impl Repo {
    #[retro::retro]
    pub fn run(&self) -> std::io::Result<()> {
        Ok(())
    }
}

fn main() {}
