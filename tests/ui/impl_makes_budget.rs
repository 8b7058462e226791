pub struct Repo;

#[retro::retro(on = _ => standard(), budget = retro::Budget::new(10, 0.1))]
impl Repo {
    #[retro::retro]
    pub fn run(&self) -> std::io::Result<()> {
        Ok(())
    }
}

fn main() {}
