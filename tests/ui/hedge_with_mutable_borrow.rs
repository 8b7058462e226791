pub struct Repo;

impl Repo {
    #[retro::retro(hedge = 10ms)]
    pub async fn read<'a>(&mut self, _into: &'a mut Vec<u8>, _key: &str) -> Result<(), ()> {
        Ok(())
    }
}

fn main() {}
