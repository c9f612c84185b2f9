//! Division by a block's size, which need be no power of two, without a division instruction.

/// Multiplying by an odd number permutes the 64-bit numbers, and its inverse takes the multiples of
/// that number, and only those, to the smallest results: their quotients. A rotation does the same
/// for a power of two.
#[derive(Debug, Clone, Copy)]
pub(super) struct ExactDivisor {
    inverse: u64,
    shift: u32,
}

impl ExactDivisor {
    /// `divisor` is above 0.
    pub(super) fn new(divisor: u64) -> Self {
        let shift = divisor.trailing_zeros();
        let odd = divisor >> shift;
        // An odd number is its own inverse in three bits, and each of Newton's steps doubles those.
        let step =
            |inverse: u64, _| inverse.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(inverse)));
        Self { inverse: (0..5).fold(odd, step), shift }
    }

    /// The quotient of a multiple. Any other number gives more than `u64::MAX / divisor`.
    #[inline(always)]
    pub(super) fn divide(self, number: u64) -> u64 {
        number.wrapping_mul(self.inverse).rotate_right(self.shift)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(4096))]

        #[test]
        fn only_a_multiple_gives_a_quotient(divisor in 512..70_000u64, number: u64, shift in 0..64u32) {
            let (number, exact) = (number >> shift, ExactDivisor::new(divisor));
            prop_assert_eq!(exact.divide(number - number % divisor), number / divisor);
            prop_assert_eq!(exact.divide(number) <= u64::MAX / divisor, number % divisor == 0);
        }
    }
}
