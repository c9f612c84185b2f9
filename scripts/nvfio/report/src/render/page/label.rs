//! The room that a label takes in a chart.
//!
//! The reader's browser chooses the font, so the widths are bounds, in pixels. They hold for DejaVu
//! Sans, which is among the widest that `sans-serif` can mean.

pub(super) const FONT: (&str, u32) = ("sans-serif", 15);
pub(super) const HEIGHT: i32 = 13;

pub(super) fn width(label: &str) -> i32 {
    label.chars().map(letter_width).sum()
}

fn letter_width(letter: char) -> i32 {
    match letter {
        ' ' | '.' | ',' | ':' | '!' | 'i' | 'j' | 'l' => 5,
        '-' | '/' | '(' | ')' | 'f' | 'r' | 't' => 6,
        'm' | 'M' | 'W' | '%' | '@' => 13,
        'w' => 11,
        'a'..='z' | '0'..='9' | '_' | 'µ' => 8,
        '!'..='~' => 11,
        _ => 16,
    }
}

/// The label without as much of its middle as does not fit. Hosts' names tend to differ at their
/// starts, and folders' at their ends.
pub(super) fn shortened(label: &str, room: i32) -> String {
    if width(label) <= room {
        return label.into();
    }
    let half = (room - width("…")) / 2;
    let start = bytes_that_fit(label.chars(), half);
    let end = label.len() - bytes_that_fit(label.chars().rev(), half);
    format!("{}…{}", &label[..start], &label[end..])
}

fn bytes_that_fit(letters: impl Iterator<Item = char>, mut room: i32) -> usize {
    let fits = |letter: &char| {
        room -= letter_width(*letter);
        room >= 0
    };
    letters.take_while(fits).map(char::len_utf8).sum()
}
