//! Holds the workspace to its layers. Cargo already refuses a cycle between crates.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

/// By top-level module: the others that it names.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path())
}

fn crates() -> Vec<PathBuf> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    entries(&top).chain(entries(&top.join("crates"))).filter(|path| path.join("Cargo.toml").exists()).collect()
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match path.extension() {
        Some(extension) if extension == "rs" => vec![path],
        _ => entries(&path).flat_map(sources).collect(),
    }
}

fn code(path: &Path) -> String {
    let text = fs::read_to_string(path).unwrap_or_default();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

fn imports(source: &Path) -> Imports {
    let (word, export) = (Regex::new(r"\w+").unwrap(), Regex::new(r"use (?:self::|crate::)?(\w+)::([^;]*);").unwrap());
    let path = Regex::new(r"\b(crate::|(?:super::)+)(\w+|\{[^;]*\})").unwrap();
    let root = code(&source.join("lib.rs")) + &code(&source.join("main.rs"));
    let name_of = |path: &Path| path.file_stem().unwrap().to_str().unwrap().to_owned();
    let modules = Vec::from_iter(entries(source).filter(|path| !["lib", "main"].contains(&&*name_of(path))));
    // A name that the root exports counts as its module.
    let mut homes = BTreeMap::new();
    for export in export.captures_iter(&root) {
        homes.extend(word.find_iter(&export[2]).map(|name| (name.as_str().to_owned(), export[1].to_owned())));
    }
    homes.extend(modules.iter().map(|module| (name_of(module), name_of(module))));

    let mut imports = Imports::new();
    for module in modules {
        let named = imports.entry(name_of(&module)).or_default();
        for file in sources(module.clone()) {
            let depth = file.strip_prefix(source).unwrap().iter().count() - usize::from(name_of(&file) == "mod");
            let code = code(&file);
            let tests_from = code.find("mod tests {").unwrap_or(code.len());
            for found in path.captures_iter(&code) {
                let depth = depth + usize::from(found.get(0).unwrap().start() > tests_from);
                if &found[1] == "crate::" || found[1].matches("super").count() == depth {
                    named.extend(word.find_iter(&found[2]).filter_map(|name| homes.get(name.as_str()).cloned()));
                }
            }
        }
        named.remove(&name_of(&module));
    }
    imports
}

/// Takes away the modules that import nothing, or that nothing imports, until only cycles are left.
fn cycles(mut imports: Imports) -> Imports {
    loop {
        let before = imports.clone();
        imports.values_mut().for_each(|named| named.retain(|name| before.contains_key(name)));
        imports.retain(|name, named| !named.is_empty() && before.values().any(|others| others.contains(name)));
        if imports == before {
            return imports;
        }
    }
}

#[test]
fn no_top_level_modules_import_each_other_in_a_cycle() {
    let found = crates().into_iter().map(|path| (cycles(imports(&path.join("src"))), path));
    let found = Vec::from_iter(found.filter(|(cycles, _)| !cycles.is_empty()));
    assert!(found.is_empty(), "{found:?}");
}

#[test]
fn a_cycle_is_found_through_an_export_of_the_root() {
    let files =
        [("lib.rs", "pub use a::A;"), ("a.rs", "use super::b::B;"), ("b/inner.rs", "use crate::{c, A};"), ("c.rs", "")];
    let root = spool_testkit::with_files(&files);
    assert_eq!(Vec::from_iter(cycles(imports(root.path())).into_keys()), ["a", "b"]);
}

#[test]
fn one_crate_each_names_glommio_and_openraft() {
    for (library, owner) in [("\nglommio", "runtime"), ("\nopenraft", "quorum")] {
        let users = crates().into_iter().filter(|path| code(&path.join("Cargo.toml")).contains(library));
        assert_eq!(Vec::from_iter(users.map(|path| path.file_name().unwrap().to_owned())), [owner]);
    }
}
