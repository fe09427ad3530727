//! Bloom filters, by which a search for a key passes over most runs that lack it.

use crate::entry::KeyHash;

/// With a byte for each key, about 2% of the answers are then a wrong yes.
const PROBES: u64 = 5;

/// From the hash's low bits, since neighbours in a sorted run share the high ones.
fn bits(key: KeyHash, bytes: usize) -> impl Iterator<Item = (usize, u8)> {
    let (first, step) = (u64::from(key.0 as u32), u64::from((key.0 >> 32) as u32 | 1));
    let bits = (0..PROBES).filter_map(move |probe| (first + probe * step).checked_rem(8 * bytes as u64));
    bits.map(|bit| (bit as usize / 8, 1 << (bit % 8)))
}

pub fn filter_of(keys: impl Iterator<Item = KeyHash>, bytes: usize) -> Vec<u8> {
    let mut filter = vec![0; bytes];
    keys.flat_map(|key| bits(key, bytes)).for_each(|(byte, bit)| filter[byte] |= bit);
    filter
}

pub fn may_have(filter: &[u8], key: KeyHash) -> bool {
    bits(key, filter.len()).all(|(byte, bit)| filter[byte] & bit != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_all_its_keys_and_few_others() {
        let key = |number: u32| KeyHash::of(Some(format!("order-{number}").as_bytes()));
        let filter = filter_of((0..128).map(key), 128);
        assert!((0..128).all(|number| may_have(&filter, key(number))));
        let wrong = (128..10_128).filter(|number| may_have(&filter, key(*number))).count();
        assert!(wrong < 400, "{wrong} of 10,000");
    }
}
