//! Links a release with `optional.ld`.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=optional.ld");
    if let (Ok("release"), Ok(folder)) = (env::var("PROFILE").as_deref(), env::var("CARGO_MANIFEST_DIR")) {
        println!("cargo::rustc-link-arg-bins=-T{folder}/optional.ld");
    }
}
