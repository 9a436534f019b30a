//! What a Trust Receipt without `canon` signs: top-level keys sorted, then `JSON.stringify`.

use crate::json::{Kind, Reader, jcs};

/// The signed bytes of the payload that `path` leads to in `file`. The order of keys in the file matters.
pub(super) fn signing_input(file: &str, path: &[&str]) -> Option<Vec<u8>> {
    let mut payload = file.as_bytes();
    for step in path {
        let members = members(payload).ok()?;
        (_, payload) = members.into_iter().find(|(key, _)| key == step.as_bytes())?;
    }
    let mut out = Vec::new();
    stringify(payload, true, &mut out).ok()?;
    Some(out)
}

type Members<'a> = Vec<(Vec<u8>, &'a [u8])>;

fn members(object: &[u8]) -> Result<Members<'_>, jcs::Error> {
    let mut members = Vec::new();
    Reader::new(object).object(|reader, key| {
        members.push((key.bytes().into_owned(), reader.skip()?));
        Ok::<_, jcs::Error>(())
    })?;
    Ok(members)
}

/// The file's depth has been checked, which bounds the recursion.
fn stringify(value: &[u8], sorted: bool, out: &mut Vec<u8>) -> Result<(), jcs::Error> {
    let mut reader = Reader::new(value);
    let closer = match reader.peek()? {
        Kind::Object => {
            let mut members = members(value)?;
            if sorted {
                members.sort_by(|a, b| jcs::key_order(&a.0, &b.0));
            }
            // A JavaScript object lists its array-index keys first, in numeric order.
            members.sort_by_key(|(key, _)| array_index(key).unwrap_or(u32::MAX));
            out.push(b'{');
            for (key, value) in members {
                jcs::write_string(&key, out);
                out.push(b':');
                stringify(value, false, out)?;
                out.push(b',');
            }
            b'}'
        }
        Kind::Array => {
            out.push(b'[');
            reader.array(|reader| {
                stringify(reader.skip()?, false, out)?;
                out.push(b',');
                Ok::<_, jcs::Error>(())
            })?;
            b']'
        }
        _ => return jcs::canonicalise(&String::from_utf8_lossy(value), out).map(drop),
    };
    jcs::close(out, closer);
    Ok(())
}

fn array_index(key: &[u8]) -> Option<u32> {
    let key = str::from_utf8(key).ok()?;
    key.parse().ok().filter(|index: &u32| index.to_string() == key)
}
