#[retro::retro(on = _ => standard())]
pub fn charge(mut cents: u64, (mut rows, _): (Vec<u8>, u8)) -> Result<(), u64> {
    cents += rows.drain(..).count() as u64;
    Err(cents)
}

#[async_trait::async_trait]
pub trait Flush {
    async fn flush(self) -> Result<(), Option<u8>>;
}

#[async_trait::async_trait]
impl Flush for Vec<u8> {
    #[retro::retro(on = _ => standard())]
    async fn flush(mut self) -> Result<(), Option<u8>> {
        Err(self.pop())
    }
}

fn main() {}
