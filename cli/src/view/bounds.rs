//! How much of a long list is shown.

/// What `status` says of the rest.
pub(crate) const SHOW_ALL: &str = "`towline status --all` shows all";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    Screen,
    All,
}

impl Extent {
    /// Cuts `items` to what a screen has `room` for, and gives the rest.
    pub(super) fn cut<T>(self, items: &mut Vec<T>, room: usize) -> Vec<T> {
        // Saying that there is one more takes as much room as showing it.
        if self == Self::All || items.len() <= room + 1 {
            return Vec::new();
        }
        items.split_off(room)
    }

    /// Ends with a line about those that do not fit.
    pub(super) fn fit(self, mut lines: Vec<String>, room: usize) -> Vec<String> {
        let more = self.cut(&mut lines, room).len();
        if more > 0 {
            lines.push(format!("and {more} more; {SHOW_ALL}"));
        }
        lines
    }
}
