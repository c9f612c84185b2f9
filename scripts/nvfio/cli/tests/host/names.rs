//! Checks that a type's name means one thing in the whole project.

use std::collections::BTreeMap;
use std::fs;

use nvfio_testkit::{repository, shell};
use syn::Item;

/// Each is one thing in two forms: in the driver, and in the C ABI or a result folder. Each of the
/// driver's layers has its `Error`.
const MIRRORED: [&str; 7] = ["Command", "Error", "Link", "Mode", "Operation", "Zone", "Zoning"];

#[test]
fn no_two_types_share_a_name() {
    let sources =
        "find driver engine scripts -path '*/src/*.rs' ! -name '*tests.rs' ! -path '*/testkit/*'";
    let root = repository();
    let mut files = BTreeMap::<String, Vec<String>>::new();
    for file in shell(&format!("cd '{}'; {sources}", root.display())).lines() {
        for item in syn::parse_file(&fs::read_to_string(root.join(file)).unwrap()).unwrap().items {
            let name = match item {
                Item::Struct(it) => it.ident,
                Item::Enum(it) => it.ident,
                Item::Trait(it) => it.ident,
                Item::Type(it) => it.ident,
                _ => continue,
            };
            files.entry(name.to_string()).or_default().push(file.into());
        }
    }
    files.retain(|_, files| files.len() > 1);
    assert_eq!(Vec::from_iter(files.keys()), MIRRORED, "{files:#?}");
}
