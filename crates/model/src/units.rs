/// Reads `512`, `64k`, `1.5g` or `2GiB`, all in powers of 1024, as Docker does.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
pub fn parse_bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = text[number.len()..].trim_end_matches("ib").trim_end_matches('b');
    let power = ["", "k", "m", "g", "t"].iter().position(|each| *each == unit)?;
    let number = number.trim_end().parse().ok().filter(|n: &f64| *n >= 0.0)?;
    Some((number * (1_u64 << (10 * power)) as f64) as u64)
}

#[test]
fn sizes_are_read_as_docker_reads_them() {
    let read = ["512", "64k", "1.5M", "2 GiB", "1gb", "-1", "1x", "", "inf"].map(parse_bytes);
    assert_eq!(read[..5], [512, 64 << 10, 3 << 19, 2 << 30, 1 << 30].map(Some));
    assert_eq!(read[5..], [None; 4]);
}
