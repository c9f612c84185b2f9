//! The SMART / Health Information log (§5.14.1.2).

use zerocopy::FromBytes;

/// Where the fields lie.
pub(crate) mod offset {
    pub(crate) const CRITICAL_WARNING: usize = 0;
    pub(crate) const TEMPERATURE: usize = 1;
    pub(crate) const MEDIA_ERRORS: usize = 160;
    pub(crate) const ERROR_LOG_ENTRIES: usize = 176;
    /// Minutes above the warning and the critical temperature; then the times that throttling
    /// began, light and heavy; then the seconds in each.
    pub(crate) const THERMAL_COUNTERS: [usize; 6] = [192, 196, 216, 220, 224, 228];
}

const ZERO_CELSIUS: i32 = 273;
/// By bit.
const CRITICAL_WARNINGS: [&str; 6] = [
    "its spare capacity is low",
    "its temperature is out of range",
    "its reliability is degraded",
    "it has become read-only",
    "its power-loss protection has failed",
    "its persistent memory is unreliable",
];

/// What a drive says of its condition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Health {
    critical_warnings: u8,
    kelvin: u16,
    media_errors: u128,
    error_log_entries: u128,
    thermal_counters: [u32; 6],
}

impl Health {
    /// From the bytes of the log page, however they were read.
    pub fn decode(log: &[u8; 512]) -> Self {
        fn field<T: FromBytes>(log: &[u8], offset: usize) -> T {
            T::read_from_prefix(&log[offset..]).map_or_else(|_| T::new_zeroed(), |(value, _)| value)
        }
        Self {
            critical_warnings: field(log, offset::CRITICAL_WARNING),
            kelvin: field(log, offset::TEMPERATURE),
            media_errors: field(log, offset::MEDIA_ERRORS),
            error_log_entries: field(log, offset::ERROR_LOG_ENTRIES),
            thermal_counters: offset::THERMAL_COUNTERS.map(|at| field(log, at)),
        }
    }

    /// Its temperature, if it gives one.
    pub fn celsius(&self) -> Option<i32> {
        (self.kelvin != 0).then(|| i32::from(self.kelvin) - ZERO_CELSIUS)
    }

    /// How many entries its error log has gained in its life.
    pub fn error_log_entries(&self) -> u128 {
        self.error_log_entries
    }

    /// What casts doubt on a run between `before` and this reading, such as "it throttled for heat".
    pub fn warnings_since(&self, before: &Self) -> Vec<String> {
        let has_grown = |counters: std::ops::Range<usize>| {
            self.thermal_counters[counters.clone()] != before.thermal_counters[counters]
        };
        let new_errors = self.media_errors.saturating_sub(before.media_errors);
        let bits =
            (0..).map(|bit| (self.critical_warnings | before.critical_warnings) >> bit & 1 != 0);
        let critical = CRITICAL_WARNINGS.into_iter().zip(bits).filter(|(_, is_set)| *is_set);
        let changes = [
            has_grown(2..6).then(|| "it throttled for heat".to_owned()),
            has_grown(0..2).then(|| "it was above its warning temperature".to_owned()),
            (new_errors > 0).then(|| format!("its count of media errors rose by {new_errors}")),
        ];
        changes.into_iter().flatten().chain(critical.map(|(words, _)| words.to_owned())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log(bytes: &[(usize, u8)]) -> Health {
        let mut log = [0; 512];
        bytes.iter().for_each(|&(offset, byte)| log[offset] = byte);
        Health::decode(&log)
    }

    #[test]
    fn only_what_happened_during_the_run_or_still_holds_is_a_warning() {
        let old = [(1, 0x43), (2, 1), (160, 7), (192, 3), (216, 9)];
        let since = |change| log(&[&old[..], &[change]].concat()).warnings_since(&log(&old));
        assert_eq!((log(&old).celsius(), since((32, 1))), (Some(50), vec![]));
        assert_eq!(since((228, 1)), ["it throttled for heat"]);
        assert_eq!(since((196, 1)), ["it was above its warning temperature"]);
        assert_eq!(since((160, 9)), ["its count of media errors rose by 2"]);
        assert_eq!(since((0, 0b1000)), ["it has become read-only"]);
    }
}
