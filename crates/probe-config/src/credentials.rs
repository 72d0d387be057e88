//! What a credential looks like when it is written into a probe. The chart publishes probes in a pod annotation,
//! so it refuses these, and `lint` says so beforehand. Both use the patterns here, which Go reads alike.

use regex_lite::Regex;
use serde::Serialize;
use serde_json::Value;

/// The end of a name that stands for a credential wherever it is. `TOKEN_FILE` and `X-Auth-Mode` do not.
const NAME: &str = r"[\w.-]*(?:token|secret|passw(?:or)?d|passphrase|credentials?|authorization|cookie|jwt|(?:api|access|private|secret)[-_]?key)";
/// On a command line these often mean something else, as in `sort --key`.
const SHORT_NAME: &str = r"(?:[\w.-]*[-_.])?(?:key|auth|authentication|pass|pwd|session|sig|signature)";
const VALUE: &str = r#"["']?[^\s"'-][^\s"']*"#;
/// A URL's login, a JSON Web Token and a private key, under any name.
const SHAPES: &str = r"//[^\s/?#:]*:[^\s/?#]+@|\beyJ[\w-]{8,}\.[\w-]{8,}\.|BEGIN [A-Z ]*PRIVATE KEY";
/// The end of a match whose value is a path, a shell's variable or command, or a switch.
const NO_VALUE: &str = r#"(?i)[=:\s]["']?(?:[/$`]\S*|true|false|yes|no|on|off|none|0|1)$"#;

/// How to find credentials in one field, of whichever kind has it.
#[derive(Serialize)]
pub struct Search {
    pub field: &'static str,
    /// It is looked for in a list's items joined by spaces, and in each `name=value` of a map.
    pattern: String,
    /// A match that this matches is none.
    unless: Option<&'static str>,
    /// It follows the field's place, and never has the text that was found.
    complaint: String,
}

pub fn searches() -> [Search; 4] {
    let any_name = format!("(?:{NAME}|{SHORT_NAME})");
    let in_text = format!(r"{NAME}(?:=|: *(?:(?:bearer|basic|token) +)?){VALUE}|{SHAPES}");
    let flag = format!(
        r"(?:\s--?{NAME} |\s(?:-H|--header)[ =]?[\x22']?{SHORT_NAME}: *|mysql.* (?-i:-p)|\s(?:-u|--user)[ =]?[\x22']?[\w.@-]+:|ipmitool .*-P ?){VALUE}"
    );
    let search = |field, pattern: String, unless, cure: &str| Search {
        field,
        pattern: format!("(?i){pattern}"),
        unless,
        complaint: format!(
            "seems to hold a credential, which anyone who may view pods could read. Put it into the Secret that \
             agent.probeSecret names, and {cure}. If it is none, list the probe in agent.notSecret"
        ),
    };
    let header = "send it with `secretHeaders: {Authorization: {file: KEY, prefix: \"Bearer \"}}`";
    let variable = "pass it with `secretEnv: {TOKEN: {file: KEY}}`";
    [
        search("url", format!("//[^/?#]*@|[?&]{any_name}=[^&]|{SHAPES}"), None, header),
        search("headers", format!(r"^{any_name}=\s*\S|=\s*(?:bearer|basic) +\S|{SHAPES}"), None, header),
        search("env", format!(r"^{any_name}=\s*\S+|{in_text}|{flag}"), Some(NO_VALUE), variable),
        search("command", format!("{in_text}|{flag}"), Some(NO_VALUE), variable),
    ]
}

/// The places in `probe` that seem to hold one, such as `.http.headers`, each with its complaint.
pub fn offences<'a>(probe: &Value, searches: &'a [Search]) -> Vec<(String, &'a str)> {
    let members = probe["all"].as_array().into_iter().flatten().enumerate();
    let checks = members.map(|(index, member)| (format!(".all[{index}]"), member));
    let mut found = Vec::new();
    for (place, check) in checks.chain([(String::new(), probe)]) {
        for (kind, fields) in check.as_object().into_iter().flatten() {
            let hits = searches.iter().filter(|search| search.finds(&fields[search.field]));
            found.extend(hits.map(|search| (format!("{place}.{kind}.{}", search.field), &*search.complaint)));
        }
    }
    found
}

impl Search {
    fn finds(&self, value: &Value) -> bool {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let texts = match value {
            Value::Null => return false,
            Value::Object(map) => map.iter().map(|(name, value)| format!("{name}={}", text(value))).collect(),
            Value::Array(items) => vec![Vec::from_iter(items.iter().map(text)).join(" ")],
            single => vec![text(single)],
        };
        let unless = self.unless.and_then(|unless| Regex::new(unless).ok());
        let counts =
            |found: regex_lite::Match| !unless.as_ref().is_some_and(|it| it.is_match(found.as_str()));
        Regex::new(&self.pattern)
            .is_ok_and(|pattern| texts.iter().any(|it| pattern.find_iter(it).any(counts)))
    }
}
