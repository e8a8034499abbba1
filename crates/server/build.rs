//! The page's files are embedded, so a change to them must rebuild the crate.

fn main() {
    println!("cargo::rerun-if-changed=page/public");
}
