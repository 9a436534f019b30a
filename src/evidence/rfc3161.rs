//! RFC 3161 timestamps: the request, and the checks of an authority's response.
//!
//! The structures are declared here because the `cms` and `x509-tsp` crates reorder signed attributes and refuse
//! fractions of a second. Certificate paths and signatures are left to `webpki`.

use std::time::Duration;

use aws_lc_rs::digest;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use der::asn1::{AnyRef, ObjectIdentifier as Oid, OctetStringRef, UintRef};
use der::{Decode as _, Encode as _, Sequence, Tag, Tagged as _};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use rustls_pki_types::{CertificateDer, SignatureVerificationAlgorithm, TrustAnchor, UnixTime};
use serde::Serialize;
use webpki::{EndEntityCert, aws_lc_rs as schemes};
use x509_cert::Certificate;
use x509_cert::ext::pkix::{ExtendedKeyUsage, KeyUsage};

use super::Hash;
use super::key::pem_bodies;

const SHA256: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.1");
const SHA384: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.2");
const SHA512: Oid = Oid::new_unwrap("2.16.840.1.101.3.4.2.3");
const SIGNED_DATA: Oid = Oid::new_unwrap("1.2.840.113549.1.7.2");
const TST_INFO: Oid = Oid::new_unwrap("1.2.840.113549.1.9.16.1.4");
const CONTENT_TYPE: Oid = Oid::new_unwrap("1.2.840.113549.1.9.3");
const MESSAGE_DIGEST: Oid = Oid::new_unwrap("1.2.840.113549.1.9.4");
const SIGNING_CERTIFICATE: Oid = Oid::new_unwrap("1.2.840.113549.1.9.16.2.12");
const SIGNING_CERTIFICATE_V2: Oid = Oid::new_unwrap("1.2.840.113549.1.9.16.2.47");
const TIME_STAMPING: Oid = Oid::new_unwrap("1.3.6.1.5.5.7.3.8");

/// The largest response that is read. Those of public authorities have a few kilobytes.
pub(crate) const MAX_RESPONSE: usize = 64 << 10;

/// The certificates that a client accepts as the roots of timestamp authorities.
#[derive(Clone, Debug)]
pub struct TimestampRoots {
    certificates: Vec<CertificateDer<'static>>,
    anchors: Vec<TrustAnchor<'static>>,
}

/// A timestamp that verified.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stamped {
    /// The subject of the authority's certificate.
    pub authority: String,
    /// The data existed by then: the authority's time plus its stated inaccuracy.
    pub time: Timestamp,
}

/// Why a timestamp proves nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum TimestampError {
    #[error("the file has none; ask the issuer to export it again")]
    Absent,
    #[error("it is not an RFC 3161 response in DER")]
    Malformed,
    #[error("the authority refused the request")]
    Refused,
    #[error("its imprint is not the SHA-256 of this checkpoint")]
    Imprint,
    #[error("its nonce is not that of the request")]
    Nonce,
    #[error("it lacks the certificate that signed it")]
    NoCertificate,
    #[error("its signature is not valid RSA, or ECDSA on P-256 or P-384 with SHA-256 or SHA-384")]
    Signature,
    #[error("its certificate's key usage is not for timestamps alone")]
    KeyUsage,
    #[error("its certificate does not lead to the given root, or was not valid at the time")]
    Root,
}

/// A timestamp over the given data, signed by a certificate for timestamps that no root has confirmed yet.
pub(crate) struct Token {
    signer: CertificateDer<'static>,
    certificates: Vec<CertificateDer<'static>>,
    generated: Timestamp,
    stamped: Stamped,
}

type Result<T, E = TimestampError> = std::result::Result<T, E>;

impl TimestampRoots {
    /// Every certificate in a PEM file. `None` if there is none, or one is damaged.
    pub fn from_pem(text: &str) -> Option<Self> {
        let decode = |body: Option<String>| BASE64_STANDARD.decode(body?).ok().map(CertificateDer::from);
        let certificates: Vec<_> = pem_bodies(text, "CERTIFICATE").map(decode).collect::<Option<_>>()?;
        let anchor = |der| webpki::anchor_from_trusted_cert(der).ok().map(|anchor| anchor.to_owned());
        let anchors: Vec<_> = certificates.iter().map(anchor).collect::<Option<_>>()?;
        (!anchors.is_empty()).then_some(Self { certificates, anchors })
    }

    /// Checks that the DER `response` is a timestamp over `data` from under one of these roots.
    ///
    /// Revocation is not checked.
    pub fn check(&self, response: &[u8], data: &[u8]) -> Result<Stamped> {
        let token = Token::read(response, data, None)?;
        let since_epoch = Duration::from_secs(token.generated.as_second().max(0).cast_unsigned());
        // A client may name the signing certificate itself, which then needs no path.
        if self.certificates.contains(&token.signer) {
            let validity = *Certificate::from_der(&token.signer)?.tbs_certificate().validity();
            let valid = validity.not_before.to_unix_duration()..=validity.not_after.to_unix_duration();
            return require(valid.contains(&since_epoch), TimestampError::Root).map(|()| token.stamped);
        }
        let time = UnixTime::since_unix_epoch(since_epoch);
        // Intermediates may name no purpose. The signer's own has been checked already.
        let usage = webpki::KeyUsage::required_if_present(const { &TIME_STAMPING }.as_bytes());
        EndEntityCert::try_from(&token.signer)
            .and_then(|signer| {
                let known = webpki::ALL_VERIFICATION_ALGS;
                signer
                    .verify_for_usage(known, &self.anchors, &token.certificates, time, usage, None, None)
                    .map(drop)
            })
            .map_err(|_| TimestampError::Root)?;
        Ok(token.stamped)
    }
}

/// The DER request for a timestamp over `data`.
pub(crate) fn request(data: &[u8], nonce: &[u8]) -> Result<Vec<u8>> {
    let hash = Hash::of(data);
    let imprint = Imprint {
        algorithm: Algorithm { id: SHA256, parameters: Some(AnyRef::NULL) },
        hash: OctetStringRef::new(&hash.0)?,
    };
    Ok(Request { version: 1, imprint, nonce: UintRef::new(nonce)?, wants_certificate: true }.to_der()?)
}

impl Token {
    /// Makes every check that needs no root. Only whoever sent the request knows its `nonce`.
    pub(crate) fn read(response: &[u8], data: &[u8], nonce: Option<&[u8]>) -> Result<Self> {
        require(response.len() <= MAX_RESPONSE, TimestampError::Malformed)?;
        let Response { status, token } = Response::from_der(response)?;
        let is_granted = status.first().is_some_and(|status| matches!(status.decode_as(), Ok(0u8 | 1)));
        let ContentInfo { kind, signed } = token.filter(|_| is_granted).ok_or(TimestampError::Refused)?;
        require(kind == SIGNED_DATA && signed.content.kind == TST_INFO, TimestampError::Malformed)?;

        let content = signed.content.bytes.as_bytes();
        let info = TstInfo::from_der(content)?;
        require(info.version == 1, TimestampError::Malformed)?;
        let Imprint { algorithm, hash } = &info.imprint;
        require(algorithm.id == SHA256 && hash.as_bytes() == Hash::of(data).0, TimestampError::Imprint)?;
        let nonce = nonce.map(UintRef::new).transpose()?;
        require(nonce.is_none() || nonce == info.nonce, TimestampError::Nonce)?;

        let certificates = signed.certificates.iter().flatten().map(|any| any.to_der().map(Into::into));
        let certificates: Vec<CertificateDer> = certificates.collect::<der::Result<_>>()?;
        // The set must have exactly one member, which this reads.
        let signer_info = SignerInfo::from_der(signed.signers.value())?;
        let signer = signer_info.certificate(&certificates)?.clone();
        signer_info.check(content, &signer)?;

        let generated = info.generated().ok_or(TimestampError::Malformed)?;
        let time = generated.checked_add(info.inaccuracy()).map_err(|_| TimestampError::Malformed)?;
        let stamped = Stamped { authority: authority(&signer)?, time };
        Ok(Self { signer, certificates, generated, stamped })
    }
}

impl From<der::Error> for TimestampError {
    fn from(_: der::Error) -> Self {
        Self::Malformed
    }
}

#[derive(Sequence)]
struct Request<'a> {
    version: u8,
    imprint: Imprint<'a>,
    nonce: UintRef<'a>,
    wants_certificate: bool,
}

#[derive(Sequence)]
struct Imprint<'a> {
    algorithm: Algorithm<'a>,
    hash: &'a OctetStringRef,
}

#[derive(Sequence)]
struct Algorithm<'a> {
    id: Oid,
    parameters: Option<AnyRef<'a>>,
}

#[derive(Sequence)]
struct Response<'a> {
    status: Vec<AnyRef<'a>>,
    token: Option<ContentInfo<'a>>,
}

#[derive(Sequence)]
struct ContentInfo<'a> {
    kind: Oid,
    #[asn1(context_specific = "0")]
    signed: SignedData<'a>,
}

/// RFC 5652 section 5.1.
#[derive(Sequence)]
struct SignedData<'a> {
    version: u8,
    digest_algorithms: AnyRef<'a>,
    content: Content<'a>,
    #[asn1(context_specific = "0", tag_mode = "IMPLICIT", constructed = "true", optional = "true")]
    certificates: Option<Vec<AnyRef<'a>>>,
    #[asn1(context_specific = "1", tag_mode = "IMPLICIT", constructed = "true", optional = "true")]
    revocations: Option<Vec<AnyRef<'a>>>,
    signers: AnyRef<'a>,
}

#[derive(Sequence)]
struct Content<'a> {
    kind: Oid,
    #[asn1(context_specific = "0")]
    bytes: &'a OctetStringRef,
}

/// RFC 5652 section 5.3.
#[derive(Sequence)]
struct SignerInfo<'a> {
    version: u8,
    id: AnyRef<'a>,
    digest: Algorithm<'a>,
    #[asn1(context_specific = "0", tag_mode = "IMPLICIT", constructed = "true")]
    attributes: Vec<Attribute<'a>>,
    algorithm: Algorithm<'a>,
    signature: &'a OctetStringRef,
    unsigned_attributes: Option<AnyRef<'a>>,
}

#[derive(Sequence)]
struct Attribute<'a> {
    kind: Oid,
    values: AnyRef<'a>,
}

/// RFC 5035. The first version is the same, without the algorithm.
#[derive(Sequence)]
struct SigningCertificate<'a> {
    certificates: Vec<CertificateId<'a>>,
    policies: Option<AnyRef<'a>>,
}

#[derive(Sequence)]
struct CertificateId<'a> {
    algorithm: Option<Algorithm<'a>>,
    hash: &'a OctetStringRef,
    issuer: Option<AnyRef<'a>>,
}

/// RFC 3161 section 2.4.2.
#[derive(Sequence)]
struct TstInfo<'a> {
    version: u8,
    policy: AnyRef<'a>,
    imprint: Imprint<'a>,
    serial: AnyRef<'a>,
    time: AnyRef<'a>,
    accuracy: Option<Accuracy>,
    ordering: Option<bool>,
    nonce: Option<UintRef<'a>>,
    #[asn1(context_specific = "0", optional = "true")]
    authority: Option<AnyRef<'a>>,
    extensions: Option<AnyRef<'a>>,
}

#[derive(Clone, Copy, Default, Sequence)]
struct Accuracy {
    seconds: Option<u32>,
    #[asn1(context_specific = "0", tag_mode = "IMPLICIT", optional = "true")]
    millis: Option<u16>,
    #[asn1(context_specific = "1", tag_mode = "IMPLICIT", optional = "true")]
    micros: Option<u16>,
}

impl<'a> SignerInfo<'a> {
    /// The certificate whose hash is among the signed attributes.
    fn certificate<'c, 'd>(&self, known: &'c [CertificateDer<'d>]) -> Result<&'c CertificateDer<'d>> {
        let (attribute, default) = match self.attribute(SIGNING_CERTIFICATE_V2) {
            Ok(attribute) => (attribute, &digest::SHA256),
            Err(_) => (self.attribute(SIGNING_CERTIFICATE)?, &digest::SHA1_FOR_LEGACY_USE_ONLY),
        };
        let named = SigningCertificate::from_der(attribute)?;
        let id = named.certificates.first().ok_or(TimestampError::Malformed)?;
        let hash = match &id.algorithm {
            Some(algorithm) => algorithm.suite()?.0,
            None => default,
        };
        let is_named = |der: &&CertificateDer| digest::digest(hash, der).as_ref() == id.hash.as_bytes();
        known.iter().find(is_named).ok_or(TimestampError::NoCertificate)
    }

    /// Checks that the attributes are those of `content`, and that `signer` signed them.
    fn check(&self, content: &[u8], signer: &CertificateDer) -> Result<()> {
        let (hash, schemes) = self.digest.suite()?;
        require(Oid::from_der(self.attribute(CONTENT_TYPE)?)? == TST_INFO, TimestampError::Malformed)?;
        let signed_hash = <&OctetStringRef>::from_der(self.attribute(MESSAGE_DIGEST)?)?;
        require(signed_hash.as_bytes() == digest::digest(hash, content).as_ref(), TimestampError::Signature)?;

        let list = self.attributes.to_der()?;
        let message = AnyRef::new(Tag::Set, AnyRef::from_der(&list)?.value())?.to_der()?;
        let signer = EndEntityCert::try_from(signer).map_err(|_| TimestampError::Malformed)?;
        let holds = |scheme: &&dyn SignatureVerificationAlgorithm| {
            signer.verify_signature(*scheme, &message, self.signature.as_bytes()).is_ok()
        };
        require(schemes.iter().any(holds), TimestampError::Signature)
    }

    fn attribute(&self, kind: Oid) -> Result<&'a [u8]> {
        let mut found = self.attributes.iter().filter(|attribute| attribute.kind == kind);
        match (found.next(), found.next()) {
            (Some(only), None) => Ok(only.values.value()),
            _ => Err(TimestampError::Malformed),
        }
    }
}

impl Algorithm<'_> {
    /// A hash function, and the signature schemes that use it.
    fn suite(
        &self,
    ) -> Result<(&'static digest::Algorithm, Vec<&'static dyn SignatureVerificationAlgorithm>)> {
        use schemes::*;
        Ok(match self.id {
            id if id == SHA256 => (
                &digest::SHA256,
                vec![
                    RSA_PKCS1_2048_8192_SHA256,
                    RSA_PSS_2048_8192_SHA256_LEGACY_KEY,
                    ECDSA_P256_SHA256,
                    ECDSA_P384_SHA256,
                ],
            ),
            id if id == SHA384 => (
                &digest::SHA384,
                vec![
                    RSA_PKCS1_2048_8192_SHA384,
                    RSA_PSS_2048_8192_SHA384_LEGACY_KEY,
                    ECDSA_P256_SHA384,
                    ECDSA_P384_SHA384,
                ],
            ),
            id if id == SHA512 => {
                (&digest::SHA512, vec![RSA_PKCS1_2048_8192_SHA512, RSA_PSS_2048_8192_SHA512_LEGACY_KEY])
            }
            _ => return Err(TimestampError::Signature),
        })
    }
}

impl TstInfo<'_> {
    fn generated(&self) -> Option<Timestamp> {
        let text = Some(self.time.value()).filter(|_| self.time.tag() == Tag::GeneralizedTime)?;
        Offset::UTC.to_timestamp(DateTime::strptime("%Y%m%d%H%M%S%.fZ", text).ok()?).ok()
    }

    fn inaccuracy(&self) -> Duration {
        let Accuracy { seconds, millis, micros } = self.accuracy.unwrap_or_default();
        Duration::from_secs(seconds.unwrap_or(0).into())
            + Duration::from_millis(millis.unwrap_or(0).into())
            + Duration::from_micros(micros.unwrap_or(0).into())
    }
}

/// The subject of a certificate that is for timestamps and nothing else.
fn authority(signer: &CertificateDer) -> Result<String> {
    let certificate = Certificate::from_der(signer)?;
    let certificate = certificate.tbs_certificate();
    let only_stamps = certificate
        .get_extension::<ExtendedKeyUsage>()?
        .is_some_and(|(critical, purposes)| critical && purposes.0 == [TIME_STAMPING]);
    let may_sign = certificate
        .get_extension::<KeyUsage>()?
        .is_none_or(|(_, usage)| usage.digital_signature() || usage.non_repudiation());
    require(only_stamps && may_sign, TimestampError::KeyUsage)?;
    Ok(certificate.subject().to_string())
}

fn require(holds: bool, otherwise: TimestampError) -> Result<()> {
    if holds { Ok(()) } else { Err(otherwise) }
}
