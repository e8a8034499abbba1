//! Rebuilds the crate when the page's files change, because they are embedded in it.

fn main() {
    println!("cargo::rerun-if-changed=page/public");
}
