//! Reads files, folders and standard input, within the limit on text.

use std::{
    collections::HashSet,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde_json::Value;
use towline_common::model::{
    AtField, Invalid,
    manifest::{self, MAX_TEXT_BYTES, MAX_WARNINGS, MAX_WORK_BYTES, SyntaxError},
};

/// The text of one file, or of standard input.
pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) text: String,
}

impl Source {
    /// Calls `visit` with each object and its place, looking inside lists. Returns the text's
    /// warnings.
    pub(super) fn visit(
        &self,
        visit: &mut dyn FnMut(Value, &str) -> Result<(), Invalid>,
    ) -> Result<Vec<String>, Invalid> {
        let mut warnings = Vec::new();
        for document in manifest::documents(&self.text) {
            let document = document.map_err(|error| self.explain(at_line(&self.name, error)))?;
            let origin = format!("{}:{}", self.name, document.line);
            for warning in &document.warnings {
                warnings.push(format!("{origin}: {warning}"));
            }
            warnings.truncate(MAX_WARNINGS);
            manifest::unwrap_lists(document.value, &origin, visit)
                .map_err(|invalid| self.explain(invalid))?;
        }
        Ok(warnings)
    }

    /// For a file that holds something other than objects.
    pub(super) fn documents(&self) -> Result<Vec<Value>, Invalid> {
        let values =
            manifest::documents(&self.text).map(|document| document.map(|document| document.value));
        values
            .collect::<Result<_, _>>()
            .map_err(|error| self.explain(at_line(&self.name, error)))
    }

    /// Adds which tool the file is for, or what pasting may have done to it. The parser stumbles
    /// for another reason.
    fn explain(&self, invalid: Invalid) -> Invalid {
        if let Some(command) = renderer_of(Path::new(&self.name)) {
            let note =
                format!("note: Towline takes rendered manifests; pipe `{command}` into `-f -`");
            return Invalid {
                problem: format!("{}\n{note}", invalid.problem),
                ..invalid
            };
        }
        let first = self
            .text
            .lines()
            .map(str::trim_start)
            .find(|line| !line.is_empty() && !is_slash_comment(line));
        let is_json = first.is_some_and(|line| line.starts_with(['{', '[']));
        let mut lines = (1..).zip(self.text.lines());
        match lines.find_map(|(number, line)| Some((number, paste_mistake(line, is_json)?))) {
            Some((number, what)) => {
                let problem = format!("{}\nnote: {}:{number} {what}", invalid.problem, self.name);
                Invalid { problem, ..invalid }
            }
            None => invalid,
        }
    }
}

fn renderer_of(path: &Path) -> Option<&'static str> {
    match path.file_name()?.to_str()? {
        "kustomization.yaml" | "kustomization.yml" => Some("kustomize build DIR"),
        "Chart.yaml" => Some("helm template NAME DIR"),
        _ => None,
    }
}

fn is_slash_comment(line: &str) -> bool {
    line.trim_start().starts_with("//") || line.trim_start().starts_with("/*")
}

fn paste_mistake(line: &str, is_json: bool) -> Option<&'static str> {
    const NO_BREAK_SPACE: char = '\u{a0}';
    let indentation = &line[..line.len() - line.trim_start().len()];
    let after_key = line.split_once(':').map_or("", |(_, rest)| rest);
    if indentation.contains(NO_BREAK_SPACE) || after_key.starts_with(NO_BREAK_SPACE) {
        Some("has a no-break space (U+00A0) where a plain space belongs")
    } else if line.starts_with("```") {
        Some("is a Markdown fence; remove it")
    } else if is_json {
        is_slash_comment(line).then_some("is a comment, which JSON does not allow")
    } else {
        line.starts_with('\t')
            .then_some("is indented with a tab, which YAML does not allow")
    }
}

fn at_line(name: &str, error: SyntaxError) -> Invalid {
    Invalid::new(format!("{name}:{}", error.line), error.problem.to_string())
}

pub(crate) fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub(crate) fn has_manifest_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["yaml", "yml", "json"]
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
}

pub(crate) fn read(paths: &[PathBuf]) -> Result<Vec<Source>, Invalid> {
    let mut reader = Reader {
        sources: Vec::new(),
        folders: HashSet::new(),
        remaining_bytes: MAX_TEXT_BYTES,
    };
    for path in paths {
        match path {
            _ if is_stdin(path) => reader.add("stdin".into(), io::stdin().lock())?,
            _ if path.is_dir() => reader.add_folder(path)?,
            _ => reader.add_file(path)?,
        }
    }
    Ok(reader.sources)
}

/// Collects sources until their text is over the limit.
struct Reader {
    sources: Vec<Source>,
    /// Real paths, so that a link to a folder above is not followed for ever.
    folders: HashSet<PathBuf>,
    remaining_bytes: usize,
}

impl Reader {
    fn add(&mut self, name: String, input: impl Read) -> Result<(), Invalid> {
        let mut bytes = Vec::new();
        input
            .take(self.remaining_bytes as u64 + 1)
            .read_to_end(&mut bytes)
            .at(&name)?;
        self.remaining_bytes = self
            .remaining_bytes
            .checked_sub(bytes.len())
            .ok_or_else(|| {
                let text = MAX_TEXT_BYTES >> 20;
                let work = MAX_WORK_BYTES >> 20;
                Invalid::new(
                    &name,
                    format!(
                        "the input is over the limit of {text} MiB of text; a Work holds {work} MiB"
                    ),
                )
            })?;
        let text = towline_common::model::encoding::decode(&bytes).map_err(|error| {
            Invalid::new(format!("{name}:{}", error.line), error.problem.to_string())
        })?;
        self.sources.push(Source { name, text });
        Ok(())
    }

    fn add_file(&mut self, path: &Path) -> Result<(), Invalid> {
        self.add(
            path.display().to_string(),
            fs::File::open(path).at(path.display())?,
        )
    }

    fn add_folder(&mut self, folder: &Path) -> Result<(), Invalid> {
        let real_path = folder.canonicalize().at(folder.display())?;
        let is_new = self.folders.insert(real_path);
        if !is_new {
            return Ok(());
        }
        let entries = fs::read_dir(folder)
            .and_then(Iterator::collect::<io::Result<Vec<_>>>)
            .at(folder.display())?;
        let visible = entries
            .iter()
            .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        let mut paths: Vec<_> = visible.map(fs::DirEntry::path).collect();
        paths.sort();
        for path in paths {
            if path.is_dir() {
                self.add_folder(&path)?;
            } else if has_manifest_extension(&path) {
                self.add_file(&path)?;
            }
        }
        Ok(())
    }
}
