//! Other people's text, made safe to show.

/// One line of at most `max_bytes`, with nothing that a terminal or a log reader would obey.
pub fn printable(text: &str, max_bytes: usize) -> String {
    let reorders = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let words = text.split(|c: char| c.is_whitespace() || c.is_control() || reorders(c));
    let mut line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    if line.len() > max_bytes {
        line.truncate(line.floor_char_boundary(max_bytes.saturating_sub(3)));
        line.push_str(&"..."[..max_bytes.min(3)]);
    }
    line
}

/// As [`printable`], but it keeps the end.
pub fn printable_end(text: &str, max_bytes: usize) -> String {
    let mut line = printable(text, usize::MAX);
    if line.len() > max_bytes {
        let cut = line.ceil_char_boundary(line.len() - max_bytes.saturating_sub(3));
        line.replace_range(..cut, &"..."[..max_bytes.min(3)]);
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_single_spaces() {
        assert_eq!(printable(" a\r\n\x1b[2Jb\0\u{202e}c\n", 80), "a [2Jb c");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(printable("ééééé", 8), "éé...");
        assert_eq!(printable("éééé", 8), "éééé");
        assert_eq!(printable_end("éééé\nà", 8), "...é à");
    }
}
