//! Rewrites a regular expression from Go's syntax to that of a `log` probe.
//!
//! Go reads more signs as plain text than we do, and it matches characters where a probe matches bytes.

use anyhow::{Context, Result, bail, ensure};

pub fn translate(pattern: &str) -> Result<String> {
    let mut reader = Reader { rest: pattern };
    let mut translated = String::new();
    while let Some(sign) = reader.next() {
        translated += &reader.token(sign).with_context(|| format!("the pattern `{pattern}`"))?;
    }
    Ok(translated)
}

struct Reader<'a> {
    rest: &'a str,
}

impl<'a> Reader<'a> {
    fn token(&mut self, sign: char) -> Result<String> {
        Ok(match sign {
            '\\' if self.skip("Q") => self.until("\\E").chars().map(literal).collect(),
            '\\' if self.rest.starts_with(['p', 'P']) => format!("(?u:{})", self.unicode_class()),
            '\\' => match self.next_of("AbBzdswDSW") {
                Some(name @ ('D' | 'S' | 'W')) => self.whole_character(format!("\\{name}")),
                Some(name) => format!("\\{name}"),
                None => literal(self.escaped()?),
            },
            '[' => self.class()?,
            '(' => self.group(),
            '{' if bounds(self.rest).is_some() => format!("{{{}}}", self.until("}")),
            '.' if !self.repeats_freely() => "(?u:.)".into(),
            ')' | '.' | '*' | '+' | '?' | '|' | '^' | '$' => sign.into(),
            other => literal(other),
        })
    }

    fn group(&mut self) -> String {
        // The detector has no use for a group's name, while a probe gives some names a meaning.
        if self.skip("?P<") || self.skip("?<") {
            self.until(">");
        } else if self.skip("?") {
            return "(?".into();
        }
        "(".into()
    }

    /// What follows the backslash of `\pL`, `\P{Greek}` or `\p{^Greek}`.
    fn unicode_class(&mut self) -> String {
        let is_negated = (self.next() == Some('P')) != self.rest.starts_with("{^");
        let name: String =
            if self.skip("{") { self.until("}").into() } else { self.next().into_iter().collect() };
        format!("\\{}{{{}}}", if is_negated { 'P' } else { 'p' }, name.trim_start_matches('^'))
    }

    /// Go's classes do not nest, and have no `&&`, `--` or `~~`.
    fn class(&mut self) -> Result<String> {
        let (negation, mut items) = (if self.skip("^") { "^" } else { "" }, Vec::<String>::new());
        while items.is_empty() || !self.skip("]") {
            let is_named = self.rest.strip_prefix("[:").is_some_and(|rest| rest.contains(":]"));
            let item = match self.rest.as_bytes() {
                _ if is_named => format!("{}:]", self.until(":]")),
                [b'\\', name, ..] if b"dswDSW".contains(name) => {
                    self.next().into_iter().chain(self.next()).collect()
                }
                [b'\\', b'p' | b'P', ..] if self.skip("\\") => self.unicode_class(),
                _ => self.range()?,
            };
            items.push(item);
        }
        if items.iter().all(|item| item.is_ascii() && !item.starts_with("\\p") && !item.starts_with("\\P")) {
            let class = format!("[{negation}{}]", items.concat());
            let is_negated =
                |item: &String| ["\\D", "\\S", "\\W"].contains(&&**item) || item.starts_with("[:^");
            let has_non_ascii = items.iter().any(is_negated) == negation.is_empty();
            return Ok(if has_non_ascii { self.whole_character(class) } else { class });
        }
        // With the flag `u` the short names would mean more than ASCII.
        let ascii = items.iter().map(|item| match &**item {
            "\\d" => "[:digit:]",
            "\\s" => "[:space:]",
            "\\w" => "[:word:]",
            "\\D" => "[:^digit:]",
            "\\S" => "[:^space:]",
            "\\W" => "[:^word:]",
            other => other,
        });
        Ok(format!("(?u:[{negation}{}])", String::from_iter(ascii)))
    }

    /// One character of a class, or a range of them.
    fn range(&mut self) -> Result<String> {
        let first = self.class_character()?;
        let is_range = !self.rest.starts_with("-]") && self.skip("-");
        Ok(if is_range { format!("{first}-{}", self.class_character()?) } else { first })
    }

    fn class_character(&mut self) -> Result<String> {
        let sign = self.next().context("a `[` has no `]`")?;
        Ok(escape(if sign == '\\' { self.escaped()? } else { sign }, r"\[]^-&~"))
    }

    /// The character that what follows a backslash stands for.
    fn escaped(&mut self) -> Result<char> {
        let digits = |reader: &mut Self, digits, most| {
            String::from_iter(std::iter::from_fn(|| reader.next_of(digits)).take(most))
        };
        let (number, radix) = match self.next().context("it ends in a backslash")? {
            'x' if self.skip("{") => (self.until("}").into(), 16),
            'x' => (digits(self, "0123456789abcdefABCDEF", 2), 16),
            first @ '0'..='7' => (format!("{first}{}", digits(self, "01234567", 2)), 8),
            'a' => return Ok('\x07'),
            'f' => return Ok('\x0c'),
            'n' => return Ok('\n'),
            'r' => return Ok('\r'),
            't' => return Ok('\t'),
            'v' => return Ok('\x0b'),
            sign if sign.is_ascii() && !sign.is_ascii_alphanumeric() => return Ok(sign),
            other => bail!("Go has no \\{other}"),
        };
        ensure!(radix == 16 || number == "0" || number.len() > 1, "Go has no \\{number}");
        let code = u32::from_str_radix(&number, radix).ok();
        code.and_then(char::from_u32).with_context(|| format!("`{number}` is not the code of a character"))
    }

    /// Makes a class that matches any byte outside ASCII match one whole character there instead.
    fn whole_character(&self, class: String) -> String {
        if self.repeats_freely() { class } else { format!("(?:[{class}&&[:ascii:]]|(?u-i:[[:^ascii:]]))") }
    }

    /// Whether the last token may repeat a varying number of times, so that it can take a character byte by byte.
    fn repeats_freely(&self) -> bool {
        self.rest.starts_with(['*', '+'])
            || self.rest.strip_prefix('{').and_then(bounds).is_some_and(|it| it.contains(','))
    }

    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    fn next_of(&mut self, signs: &str) -> Option<char> {
        self.rest.starts_with(|c| signs.contains(c)).then(|| self.next())?
    }

    fn skip(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    /// Takes `end` too. Without one, it takes all that is left.
    fn until(&mut self, end: &str) -> &'a str {
        let (text, rest) = self.rest.split_once(end).unwrap_or((self.rest, ""));
        self.rest = rest;
        text
    }
}

/// The `2`, `2,` or `2,5` after a `{`. Before anything else, Go reads the `{` as text.
fn bounds(text: &str) -> Option<&str> {
    let is_number = |text: &str| text.parse::<u64>().is_ok_and(|number| number.to_string() == text);
    let (bounds, _) = text.split_once('}')?;
    let (least, most) = bounds.split_once(',').unwrap_or((bounds, ""));
    (is_number(least) && (most.is_empty() || is_number(most))).then_some(bounds)
}

fn literal(c: char) -> String {
    // Without the flag `u`, a probe can ignore only the case of ASCII.
    let needs_unicode = !c.is_ascii() && (c.is_lowercase() || c.is_uppercase());
    if needs_unicode { format!("(?u:{c})") } else { escape(c, r"\.+*?()|[]{}^$") }
}

fn escape(c: char, special: &str) -> String {
    match c {
        '\n' => r"\n".into(),
        _ if c.is_ascii_control() => format!(r"\x{:02X}", u32::from(c)),
        _ if special.contains(c) => format!("\\{c}"),
        _ => c.into(),
    }
}

#[cfg(test)]
mod tests {
    use probe_config::matcher::LineRegex;

    use super::*;

    #[test]
    fn a_pattern_matches_what_it_does_in_go() {
        for (pattern, matched, missed) in [
            (r"\Qa.b(c)\E+$", "a.b(c))", "axb(c)"),
            (r"x\Q[y*", "x[y*", "x[yy"),
            (r"set {a} {,2} b{02}", "set {a} {,2} b{02}", "set {a} {,2} bb"),
            (r"^a{2}b{1,}c{0,1}$", "aabb", "abc"),
            (r"\<up\>", "<up>", "up"),
            (r"a\b{end}", "a{end}", "a"),
            (r"\101\x42\x{43}\_\0", "ABC_\0", "ABC_0"),
            (r"^[[a]+]$", "[a]", "a"),
            (r"^[a&&b~~]+$", "a&b~", "c"),
            (r"^[]\w-.]+$", "]a-.", ","),
            (r"^[+--[:digit:]]+$", "+,-1", "."),
            (r"(?P<1>a)(?<pid>b)(?P<pid>c)", "abc", "ab"),
            (r"^can.t \S[^x]$", "can’t éé", "can’t éx"),
            (r"^\W\S$", "éé", "é"),
            (r"^.{2}$", "éé", "é"),
            (r"^[é\d]\xe8$", "éè", "٣è"),
            (r"^\pL\p{^Greek}[\p{Greek}\d](?i)[é]$", "éaβÉ", "éββÉ"),
            (r"(?i:é)é(?i)[^x]", "ÉéÉ", "ÉÉÉ"),
        ] {
            let LineRegex(ours) = translate(pattern).unwrap().parse().unwrap();
            assert!(
                ours.is_match(matched.as_bytes()) && !ours.is_match(missed.as_bytes()),
                "{pattern}: {ours}"
            );
            assert_eq!(ours.capture_names().flatten().count(), 0);
        }
    }

    #[test]
    fn what_has_no_translation_is_refused_with_its_cause() {
        for (pattern, cause) in [("[a", "no `]`"), (r"(a)\1", r"no \1"), ("a\\", "backslash")] {
            assert!(format!("{:#}", translate(pattern).unwrap_err()).contains(cause), "{pattern}");
        }
    }
}
