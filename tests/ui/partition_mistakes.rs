#[retro::task(on = _ => stop, partition = tenant => concurrency(0))]
async fn zero(tenant: u64) -> Result<(), String> {
    Err(tenant.to_string())
}

#[retro::task(on = _ => stop, partition = tenant => ordered.concurrency(2))]
async fn both(tenant: u64) -> Result<(), String> {
    Err(tenant.to_string())
}

#[retro::task(on = _ => stop, partition = region)]
async fn of_state(#[state] region: String) -> Result<(), String> {
    Err(region)
}

fn main() {}
