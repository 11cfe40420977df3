//! Imported certificates, for HTTPS listeners.

use super::elbv2::{arn, arns, id_of, show_tags};
use crate::api::errors::ApiError;
use aws::{Error, acm};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use control::network::certificates;
use model::network::balancing::Certificate;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};

use crate::api::ecs::views::time;
use crate::api::errors::Result;
use crate::api::handler::{Call, Handler, Route, any_resource};
use crate::api::paging::PageSize;
use crate::api::reply;
use control::network::Found;

pub fn routes() -> Vec<Route> {
    vec![
        Route::to::<acm::DeleteCertificate>(),
        Route::to::<acm::DescribeCertificate>(),
        Route::to::<acm::ImportCertificate>(),
        Route::to::<acm::ListCertificates>(),
        Route::to::<acm::ListTagsForCertificate>(),
    ]
}

fn wrong(message: &str) -> ApiError {
    Error::new("ValidationException", message).into()
}

/// The host names of a certificate that a gateway could serve with this key.
fn names(chain: &str, key: &str) -> Result<Vec<String>> {
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(chain.as_bytes()).map_while(|it| it.ok()).collect();
    let first = chain.first().and_then(|der| webpki::EndEntityCert::try_from(der).ok());
    let names = first
        .ok_or_else(|| wrong("The certificate is not X.509 version 3, in PEM."))?
        .valid_dns_names()
        .map(str::to_lowercase)
        .collect();
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| wrong("The private key is not in PEM, or is encrypted."))?;
    let pair = rustls::sign::CertifiedKey::from_der(chain, key, &aws::tls::provider());
    pair.map_err(|_| {
        wrong("The private key is not the certificate's, or is of a kind that is not supported.")
    })
    .and(Ok(names))
}

fn show(call: &Call, own: &Found<'_, Certificate>) -> Value {
    json!({
        "CertificateArn": arn(call, own.id), "DomainName": own.names.first(),
        "Status": "ISSUED", "Type": "IMPORTED", "ImportedAt": time(own.created_at),
    })
}

impl Handler for acm::ImportCertificate {
    const TAKES: &str = "Certificate CertificateArn CertificateChain PrivateKey Tags";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        input
            .certificate_arn
            .as_ref()
            .map_or(Ok(vec![arn(call, "certificate/*")]), |text| arns(call, [text]))
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = input.certificate_arn.map(|text| id_of(&call, &text)).transpose()?;
        let pem = |blob: &str| {
            String::from_utf8(BASE64.decode(blob).ok()?).ok().filter(|text| text.len() <= 64 << 10)
        };
        let parts =
            [input.certificate, input.certificate_chain.unwrap_or_default(), input.private_key]
                .map(|blob| pem(&blob));
        let [Some(own), Some(rest), Some(key)] = parts else {
            return Err(wrong("Each part must be PEM, of up to 64 KiB."));
        };
        let chain = format!("{own}\n{rest}");
        // The same file may hold the key, which must not be stored in the clear.
        if chain.contains("PRIVATE KEY") {
            return Err(wrong("The certificate's file has a private key in it."));
        }
        let names = names(&chain, &key)?;
        let tags = input
            .tags
            .into_iter()
            .flatten()
            .map(|tag| (tag.key, tag.value.unwrap_or_default()))
            .collect();
        let imported = call.write_sealed(move |tx, seal| {
            certificates::import(tx, seal, id, (Certificate { names, chain }, &key), tags)
        });
        reply(json!({"CertificateArn": arn(&call, &imported.await?)}))
    }
}

impl Handler for acm::DescribeCertificate {
    const TAKES: &str = "CertificateArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.certificate_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let own = call.seen.find::<Certificate>(&id_of(&call, &input.certificate_arn)?)?;
        let mut shown = show(&call, &own);
        shown["SubjectAlternativeNames"] = json!(own.names);
        shown["InUseBy"] =
            call.seen.users_of_certificate(own.id).iter().map(|id| arn(&call, id)).collect();
        reply(json!({"Certificate": shown}))
    }
}

impl Handler for acm::ListCertificates {
    const TAKES: &str = "CertificateStatuses MaxItems NextToken";

    fn resources(_: &Self::Input, _: &Call) -> Result<Vec<String>> {
        any_resource()
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let is_wanted = input
            .certificate_statuses
            .is_none_or(|all| all.is_empty() || all.iter().any(|it| it.as_str() == "ISSUED"));
        let all = call.seen.all::<Certificate>().filter(|_| is_wanted);
        let (page, token) = call
            .page(PageSize::THOUSAND, input.max_items, &input.next_token)?
            .of(all, |it| it.id.to_string());
        let shown: Value = page.iter().map(|own| show(&call, own)).collect();
        reply(json!({"CertificateSummaryList": shown, "NextToken": token}))
    }
}

impl Handler for acm::ListTagsForCertificate {
    const TAKES: &str = "CertificateArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.certificate_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let own = call.seen.find::<Certificate>(&id_of(&call, &input.certificate_arn)?)?;
        reply(json!({"Tags": show_tags(own.tags)}))
    }
}

impl Handler for acm::DeleteCertificate {
    const TAKES: &str = "CertificateArn";

    fn resources(input: &Self::Input, call: &Call) -> Result<Vec<String>> {
        arns(call, [&input.certificate_arn])
    }

    async fn handle(call: Call, input: Self::Input) -> Result<Self::Output> {
        let id = id_of(&call, &input.certificate_arn)?;
        call.write(move |tx| certificates::delete(tx, &id)).await.and(Ok(Default::default()))
    }
}
