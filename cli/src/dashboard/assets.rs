//! The page's files, which are part of the program.

macro_rules! files {
    ($($name:literal),+ $(,)?) => { &[$(($name, include_str!(concat!("assets/", $name)))),+] };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "styles/theme.css",
    "styles/layout.css",
    "styles/parts.css",
    "styles/controls.css",
    "styles/lists.css",
    "styles/tables.css",
    "styles/phone.css",
    "main.js",
    "actions.js",
    "api.js",
    "dialog.js",
    "dom.js",
    "format.js",
    "frame.js",
    "hold-actions.js",
    "holds.js",
    "keys.js",
    "parts.js",
    "position.js",
    "question.js",
    "route.js",
    "table.js",
    "pages/assignment.js",
    "pages/checks.js",
    "pages/cluster.js",
    "pages/clusters.js",
    "pages/freezes.js",
    "pages/grid.js",
    "pages/history.js",
    "pages/overview.js",
    "pages/rollout.js",
    "pages/shares.js",
    "pages/source.js",
    "pages/sources.js",
    "pages/work.js",
    "pages/works.js",
];

/// The content type and the content.
pub(super) fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let wanted = if path == "/" {
        "index.html"
    } else {
        path.strip_prefix('/')?
    };
    let (name, content) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let content_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some((content_type, content))
}
