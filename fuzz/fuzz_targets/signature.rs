//! `cargo fuzz run --sanitizer none signature -- -max_total_time=60`
#![no_main]

use std::time::{Duration, SystemTime};

use aws::sigv4::{AccessKey, Claim};

const DATE: &str = "20270115T080000Z";

libfuzzer_sys::fuzz_target!(|input: (bool, &str, &str, &[u8])| {
    let (is_presigned, query, fields, note) = input;
    // What the input adds takes the place of these, so that it gets as far as the signer.
    let scope = "K/20270115/r/ecs/aws4_request";
    let request = match is_presigned {
        true => http::Request::get(format!(
            "/?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={scope}&X-Amz-Date={DATE}\
             &X-Amz-Expires=9&X-Amz-SignedHeaders=host;note&X-Amz-Signature=0&{query}"
        )),
        false => http::Request::post(format!("/{query}")).header("x-amz-date", DATE).header(
            "authorization",
            format!(
                "AWS4-HMAC-SHA256 Credential={scope},SignedHeaders=host;note,Signature=0,{fields}"
            ),
        ),
    };
    let Ok(request) = request.header("host", "h").header("note", note).body(()) else { return };
    let (request, now) =
        (request.into_parts().0, SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000));
    if let Ok(claim) = Claim::of(&request) {
        let key = AccessKey::new(&claim.access_key_id, "secret");
        assert!(claim.verify(&request, b"", &key, now).is_err());
    }
});
