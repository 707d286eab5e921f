//! Names the shared library as `install` does, so that programs look for it under that name.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_VENDOR").as_deref() != Ok("apple") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libunspool.so.0");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
