//! Reads the buckets of a bbolt file. Every offset is checked, since the file may be damaged.

use std::collections::{BTreeMap, BTreeSet};

const MAGIC: u64 = 0xed0c_daed;
const VERSION: u64 = 2;
/// Of a page's header, of an element's, and of a bucket's.
const HEADER_BYTES: usize = 16;
const CHECKED_META_BYTES: usize = 56;
const BRANCH_PAGE: u64 = 1;
const LEAF_PAGE: u64 = 2;
const BUCKET_ELEMENT: u64 = 1;
const DEEPEST: usize = 32;

pub type Bucket<'a> = BTreeMap<&'a [u8], &'a [u8]>;

/// The top-level buckets, by name.
pub fn buckets(file: &[u8]) -> Result<BTreeMap<&[u8], Bucket<'_>>, &'static str> {
    // The second meta page is one page in, and the first may be too damaged to say how far that is.
    let metas =
        [0].into_iter().chain((10..=16).map(|bits| 1 << bits)).filter_map(|at| meta(file, at));
    let Meta { page_bytes, root, .. } =
        metas.max_by_key(|meta| meta.transaction).ok_or("it is not a bbolt database")?;
    let mut reader = Reader { file, page_bytes, visited: BTreeSet::new() };
    reader.buckets(root).ok_or("it is damaged or cut short")
}

struct Meta {
    page_bytes: usize,
    root: usize,
    transaction: u64,
}

fn meta(file: &[u8], at: usize) -> Option<Meta> {
    let meta = file.get(at + HEADER_BYTES..)?;
    let fnv = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    let checksum = meta.get(..CHECKED_META_BYTES)?.iter().fold(0xcbf2_9ce4_8422_2325, fnv);
    let found = (number(meta, 0, 4)?, number(meta, 4, 4)?, number(meta, CHECKED_META_BYTES, 8)?);
    (found == (MAGIC, VERSION, checksum)).then_some(())?;
    Some(Meta {
        page_bytes: size(meta, 8, 4)?,
        root: size(meta, 16, 8)?,
        transaction: number(meta, 48, 8)?,
    })
}

struct Reader<'a> {
    file: &'a [u8],
    page_bytes: usize,
    /// A page belongs to one tree, once. Meeting it again would be a loop.
    visited: BTreeSet<usize>,
}

struct Element<'a> {
    is_bucket: bool,
    key: &'a [u8],
    value: &'a [u8],
}

impl<'a> Reader<'a> {
    fn buckets(&mut self, root: usize) -> Option<BTreeMap<&'a [u8], Bucket<'a>>> {
        let (page, mut buckets) = (self.page(root)?, BTreeMap::new());
        for Element { key, value, .. } in
            self.elements(page, 0)?.into_iter().filter(|e| e.is_bucket)
        {
            // A small bucket has no page of its own, but one inside its value.
            let page = match size(value, 0, 8)? {
                0 => value.get(HEADER_BYTES..)?,
                root => self.page(root)?,
            };
            buckets.insert(key, self.elements(page, 0)?.iter().map(|e| (e.key, e.value)).collect());
        }
        Some(buckets)
    }

    /// With the pages into which it overflows.
    fn page(&mut self, id: usize) -> Option<&'a [u8]> {
        self.visited.insert(id).then_some(())?;
        let start = self.file.get(id.checked_mul(self.page_bytes)?..)?;
        (size(start, 0, 8)? == id).then_some(())?;
        start.get(..(size(start, 12, 4)? + 1).checked_mul(self.page_bytes)?)
    }

    fn elements(&mut self, page: &'a [u8], depth: usize) -> Option<Vec<Element<'a>>> {
        let (kind, mut elements) = (number(page, 8, 2)?, Vec::new());
        for index in 0..size(page, 10, 2)? {
            let element = page.get(HEADER_BYTES * (index + 1)..)?;
            match kind {
                BRANCH_PAGE if depth < DEEPEST => {
                    let child = self.page(size(element, 8, 8)?)?;
                    elements.extend(self.elements(child, depth + 1)?);
                }
                LEAF_PAGE => {
                    let (key, rest) = element
                        .get(size(element, 4, 4)?..)?
                        .split_at_checked(size(element, 8, 4)?)?;
                    let is_bucket = number(element, 0, 4)? & BUCKET_ELEMENT != 0;
                    elements.push(Element {
                        is_bucket,
                        key,
                        value: rest.get(..size(element, 12, 4)?)?,
                    });
                }
                _ => return None,
            }
        }
        [BRANCH_PAGE, LEAF_PAGE].contains(&kind).then_some(elements)
    }
}

/// Little-endian, as on both processors that the agent runs on.
fn number(bytes: &[u8], at: usize, length: usize) -> Option<u64> {
    Some(bytes.get(at..at + length)?.iter().rfold(0, |number, byte| number << 8 | u64::from(*byte)))
}

fn size(bytes: &[u8], at: usize, length: usize) -> Option<usize> {
    number(bytes, at, length)?.try_into().ok()
}
