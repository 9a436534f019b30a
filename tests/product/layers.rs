//! Imports between the top-level modules of `src/` run one way.
//!
//! The table of folders in `docs/architecture.md` is the only statement of the layers, so it cannot go stale.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The text of each Rust file, by its path under `src/`.
type Sources = BTreeMap<String, String>;

/// For each top-level module, the others that it imports, each with one file that does so.
type Imports = BTreeMap<String, BTreeMap<String, String>>;

/// The front ends reach the database only through `operations`.
const FORBIDDEN: [(&str, &str); 2] = [("cli", "store"), ("api", "store")];

/// A path that some code names, resolved from the crate's root.
struct Named {
    path: Vec<String>,
    /// The name after `as`.
    alias: Option<String>,
}

#[test]
fn imports_follow_the_layers_of_the_architecture_page() {
    let faults = faults(&sources(), &layers());
    assert!(faults.is_empty(), "see \"Folders\" in docs/architecture.md:\n{}", faults.join("\n"));
}

#[test]
fn a_planted_import_is_found_however_it_is_written() {
    let (sources, layers) = (sources(), layers());
    for (file, code) in [
        ("store/planted.rs", "use crate::operations::Store;"),
        ("store/planted.rs", "use crate::{error::{Error as E, Result}, operations};"),
        ("store/planted.rs", "fn f<'a>(_: &'a u8) { g('\"', \"//\", crate::operations::queue::sizes) }"),
        ("store/planted.rs", "use super::super::operations;"),
        ("store/planted/mod.rs", "use super::{backend, super::operations};"),
        ("store/planted.rs", "mod tests { use super::super::super::operations; }"),
        ("store/planted.rs", "mod tests { fn f() {} } use super::super::operations;"),
        ("store/planted.rs", "macro_rules! m { () => { $crate::operations::Store } }"),
        ("store/planted.rs", "use crate::Store;"),
    ] {
        let faults = faults(&with(&sources, file, code), &layers);
        assert!(
            faults.contains(&format!("src/{file} imports operations, which is in a higher layer")),
            "{code}"
        );
        assert!(faults.iter().any(|fault| fault.starts_with("a cycle: ")), "{code}");
    }
}

#[test]
fn each_rule_is_enforced_and_text_that_is_not_code_is_ignored() {
    let (sources, layers) = (sources(), layers());
    let planted = |file, code| faults(&with(&sources, file, code), &layers);
    assert_eq!(planted("json/planted.rs", "use crate::evidence;"), ["a cycle: evidence -> json -> evidence"]);
    assert_eq!(planted("cli/planted.rs", "use crate::store;"), ["src/cli/planted.rs imports store directly"]);
    assert_eq!(planted("api/planted.rs", "use crate::store;"), ["src/api/planted.rs imports store directly"]);
    assert_eq!(planted("planted.rs", ""), ["src/planted is missing from the table"]);
    assert_eq!(
        planted("json/planted.rs", "use crate::*;"),
        ["src/json/planted.rs imports *, which is no module"]
    );
    let harmless = r##"
        /// [`crate::cli`]
        /* crate::cli /* nested */ crate::cli */
        pub(crate) const TEXTS: [&str; 2] = ["\" crate::cli", r#"" crate::cli"#];
        mod tests { use super::super::*; }"##;
    assert_eq!(planted("json/planted.rs", harmless), [""; 0]);
}

fn with(sources: &Sources, file: &str, code: &str) -> Sources {
    sources.clone().into_iter().chain([(file.into(), code.into())]).collect()
}

fn sources() -> Sources {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut sources, mut folders) = (Sources::new(), vec![root.clone()]);
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let name = path.strip_prefix(&root).unwrap().to_str().unwrap().replace('\\', "/");
                sources.insert(name, fs::read_to_string(path).unwrap());
            }
        }
    }
    sources
}

/// Each module's layer, from rows like ``| 7 | `src/store` | … |``.
fn layers() -> BTreeMap<String, u32> {
    let row = |line: &str| {
        let mut cells = line.strip_prefix('|')?.split('|').map(str::trim);
        let layer = cells.next()?.parse().ok()?;
        let module = cells.next()?.strip_prefix("`src/")?.strip_suffix('`')?;
        Some((module.trim_end_matches(".rs").to_owned(), layer))
    };
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/architecture.md")).unwrap();
    page.lines().filter_map(row).collect()
}

fn faults(sources: &Sources, layers: &BTreeMap<String, u32>) -> Vec<String> {
    let imports = imports(sources);
    let stale = layers.keys().filter(|module| !imports.contains_key(*module));
    let mut faults: Vec<_> =
        stale.map(|module| format!("src/{module} is in the table but is gone")).collect();
    for (module, imported) in &imports {
        let Some(layer) = layers.get(module) else {
            faults.push(format!("src/{module} is missing from the table"));
            continue;
        };
        for (other, file) in imported {
            if !imports.contains_key(other) {
                faults.push(format!("src/{file} imports {other}, which is no module"));
            } else if layers.get(other) > Some(layer) {
                faults.push(format!("src/{file} imports {other}, which is in a higher layer"));
            } else if FORBIDDEN.contains(&(module, other)) {
                faults.push(format!("src/{file} imports {other} directly"));
            }
        }
    }
    let mut acyclic = BTreeSet::new();
    let cycle = imports.keys().find_map(|module| cycle(&imports, module, &mut Vec::new(), &mut acyclic));
    faults.extend(cycle.map(|cycle| format!("a cycle: {cycle}")));
    faults
}

/// Searches depth first from `module`, which was reached through `trail`.
fn cycle<'i>(
    imports: &'i Imports,
    module: &'i str,
    trail: &mut Vec<&'i str>,
    acyclic: &mut BTreeSet<&'i str>,
) -> Option<String> {
    if let Some(start) = trail.iter().position(|&earlier| earlier == module) {
        return Some(format!("{} -> {module}", trail[start..].join(" -> ")));
    }
    if acyclic.contains(module) {
        return None;
    }
    let imported = imports.get(module)?;
    trail.push(module);
    let found = imported.keys().find_map(|other| cycle(imports, other, trail, acyclic));
    trail.pop();
    acyclic.insert(module);
    found
}

fn imports(sources: &Sources) -> Imports {
    // To import a name that `lib.rs` re-exports is to import the module that it comes from.
    let re_exports: BTreeMap<_, _> = named_paths(&sources["lib.rs"], Vec::new())
        .into_iter()
        .filter_map(|Named { path, alias }| Some((alias.or(path.last().cloned())?, path.first()?.clone())))
        .collect();
    let mut imports = Imports::new();
    for (file, code) in sources.iter().filter(|(file, _)| !["lib.rs", "main.rs"].contains(&file.as_str())) {
        let segments = file.trim_end_matches(".rs").split('/').filter(|&segment| segment != "mod");
        let module: Vec<_> = segments.map(String::from).collect();
        let imported = imports.entry(module[0].clone()).or_default();
        for Named { path, .. } in named_paths(code, module.clone()) {
            let other = path.first().map(|name| re_exports.get(name).unwrap_or(name));
            imported.extend(
                other.filter(|&other| *other != module[0]).map(|other| (other.clone(), file.clone())),
            );
        }
    }
    imports
}

/// Every path in the `code` of `module` that begins with `crate`, `super` or `self`.
fn named_paths(code: &str, mut module: Vec<String>) -> Vec<Named> {
    let tokens = tokens(code);
    let mut rest = &tokens[..];
    // For each open brace, whether it is that of an inline module, inside which `super` means one level less.
    let (mut braces, mut named) = (Vec::new(), Vec::new());
    loop {
        rest = match rest {
            [] => return named,
            ["crate" | "super" | "self", "::", ..] => follow(rest, module.clone(), &mut named),
            ["mod", name, "{", rest @ ..] => {
                module.push((*name).into());
                braces.push(true);
                rest
            }
            ["{", rest @ ..] => {
                braces.push(false);
                rest
            }
            ["}", rest @ ..] => {
                if braces.pop().expect("braces are balanced") {
                    module.pop();
                }
                rest
            }
            [_, rest @ ..] => rest,
        };
    }
}

/// Reads a path or a `use` tree that goes on from `path`, and returns the tokens after it.
fn follow<'t>(tokens: &'t [&'t str], mut path: Vec<String>, named: &mut Vec<Named>) -> &'t [&'t str] {
    let mut rest = &tokens[1..];
    match tokens[0] {
        "{" => loop {
            rest = match rest {
                ["}", rest @ ..] => return rest,
                [",", rest @ ..] => rest,
                _ => follow(rest, path.clone(), named),
            };
        },
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        "self" => {}
        name => path.push(name.into()),
    }
    let (alias, rest) = match rest {
        ["::", rest @ ..] => return follow(rest, path, named),
        ["as", alias, rest @ ..] => (Some((*alias).into()), rest),
        _ => (None, rest),
    };
    named.push(Named { path, alias });
    rest
}

/// The words and punctuation of `code`, without its comments and literals.
fn tokens(mut code: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = code.chars().next() {
        if let Some(rest) = after_comment(code).or_else(|| after_literal(code)) {
            code = rest;
            continue;
        }
        let word = code.find(|character: char| !character.is_alphanumeric() && character != '_');
        let length = match word.unwrap_or(code.len()) {
            0 if code.starts_with("::") => 2,
            0 => first.len_utf8(),
            length => length,
        };
        tokens.extend((!first.is_whitespace()).then_some(&code[..length]));
        code = &code[length..];
    }
    tokens
}

/// The rest of `code`, if it begins with a comment.
fn after_comment(code: &str) -> Option<&str> {
    if code.starts_with("//") {
        return Some(code.split_once('\n').map_or("", |(_, rest)| rest));
    }
    let mut rest = code.strip_prefix("/*")?;
    while !rest.starts_with("*/") {
        let first = rest.chars().next()?;
        rest = if rest.starts_with("/*") { after_comment(rest)? } else { &rest[first.len_utf8()..] };
    }
    Some(&rest[2..])
}

/// The rest of `code`, if it begins with a string or a character. A lifetime is neither.
fn after_literal(code: &str) -> Option<&str> {
    if let Some(raw) = ["r", "br", "cr"].iter().find_map(|prefix| code.strip_prefix(prefix)) {
        let text = raw.trim_start_matches('#');
        let end = format!("\"{}", &raw[..raw.len() - text.len()]);
        return Some(text.strip_prefix('"')?.split_once(&end)?.1);
    }
    let mut characters = code.chars();
    let quote = characters.next().filter(|quote| ['"', '\''].contains(quote))?;
    if quote == '\'' && !code.starts_with("'\\") && code.chars().nth(2) != Some('\'') {
        return None;
    }
    loop {
        match characters.next()? {
            '\\' => drop(characters.next()),
            character if character == quote => return Some(characters.as_str()),
            _ => {}
        }
    }
}
