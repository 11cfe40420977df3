//! Task sizes, which users write as `"512"`, `".25 vCPU"` or `"2GB"`.

pub fn cpu_units(text: &str) -> Option<u32> {
    parse(text, "vcpu")
}

pub fn memory_mib(text: &str) -> Option<u32> {
    parse(text, "gb")
}

/// A whole number, or a decimal number of a `unit` that is worth 1024.
fn parse(text: &str, unit: &str) -> Option<u32> {
    let text = text.trim().to_ascii_lowercase();
    let Some(amount) = text.strip_suffix(unit) else { return text.parse().ok() };
    let amount = amount.trim_end();
    let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
    let digits: u64 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10_u64.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(1024)? / scale).try_into().ok()
}

#[test]
fn sizes_are_read_with_and_without_units() {
    for (text, units) in [("256", 256), ("1 vCPU", 1024), (".25 vcpu", 256), ("0.5vcpu", 512)] {
        assert_eq!(cpu_units(text), Some(units), "{text}");
    }
    assert_eq!(memory_mib("1.5 GB"), Some(1536));
    for text in ["", "vcpu", "-1", "1.5", "1 gb", "1e3 vcpu", "99999999999 vcpu", "1.2.3 vcpu"] {
        assert_eq!(cpu_units(text), None, "{text}");
    }
}
