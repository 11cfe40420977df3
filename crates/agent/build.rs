//! Compiles the program of the container that holds a task's shared namespaces.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=holder.c");
    let program = std::path::Path::new(&std::env::var("OUT_DIR")?).join("holder");
    let mut compiler = cc::Build::new().pic(false).debug(false).try_get_compiler()?.to_command();
    compiler.args(["-Os", "-s", "-static", "-nostdlib", "-fno-stack-protector", "holder.c", "-o"]);
    match compiler.arg(program).status()?.success() {
        true => Ok(()),
        false => Err("cannot compile holder.c".into()),
    }
}
