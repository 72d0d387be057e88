//! Finds the messages in what dmesg, journalctl or syslog has made of them, as the journal would have given them.

use probe_config::matcher::{LineRegex, MAX_LINE_BYTES};

/// What stands before a message. Every part may be missing.
const PREFIX: &str = r"(?x)\A[\ \t]*
    (?: (?P<kmsg>\d+),\d+,\d+,[^;]*;                                                         # /dev/kmsg
      | (?: <(?P<priority>\d+)>                                                              # dmesg -r
          | (?P<facility>[a-z0-9]+)\ *:(?:emerg|alert|crit|err|warn|notice|info|debug)\ *:\x20  # dmesg -x
        )?
        (?: (?: \S+\ +\d+\ \d\d:\d\d:[\d.]+ | \d{4}-\d\d-\d\dT[^\s,]+ | \d{9,}\.\d+          # syslog and journalctl
              | \S+\ \d{4}-\d\d-\d\d\ [\d:]+\ \S+
            )\x20
            (?: [^\s:]+\ (?:[a-z0-9]+\.[a-z]+\ )?(?P<tag>[^\s:]+) | (?P<lone_tag>kernel|[^\s:]+\[\d+\]) ):(?:\x20|\z)
          | \[[\ \d.<>*]+\]\ +[^\s:\[]+\ (?P<monotonic_tag>kernel|[^\s:]+\[\d+\]):(?:\x20|\z)
          | (?: \[[\ \d.<>*]+\]\ + | [^\s:]+\x20 )? (?P<kernel>kernel):(?:\x20|\z)
        )?
        (?P<stamp>                                                                           # dmesg
            \[[\ \d.+<>-]*\d\.\d{6}[\ >]*\] | \[\S+\ \S+\ +\d+\ [\d:]{8}\ \d{4}[\ \d.<>]*\]
          | \[\S+\ ?\d+\ \d\d:\d\d\] | \d{4}-\d\d-\d\dT[\d:]{8},\S+
        )?
        (?: \ ?\[\ *[TC]\d+\] )?                                                             # the caller
    )";
const COLOUR: &str = r"\x1b\[[\d;:]*[mK]";
/// In a log that has been copied from a web page.
const NO_BREAK_SPACE: &str = r"\xc2\xa0";
/// How /dev/kmsg and rsyslog write a line break.
const ESCAPED_BREAK: &str = r"\\x0a|#012";
/// The start of the forms that have a message in a field.
const FIELDS: &str =
    r#"\A(?:__CURSOR=|\S+ \S+ \S+ \S+ \[s=\w+;|(?:data: )?\x1e?\{(?s:.*)"(?:__CURSOR|dmesg)" ?:)"#;
/// The later lines of a message are indented by the width of its prefix, which is at least this.
const INDENT: usize = 8;
/// A priority is the facility times this, plus the level. The kernel's facility is 0.
const LEVELS: u32 = 8;
pub const KERNEL: &str = "kernel";

pub struct Message {
    /// Of its first line in the file.
    pub number: u64,
    /// With its line breaks.
    pub text: Vec<u8>,
    /// Who wrote it, if the file says: [`KERNEL`] or a program.
    pub tag: Option<String>,
    /// The whole line, unless its prefix is a sure sign of where the message begins and of who wrote it.
    pub doubtful: Option<Vec<u8>>,
    /// The lines that are indented this far continue it.
    indent: Option<usize>,
    is_from_kmsg: bool,
}

pub struct Messages {
    prefix: LineRegex,
    colour: LineRegex,
    no_break_space: LineRegex,
    escaped_break: LineRegex,
    /// The next line may continue it.
    last: Option<Message>,
}

/// Whether a file that begins like this is the JSON, export or verbose form of a log.
pub fn has_fields(start: &[u8]) -> Result<bool, String> {
    let (LineRegex(fields), LineRegex(colour)) = (FIELDS.parse()?, COLOUR.parse()?);
    Ok(fields.is_match(&colour.replace_all(start, b"")))
}

impl Messages {
    pub fn new() -> Result<Self, String> {
        Ok(Self {
            prefix: PREFIX.parse()?,
            colour: COLOUR.parse()?,
            no_break_space: NO_BREAK_SPACE.parse()?,
            escaped_break: ESCAPED_BREAK.parse()?,
            last: None,
        })
    }

    /// Takes a line, and returns the message before it if that is now complete.
    pub fn take(&mut self, number: u64, line: &[u8]) -> Option<Message> {
        let line = self.colour.0.replace_all(line, b"");
        let line = self.no_break_space.0.replace_all(&line, b" ");
        let (line, content) = (line.trim_ascii_end(), line.trim_ascii());
        let indent = line.len() - content.len();
        match &mut self.last {
            // Such as journalctl's `-- No entries --`.
            _ if content.is_empty() || (content.starts_with(b"-- ") && content.ends_with(b" --")) => None,
            // Such as ` SUBSYSTEM=pci`.
            Some(last)
                if last.is_from_kmsg
                    && indent == 1
                    && content[0].is_ascii_uppercase()
                    && content.contains(&b'=') =>
            {
                None
            }
            Some(last) if last.indent.is_some_and(|least| indent >= least) => {
                last.text.extend([b"\n", content].concat());
                last.text.truncate(MAX_LINE_BYTES);
                None
            }
            _ => {
                let message = self.begin(number, line, indent)?;
                self.last.replace(message)
            }
        }
    }

    pub fn finish(self) -> Option<Message> {
        self.last
    }

    fn begin(&self, number: u64, line: &[u8], indent: usize) -> Option<Message> {
        let groups = self.prefix.0.captures(line)?;
        let group = |name| groups.name(name).map(|found| String::from_utf8_lossy(found.as_bytes()));
        let end = groups.get(0)?.end();
        let has_prefix = end > indent;
        let text = match line.split_at(if has_prefix { end } else { 0 }) {
            // dmesg puts a space after the last part of its prefix.
            ([.., last], [b' ', text @ ..]) if !b" ;".contains(last) => text,
            (_, text) => text,
        };
        let priority = group("kmsg").or(group("priority")).and_then(|number| number.parse::<u32>().ok());
        let is_kernels = priority.map(|it| it < LEVELS).or(group("facility").map(|name| name == "kern"));
        let tag = ["tag", "lone_tag", "monotonic_tag", "kernel"].into_iter().find_map(group);
        // Without a process ID, what looks like a host and a tag may be the first words of the kernel's message.
        let is_sure = tag.as_ref().map_or(has_prefix, |tag| tag == KERNEL || tag.ends_with(']'));
        let tag = tag.and_then(|tag| tag.split('[').next().map(str::to_owned));
        Some(Message {
            number,
            text: self.escaped_break.0.replace_all(text, b"\n").into_owned(),
            tag: tag.or(is_kernels.map(|is_kernels| if is_kernels { KERNEL } else { "" }.into())),
            doubtful: (!is_sure).then(|| line.to_vec()),
            indent: has_prefix.then_some(indent + INDENT),
            is_from_kmsg: group("kmsg").is_some(),
        })
    }
}
