use retro::retro;

pub struct Repo;

#[retro(max_duration = 5s)]
impl Repo {
    #[retro]
    pub fn count(&self) -> std::io::Result<u64> {
        Ok(0)
    }

    #[retro(on = _ => constant(1s))]
    pub fn find(&self) -> std::io::Result<()> {
        Ok(())
    }
}

fn main() {}
