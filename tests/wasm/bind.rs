//! Writes the JavaScript that loads a wasm file in Node. It takes the file, and a folder.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let (wasm, folder) =
        arguments.next().zip(arguments.next()).ok_or("give a file and a folder")?;
    Ok(wasm_bindgen_cli_support::Bindgen::new().input_path(wasm).nodejs(true)?.generate(folder)?)
}
