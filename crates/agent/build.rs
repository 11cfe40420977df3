//! Compiles the small programs that the agent carries.

use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=programs");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    for name in ["holder", "init"] {
        let mut compiler =
            cc::Build::new().pic(false).debug(false).try_get_compiler()?.to_command();
        compiler.args([
            "-Os",
            "-s",
            "-static",
            "-nostdlib",
            "-ffreestanding",
            "-fno-stack-protector",
        ]);
        run(compiler.arg(format!("programs/{name}.c")).arg("-o").arg(out.join(name)))?;
    }
    let mut rustc = Command::new(std::env::var("RUSTC")?);
    rustc.args(["--edition=2024", "-Copt-level=s", "-Cpanic=abort", "-Clto", "-Cstrip=symbols"]);
    rustc.args(std::env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg("--target").arg(std::env::var("TARGET")?);
    run(rustc.args(["programs/scribe.rs", "-o"]).arg(out.join("scribe")))
}

fn run(compiler: &mut Command) -> Result<(), Box<dyn std::error::Error>> {
    match compiler.status()?.success() {
        true => Ok(()),
        false => Err(format!("{compiler:?} failed").into()),
    }
}
