//! Which build this is.

/// The scripts add the commit, which a build by cargo alone does not know.
pub(crate) const VERSION: &str = match option_env!("NVFIO_VERSION") {
    Some(version) => version,
    None => env!("CARGO_PKG_VERSION"),
};
