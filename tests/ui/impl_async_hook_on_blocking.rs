use retro::retro;

pub struct Repo;

#[retro(on = _ => constant(1s), on_retry = async |_| {})]
impl Repo {
    #[retro]
    pub fn count(&self) -> std::io::Result<u64> {
        Ok(0)
    }

    #[retro]
    pub fn find(&self) -> std::io::Result<()> {
        Ok(())
    }
}

fn main() {}
