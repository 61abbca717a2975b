//! Every relative link leads to a file and a heading, and the README leads to every page.

use std::path::Path;

use towline_tests::prelude::*;

use super::pages::Page;

fn links(page: &Page) -> Vec<String> {
    let text = page.prose.join("\n");
    let targets = text
        .split("](")
        .skip(1)
        .filter_map(|rest| rest.split(')').next());
    targets
        .filter(|target| !target.contains("://"))
        .map(String::from)
        .collect()
}

/// As GitHub makes them.
fn anchors(page: &Page) -> Vec<String> {
    let headings = page.prose.iter().filter(|line| line.starts_with('#'));
    let titles = headings.map(|line| {
        line.trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-")
    });
    titles
        .map(|title| {
            title
                .chars()
                .filter(|&c| c.is_alphanumeric() || c == '-' || c == '_')
                .collect()
        })
        .collect()
}

/// An empty anchor stands for the whole file.
fn resolves(target: &Path, anchor: &str) -> Result<bool> {
    if !target.exists() {
        return Ok(false);
    }
    if anchor.is_empty() {
        return Ok(true);
    }
    Ok(anchors(&Page::read(target)?)
        .iter()
        .any(|known| known == anchor))
}

#[test]
fn every_link_resolves() -> Result<()> {
    let mut broken = Vec::new();
    let mut pages = Page::all()?;
    pages.push(Page::read(&repository().join("CHANGELOG.md"))?);
    for page in pages {
        let own = repository().join(&page.name);
        for link in links(&page) {
            let (file, anchor) = link.split_once('#').unwrap_or((link.as_str(), ""));
            let target = if file.is_empty() {
                own.clone()
            } else {
                own.with_file_name("").join(file)
            };
            if !resolves(&target, anchor)? {
                broken.push(format!("{}: {link}", page.name));
            }
        }
    }
    ensure!(broken.is_empty(), "these links lead nowhere: {broken:#?}");
    Ok(())
}

#[test]
fn the_readme_lists_every_page() -> Result<()> {
    let readme = Page::read(&repository().join("README.md"))?;
    for page in Page::all()?.iter().filter(|page| page.name != readme.name) {
        let cell = format!("]({}) |", page.name);
        ensure!(
            readme.prose.iter().any(|line| line.contains(&cell)),
            "the README's table lacks {}",
            page.name
        );
    }
    Ok(())
}

#[test]
fn every_path_into_the_code_exists() -> Result<()> {
    const FOLDERS: [&str; 7] = [
        "agent/src",
        "broker/src",
        "cli/src",
        "common/src",
        "operator/src",
        "proto/",
        "tests/",
    ];
    let mut paths = Vec::new();
    for page in Page::all()? {
        let text = page.prose.join("\n");
        let code_spans = text.split('`').skip(1).step_by(2);
        let into_code =
            code_spans.filter(|span| FOLDERS.iter().any(|folder| span.starts_with(folder)));
        paths.extend(into_code.map(String::from));
    }
    assert!(paths.len() > 20, "the paths were not found: {paths:?}");
    paths.retain(|path| !repository().join(path).exists());
    ensure!(paths.is_empty(), "these are gone: {paths:#?}");
    Ok(())
}
