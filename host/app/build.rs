fn main() {
    // `include_dir!` cannot tell Cargo itself.
    println!("cargo::rerun-if-changed=page");
}
