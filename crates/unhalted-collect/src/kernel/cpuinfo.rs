//! `/proc/cpuinfo`, whose keys differ between architectures.

pub struct CpuInfo<'a>(pub &'a str);

impl<'a> CpuInfo<'a> {
    fn iter_entries(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.0.lines().filter_map(|line| line.split_once(':')).map(|(key, value)| (key.trim(), value.trim()))
    }

    /// Returns the first non-empty value of `key`.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.iter_entries().find(|(entry_key, value)| *entry_key == key && !value.is_empty()).map(|(_, value)| value)
    }

    /// As [`Self::get`], for a decimal or `0x` number.
    pub fn get_number(&self, key: &str) -> Option<u32> {
        parse_number(self.get(key)?)
    }

    /// Returns each Arm CPU with its implementer and part numbers.
    pub fn list_arm_parts(&self) -> Vec<(u32, (u32, u32))> {
        let mut parts = Vec::new();
        let mut cpu = None;
        let mut implementer = None;
        for (key, value) in self.iter_entries() {
            match key {
                "processor" => cpu = parse_number(value),
                "CPU implementer" => implementer = parse_number(value),
                "CPU part" => parts.extend(cpu.zip(implementer.zip(parse_number(value)))),
                _ => {}
            }
        }
        parts
    }
}

fn parse_number(text: &str) -> Option<u32> {
    super::parse_decimal_or_hex(text)?.try_into().ok()
}
