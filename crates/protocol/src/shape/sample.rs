//! Writes random messages from their shapes, for tests and as seeds for fuzzing.

use bytes::BufMut;

use super::Field;

const UNKNOWN_TAG: u8 = 99;

/// A valid message of this shape, filled from `random`.
pub fn sample(fields: &[Field], version: i16, flexible: bool, random: &mut dyn FnMut() -> u8) -> Vec<u8> {
    let mut out = Vec::new();
    Writer { random, version, flexible }.structure(fields, &mut out);
    out
}

/// Every length that it writes fits one byte of a varint.
struct Writer<'a> {
    random: &'a mut dyn FnMut() -> u8,
    version: i16,
    flexible: bool,
}

impl Writer<'_> {
    fn below(&mut self, limit: u8) -> u8 {
        (self.random)() % limit
    }

    fn structure(&mut self, fields: &[Field], out: &mut Vec<u8>) {
        fields.iter().for_each(|field| self.field(field, out));
        if !self.flexible {
            return;
        }
        let mut tagged = Vec::new();
        for field in fields.iter().chain([&Field::Tagged { tag: UNKNOWN_TAG as u32, since: 0, content: &Field::Blob }])
        {
            if let Field::Tagged { tag, since, content } = *field
                && self.version >= since
                && self.below(2) == 0
            {
                let mut bytes = Vec::new();
                self.field(content, &mut bytes);
                tagged.push([vec![tag as u8, bytes.len() as u8], bytes].concat());
            }
        }
        out.push(tagged.len() as u8);
        out.extend(tagged.concat());
    }

    fn field(&mut self, field: &Field, out: &mut Vec<u8>) {
        match *field {
            Field::Fixed(1) => out.push(self.below(2)),
            Field::Fixed(bytes) => out.extend((0..bytes).map(|_| (self.random)())),
            Field::Text | Field::Blob => (0..self.length(field, out)).for_each(|_| out.push(b'a' + self.below(26))),
            Field::List(element) => (0..self.length(field, out)).for_each(|_| self.field(element, out)),
            Field::Rows(fields) => (0..self.length(field, out)).for_each(|_| self.structure(fields, out)),
            Field::Struct(fields) => self.structure(fields, out),
            Field::Optional(_) if self.below(2) == 0 => out.push(0xff),
            Field::Optional(fields) => {
                out.push(1);
                self.structure(fields, out);
            }
            Field::Since(version, _) if self.version < version => {}
            Field::Until(version, _) if self.version > version => {}
            Field::Since(_, fields) | Field::Until(_, fields) => fields.iter().for_each(|field| self.field(field, out)),
            Field::Tagged { .. } => {}
        }
    }

    fn length(&mut self, field: &Field, out: &mut Vec<u8>) -> u8 {
        let length = self.below(4);
        match field {
            _ if self.flexible => out.push(length + 1),
            Field::Text => out.put_i16(length.into()),
            _ => out.put_i32(length.into()),
        }
        length
    }
}
