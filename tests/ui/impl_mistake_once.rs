use retro::retro;

pub struct Repo;

#[retro(on = _ => constnat(1s), attempt = attempt)]
impl Repo {
    #[retro]
    pub fn count(&self) -> std::io::Result<u64> {
        Ok(attempt.number())
    }

    #[retro(max_retries = 3)]
    pub fn find(&self) -> std::io::Result<()> {
        Ok(())
    }
}

fn main() {}
