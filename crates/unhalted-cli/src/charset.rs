//! Detection of the terminal's support for Unicode and colour, and the ASCII fallback.

pub fn read_env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Returns whether `TERM` names a terminal that supports neither UTF-8 nor colour.
fn is_basic_terminal() -> bool {
    let is_dec_model = |name: &str| name.strip_prefix("vt").is_some_and(|model| model.starts_with(char::is_numeric));
    read_env_var("TERM").is_some_and(|name| name == "dumb" || is_dec_model(&name))
}

pub fn is_colour_allowed() -> bool {
    let is_monochrome = is_basic_terminal() || read_env_var("TERM").is_some_and(|name| name.ends_with("-mono"));
    read_env_var("NO_COLOR").is_none() && !is_monochrome
}

/// Returns whether the terminal lacks UTF-8. An unset locale does not imply that, because containers rarely set one.
pub fn is_ascii_only() -> bool {
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(read_env_var);
    is_basic_terminal() || locale.is_some_and(|name| !name.to_ascii_lowercase().replace('-', "").contains("utf8"))
}

/// Returns the ASCII replacement for `symbol`, or `?` if it has none.
pub fn to_ascii(symbol: char) -> char {
    const SYMBOLS: &str = "·▁▂▃▄▅▆▇█▀░▒▓■▶─…×±←↑→↓";
    const REPLACEMENTS: &[u8] = b"._,:=+*%#\"!o@#>-~x~<^>v";
    if symbol.is_ascii() {
        return symbol;
    }
    let index = SYMBOLS.chars().position(|candidate| candidate == symbol);
    index.map_or('?', |index| REPLACEMENTS[index].into())
}

/// Converts `text` to ASCII if standard output is a terminal without UTF-8.
pub fn adapt_to_stdout(text: String) -> String {
    use std::io::IsTerminal;
    if std::io::stdout().is_terminal() && is_ascii_only() { text.chars().map(to_ascii).collect() } else { text }
}
