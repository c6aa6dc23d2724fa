//! Looks up a few struct offsets and type ids in the kernel's BTF (`Documentation/bpf/btf.rst`).
//!
//! General BTF libraries build every type, which costs tens of megabytes and most of the start-up time. This
//! one only stores where each type begins.

const MAGIC: u16 = 0xeb9f;
const TYPE_HEADER: usize = 12;

const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const FINDABLE: [u32; 3] = [STRUCT, ENUM, TYPEDEF];

pub struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// Where type `id` begins, at index `id - 1`.
    starts: Vec<u32>,
    /// The name and id of each struct, enum and typedef.
    named: [Vec<(u32, u32)>; 3],
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    items: usize,
    has_bitfields: bool,
    target: u32,
    rest: &'a [u8],
}

fn read_word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(index * 4..)?.first_chunk()?))
}

impl<'a> Type<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let info = read_word(bytes, 1)?;
        Some(Self {
            name: read_word(bytes, 0)?,
            kind: info >> 24 & 0x7f,
            items: (info & 0xff_ffff) as usize,
            has_bitfields: info >> 31 == 1,
            target: read_word(bytes, 2)?,
            rest: bytes.get(TYPE_HEADER..)?,
        })
    }

    /// The bytes that follow the header, or `None` for a kind newer than this table.
    fn get_trailer_size(&self) -> Option<usize> {
        Some(match self.kind {
            2 | 7..=12 | 16 | 18 => 0,
            1 | 14 | 17 => 4,
            3 => 12,
            ENUM | 13 => 8 * self.items,
            STRUCT | UNION | 15 | 19 => 12 * self.items,
            _ => return None,
        })
    }
}

impl<'a> Btf<'a> {
    pub fn parse(data: &'a [u8]) -> Option<Self> {
        if u16::from_ne_bytes(*data.first_chunk()?) != MAGIC {
            return None;
        }
        let body = data.get(read_word(data, 1)? as usize..)?;
        let section =
            |offset| body.get(read_word(data, offset)? as usize..)?.get(..read_word(data, offset + 1)? as usize);
        let (types, strings) = (section(2)?, section(4)?);
        let (mut starts, mut named, mut offset) = (Vec::new(), [const { Vec::new() }; 3], 0);
        // Types past an unknown kind cannot be located; those before it may still be enough.
        while let Some(entry) = types.get(offset..).and_then(Type::parse)
            && let Some(trailer) = entry.get_trailer_size()
        {
            starts.push(offset as u32);
            if let Some(list) = FINDABLE.iter().position(|kind| *kind == entry.kind) {
                named[list].push((entry.name, starts.len() as u32));
            }
            offset += TYPE_HEADER + trailer;
        }
        Some(Self { types, strings, starts, named })
    }

    fn get(&self, id: u32) -> Option<Type<'a>> {
        Type::parse(&self.types[*self.starts.get(id.checked_sub(1)? as usize)? as usize..])
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let text = self.strings.get(offset as usize..).unwrap_or_default();
        text.get(name.len()) == Some(&0) && text.starts_with(name.as_bytes())
    }

    fn find(&self, kind: u32, name: &str) -> Option<u32> {
        let of_kind = &self.named[FINDABLE.iter().position(|findable| *findable == kind)?];
        of_kind.iter().find(|(offset, _)| self.is_named(*offset, name)).map(|(_, id)| *id)
    }

    pub fn find_typedef(&self, name: &str) -> Option<u32> {
        self.find(TYPEDEF, name)
    }

    pub fn get_struct_size(&self, name: &str) -> Option<u32> {
        // A struct has its size where other kinds have their target type.
        Some(self.get(self.find(STRUCT, name)?)?.target)
    }

    /// The byte offset of a member, given as a path such as `se.cfs_rq`.
    pub fn find_offset(&self, structure: &str, path: &str) -> Option<u32> {
        let start = (0, self.find(STRUCT, structure)?);
        let step = |(sum, id), name| self.find_member(id, name).map(|(offset, id)| (sum + offset, id));
        Some(path.split('.').try_fold(start, step)?.0)
    }

    /// A member's offset and type, looking inside anonymous members as C does.
    fn find_member(&self, id: u32, name: &str) -> Option<(u32, u32)> {
        let parent = self.get(id)?;
        match parent.kind {
            TYPEDEF | VOLATILE | CONST => self.find_member(parent.target, name),
            STRUCT | UNION => parent.rest.chunks_exact(12).take(parent.items).find_map(|member| {
                let (own_name, id, bits) = (read_word(member, 0)?, read_word(member, 1)?, read_word(member, 2)?);
                let offset = if parent.has_bitfields { bits & 0xff_ffff } else { bits } / 8;
                if own_name == 0 {
                    self.find_member(id, name).map(|(inner, id)| (offset + inner, id))
                } else {
                    self.is_named(own_name, name).then_some((offset, id))
                }
            }),
            _ => None,
        }
    }

    pub fn find_enum_value(&self, enumeration: &str, name: &str) -> Option<u32> {
        let parent = self.get(self.find(ENUM, enumeration)?)?;
        let mut values = parent.rest.chunks_exact(8).take(parent.items);
        values.find_map(|value| self.is_named(read_word(value, 0)?, name).then(|| read_word(value, 1))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct outer { int a; struct { int pad; const struct inner in; }; }`, an enum and a typedef.
    fn create_sample_btf() -> Vec<u8> {
        let strings = b"\0outer\0a\0in\0inner\0b\0ids\0cpu\0alias\0";
        let name = |text: &str| {
            let requested = format!("\0{text}\0");
            strings.windows(requested.len()).position(|offset| offset == requested.as_bytes()).unwrap() as u32 + 1
        };
        let types = [
            vec![0, 1 << 24, 4, 32],
            vec![name("inner"), STRUCT << 24 | 1 << 31 | 2, 8, name("a"), 1, 3 << 24, name("b"), 1, 32],
            vec![0, CONST << 24, 2],
            vec![0, STRUCT << 24 | 1, 16, name("in"), 3, 64],
            vec![name("outer"), STRUCT << 24 | 2, 32, name("a"), 1, 0, 0, 4, 128],
            vec![name("ids"), ENUM << 24 | 2, 4, name("a"), 0, name("cpu"), 7],
            vec![name("alias"), TYPEDEF << 24, 5],
        ]
        .concat();
        let size = types.len() as u32 * 4;
        let header = [u32::from(MAGIC) | 1 << 16, 24, 0, size, size, strings.len() as u32];
        [bytemuck::cast_slice(&header), bytemuck::cast_slice(&types), &strings[..]].concat()
    }

    #[test]
    fn finds_nested_members() {
        let data = create_sample_btf();
        let btf = Btf::parse(&data).unwrap();
        assert_eq!(btf.find_offset("outer", "in.b"), Some(16 + 8 + 4));
        assert_eq!(btf.find_offset("outer", "in.a"), Some(16 + 8));
        assert_eq!(btf.find_offset("outer", "inner"), None);
        assert_eq!(btf.find_offset("out", "a"), None);
        assert_eq!(btf.find_enum_value("ids", "cpu"), Some(7));
        assert_eq!(btf.find_typedef("alias"), Some(7));
        assert_eq!(btf.get_struct_size("outer"), Some(32));
    }

    #[test]
    fn truncated_data_is_refused() {
        let data = create_sample_btf();
        assert!((0..data.len()).all(|length| Btf::parse(&data[..length]).is_none()));
    }
}
