fn main() {
    // A program that is linked with `-lpapi`, through the symlink, must not load the real PAPI at run time.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libunhalted-papi.so");
    println!("cargo::rerun-if-changed=build.rs");
}
