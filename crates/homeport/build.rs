//! Has the linker put the code that daemons run side by side. See `hot.ld`.

use std::env::var;

fn main() -> Result<(), std::env::VarError> {
    println!("cargo::rerun-if-changed=hot.ld");
    if var("PROFILE")? == "release" {
        let (source, out) = (var("CARGO_MANIFEST_DIR")?, var("OUT_DIR")?);
        println!("cargo::rustc-link-arg-bins=-T{source}/hot.ld");
        // `make layout` reads it.
        println!("cargo::rustc-link-arg-bins=-Wl,-Map={out}/homeport.map");
    }
    Ok(())
}
