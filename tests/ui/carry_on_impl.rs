pub struct Repo;

#[retro::retro(on = _ => standard(), carry = id)]
impl Repo {
    #[retro::retro]
    pub fn run(&self) -> std::io::Result<()> {
        Ok(())
    }
}

fn main() {}
