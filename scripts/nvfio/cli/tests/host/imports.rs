//! Checks that the source keeps its layers. Cargo does that between crates, and this between files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use nvfio_testkit::{repository, shell};
use syn::visit::{self, Visit};
use syn::{Item, ItemMod, UseTree, Visibility};

type Module = Vec<String>;

/// What one file names outside its tests.
#[derive(Default)]
struct Names {
    paths: Vec<Vec<String>>,
    /// Where each name leads that it only passes on.
    exports: BTreeMap<String, Vec<String>>,
}

fn flatten(tree: &UseTree, mut prefix: Vec<String>) -> Vec<Vec<String>> {
    let (name, rest) = match tree {
        UseTree::Group(group) => {
            return group.items.iter().flat_map(|tree| flatten(tree, prefix.clone())).collect();
        }
        UseTree::Path(path) => (path.ident.to_string(), Some(&path.tree)),
        UseTree::Name(name) => (name.ident.to_string(), None),
        UseTree::Rename(rename) => (rename.ident.to_string(), None),
        UseTree::Glob(_) => ("*".to_owned(), None),
    };
    prefix.push(name);
    rest.map_or_else(|| vec![prefix.clone()], |rest| flatten(rest, prefix.clone()))
}

impl Visit<'_> for Names {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(ItemMod { ident, .. }) if ident == "tests" => {}
            Item::Use(import) if matches!(import.vis, Visibility::Inherited) => {
                self.paths.extend(flatten(&import.tree, Vec::new()));
            }
            Item::Use(export) => {
                let paths = flatten(&export.tree, Vec::new()).into_iter();
                self.exports.extend(paths.map(|path| (path.last().unwrap().clone(), path)));
            }
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let names: Vec<_> = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        self.paths.extend((names.len() > 1).then_some(names));
        visit::visit_path(self, path);
    }
}

/// The file that defines what `path` means in `from`.
fn resolve(files: &BTreeMap<Module, Names>, from: &Module, path: &[String]) -> Module {
    let mut module = from.clone();
    for (index, name) in path.iter().enumerate() {
        let child = [&module[..], std::slice::from_ref(name)].concat();
        let export = files.get(&module).and_then(|names| names.exports.get(name));
        match (name.as_str(), export) {
            ("crate", _) => module.clear(),
            ("super", _) => drop(module.pop()),
            ("self", _) => {}
            _ if files.contains_key(&child) => module = child,
            (_, Some(export)) => {
                return resolve(files, &module, &[export, &path[index + 1..]].concat());
            }
            _ => break,
        }
    }
    module
}

/// The files of a crate that lie on a circle of imports, or between two.
fn circular(sources: &[(String, String)]) -> Vec<String> {
    let parse = |(path, text): &(String, String)| {
        let steps = path.trim_end_matches(".rs").split('/');
        let module = steps.filter(|step| !["mod", "lib", "main"].contains(step)).map(String::from);
        let mut names = Names::default();
        names.visit_file(&syn::parse_file(text).unwrap());
        (module.collect(), names)
    };
    let files: BTreeMap<Module, Names> = sources.iter().map(parse).collect();
    let mut edges = BTreeSet::new();
    for (from, names) in &files {
        let imported = names.paths.iter().map(|path| resolve(&files, from, path));
        edges.extend(imported.filter(|to| to != from).map(|to| (from.join("::"), to.join("::"))));
    }
    loop {
        let (froms, tos): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        if froms == tos {
            return froms.into_iter().collect();
        }
        edges.retain(|(from, to)| tos.contains(from) && froms.contains(to));
    }
}

fn sources(folder: &Path) -> Vec<(String, String)> {
    let found =
        shell(&format!("cd '{}'; find * -name '*.rs' ! -name '*tests.rs'", folder.display()));
    found
        .lines()
        .map(|path| (path.into(), fs::read_to_string(folder.join(path)).unwrap()))
        .collect()
}

#[test]
fn a_circle_is_found_through_an_export_and_a_bare_path() {
    let with = |two: &str| {
        let files = [
            ("lib.rs", "pub use a::one::One;"),
            ("a/mod.rs", "pub mod one; mod two;"),
            ("a/one.rs", "use super::{two::Two}; pub struct One(Two);"),
            ("a/two.rs", two),
        ];
        circular(&files.map(|(path, text)| (path.to_owned(), text.to_owned())))
    };
    assert_eq!(with("pub struct Two(Box<crate::One>);"), ["a::one", "a::two"]);
    assert!(with("pub struct Two; mod tests { use crate::One; }").is_empty());
}

#[test]
fn no_imports_go_in_a_circle() {
    let manifest = fs::read_to_string(repository().join("Cargo.toml")).unwrap();
    let members = manifest.split_once("members = [").unwrap().1.split_once(']').unwrap().0;
    let of_crate = |member: &str| circular(&sources(&repository().join(member).join("src")));
    let circles: Vec<_> = members.split('"').skip(1).step_by(2).map(of_crate).collect();
    assert!(circles.len() > 5 && circles.concat().is_empty(), "{circles:?}");
}
