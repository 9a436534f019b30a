//! The manual's commands and settings, run as they are written.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files =
        [root.to_owned(), root.join("docs")].into_iter().flat_map(|folder| folder.read_dir().unwrap());
    let pages =
        files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|end| end == "md"));
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

/// Runs `script` in the site, with `spanseal` on the path and `$RUN` set.
fn shell(site: &Site, script: &str) -> String {
    let binary = binary();
    let path =
        format!("{}:{}", Path::new(&binary).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(site.path(".")).env("PATH", path).env("RUN", &run_id(1)[..8]);
    let output = command
        .envs(site.command("").get_envs().filter_map(|(name, value)| Some((name, value?))))
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}\n{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_readme_takes_a_run_from_an_agent_to_a_client() {
    let readme = include_str!("../../README.md");
    let site = Site::new("");
    site.write("spanseal.yaml", code_blocks(readme, "yaml").next().unwrap());
    let (mut server, mut shown) = (None, String::new());
    for line in code_blocks(readme, "sh").flat_map(str::lines) {
        match line.strip_prefix("spanseal serve") {
            None => shown = shell(&site, line),
            Some(options) => {
                let server = server.insert(site.serve(&format!("{options} --grace 50ms")));
                server.send(&[root(1), tool(1, 2, "lookup_order").with(ARGUMENTS, "order 17")]);
                site.sealed(1);
            }
        }
    }
    assert!(shown.contains("SAFE") && shown.contains("Example Ltd") && shown.contains("order 17"), "{shown}");
}

#[test]
fn every_command_in_the_manual_has_only_options_that_exist() {
    let site = Site::new("");
    let mut count = 0;
    for (_, page) in pages() {
        for block in code_blocks(&page, "sh").map(|block| block.replace("\\\n", " ")) {
            for line in block.lines().filter_map(|line| line.strip_prefix("spanseal ")) {
                let arguments = line.split(['#', '>', '|', '&']).next().unwrap().replace("$RUN", &run_id(1));
                site.run(&format!("{arguments} --help"));
                count += 1;
            }
        }
    }
    assert!(count > 10);
}

#[test]
fn every_configuration_in_the_manual_is_accepted() {
    let mut count = 0;
    for (path, page) in pages() {
        // Those of other programs say so in their first line.
        for block in code_blocks(&page, "yaml").filter(|block| !block.starts_with("# For ")) {
            let names = block.split("${env:").skip(1).filter_map(|rest| rest.split([':', '}']).next());
            let variables: Vec<_> = names.map(|name| (name.to_owned(), "set".to_owned())).collect();
            spanseal::Config::from_yaml(block, &variables)
                .unwrap_or_else(|error| panic!("{}: {error}\n{block}", path.display()));
            count += 1;
        }
    }
    assert!(count > 5);
}

#[test]
fn every_link_and_every_named_test_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    for (path, page) in pages() {
        let targets = page.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for target in targets.filter(|target| !target.contains("://")) {
            assert!(path.with_file_name(target).exists(), "{}: {target}", path.display());
        }
    }
    let page = std::fs::read_to_string(root.join("docs/reliability.md")).unwrap();
    let tests: Vec<_> =
        page.split('`').skip(1).step_by(2).filter_map(|code| code.rsplit_once("::")).collect();
    assert!(tests.len() > 20);
    for (place, name) in tests {
        // A Python test is named after its suite's folder, and a Rust one after its module.
        let is_defined = if name.starts_with("test_") {
            let files = root.join("tests").join(place).read_dir().unwrap().map(|file| file.unwrap().path());
            files
                .filter(|path| path.extension().is_some_and(|end| end == "py"))
                .any(|path| contains(&std::fs::read(path).unwrap(), format!("\ndef {name}(")))
        } else {
            let definition = format!("fn {name}(");
            match std::fs::read(root.join(format!("tests/product/{place}.rs"))) {
                Ok(module) => contains(&module, definition),
                Err(_) => any_file_has(&root.join("src"), definition.as_bytes()),
            }
        };
        assert!(is_defined, "{place}::{name}");
    }
}

#[test]
#[ignore = "needs jq, xxd and sha256sum; .ci/run runs it"]
fn hashes_can_be_checked_by_hand() {
    let site = Site::new("");
    let sealed = site.seal(&[root(1), tool(1, 2, "a").with(ARGUMENTS, r#"{"b": "Zoë\n", "a": 1.50}"#)]);
    site.disclose(1, 1, "arguments");
    let recipe = include_str!("../../docs/verify.md").split_once("## By hand").unwrap().1;
    let printed = shell(&site, code_blocks(recipe, "sh").next().unwrap());
    let hashes: Vec<_> = printed.lines().map(|line| &line[..64]).collect();
    assert_eq!(
        hashes,
        [&sealed.payload()["subject"]["hash"], &sealed.calls[0]["arguments"]["sha256"]]
            .map(|hash| hash.as_str().unwrap())
    );
}
