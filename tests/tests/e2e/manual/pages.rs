//! Reads the manual's pages, and the sources that they describe.

use std::{
    fs,
    path::{Path, PathBuf},
};

use towline_tests::prelude::*;

/// A Markdown file.
pub(super) struct Page {
    /// From the root of the checkout.
    pub(super) name: String,
    /// The lines outside code blocks.
    pub(super) prose: Vec<String>,
    pub(super) blocks: Vec<Block>,
}

/// A fenced code block, without the indentation of its fence.
pub(super) struct Block {
    pub(super) language: String,
    pub(super) text: String,
}

impl Page {
    pub(super) fn all() -> Result<Vec<Self>> {
        let mut paths = vec![
            repository().join("README.md"),
            repository().join("CONTRIBUTING.md"),
        ];
        paths.extend(
            files(&repository().join("docs"))?
                .into_iter()
                .filter(|path| has_extension(path, "md")),
        );
        paths.iter().map(|path| Self::read(path)).collect()
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut page = Self {
            name: name_of(path)?,
            prose: Vec::new(),
            blocks: Vec::new(),
        };
        let mut open: Option<(usize, Block)> = None;
        for line in fs::read_to_string(path)?.lines() {
            match (line.trim_start().strip_prefix("```"), open.take()) {
                (Some(language), None) => {
                    let indent = line.len() - line.trim_start().len();
                    open = Some((
                        indent,
                        Block {
                            language: language.into(),
                            text: String::new(),
                        },
                    ));
                }
                (Some(_), Some((_, block))) => page.blocks.push(block),
                (None, Some((indent, mut block))) => {
                    block.text.push_str(line.get(indent..).unwrap_or_default());
                    block.text.push('\n');
                    open = Some((indent, block));
                }
                (None, None) => page.prose.push(line.into()),
            }
        }
        ensure!(open.is_none(), "{} leaves a code block open", page.name);
        Ok(page)
    }
}

/// Every file under a folder, in order.
pub(super) fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        found.extend(if path.is_dir() {
            files(&path)?
        } else {
            vec![path]
        });
    }
    found.sort();
    Ok(found)
}

/// The text of each Rust file under these folders of the checkout, apart from the manual's own
/// tests.
pub(super) fn sources(folders: &[&str]) -> Result<Vec<String>> {
    let is_ours = |path: &Path| {
        path.parent()
            .is_some_and(|parent| parent.ends_with("manual"))
    };
    rust_files(folders)?
        .into_iter()
        .filter(|path| !is_ours(path))
        .map(|path| Ok(fs::read_to_string(path)?))
        .collect()
}

/// The Rust code under these folders of the checkout, without its unit tests.
pub(super) fn program_code(folders: &[&str]) -> Result<String> {
    let mut code = String::new();
    for path in rust_files(folders)? {
        if !name_of(&path)?
            .split('/')
            .any(|part| matches!(part, "tests" | "tests.rs"))
        {
            let source = fs::read_to_string(path)?;
            code.push_str(
                source
                    .split("#[cfg(test)]\nmod tests {")
                    .next()
                    .unwrap_or_default(),
            );
        }
    }
    Ok(code)
}

fn rust_files(folders: &[&str]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for folder in folders {
        found.extend(
            files(&repository().join(folder))?
                .into_iter()
                .filter(|path| has_extension(path, "rs")),
        );
    }
    Ok(found)
}

pub(super) fn name_of(path: &Path) -> Result<String> {
    Ok(path.strip_prefix(repository())?.display().to_string())
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found == extension)
}
