//! The order of one caller's calls.

use triply_model::limits::SEQUENCE_MODULUS;

/// Whether `call` came after `last`, on a counter that wraps.
pub(crate) fn is_newer(call: u32, last: u32) -> bool {
    let ahead = call.wrapping_sub(last) % SEQUENCE_MODULUS;
    (1..SEQUENCE_MODULUS / 2).contains(&ahead)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_survives_the_wrap() {
        let last = SEQUENCE_MODULUS - 2;
        assert!(is_newer(3, last) && !is_newer(last, 3));
        assert!(is_newer(5, 4) && !is_newer(4, 4) && !is_newer(3, 4));
    }
}
