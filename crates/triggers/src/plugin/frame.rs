//! The protocol's framing: the body's length in bytes as eight hex digits, followed by the body.

const HEADER_BYTES: usize = 8;
pub(super) const MAX_BODY_BYTES: usize = 16 << 20;

/// An error from encoding or decoding a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BadFrame {
    /// The input does not start with hex digits.
    Header,
    /// The body exceeds the size limit. Contains the size in bytes.
    TooLarge(usize),
}

/// A frame's body, and the bytes that follow the frame.
type Split<'b> = (&'b [u8], &'b [u8]);

pub(super) fn encode(body: &[u8]) -> Result<Vec<u8>, BadFrame> {
    match body.len() {
        length @ ..=MAX_BODY_BYTES => Ok([format!("{length:08x}").as_bytes(), body].concat()),
        length => Err(BadFrame::TooLarge(length)),
    }
}

/// Decodes the frame at the start of `bytes`, or returns `None` if more input is needed. Fails as
/// soon as the input cannot be the start of a valid frame.
pub(super) fn decode(bytes: &[u8]) -> Result<Option<Split<'_>>, BadFrame> {
    let (header, rest) = bytes.split_at(bytes.len().min(HEADER_BYTES));
    let mut digits = header.iter().map(|byte| char::from(*byte).to_digit(16));
    let length = digits.try_fold(0, |length, digit| Some(length << 4 | digit? as usize));
    match length.ok_or(BadFrame::Header)? {
        _ if header.len() < HEADER_BYTES => Ok(None),
        length @ ..=MAX_BODY_BYTES => Ok(rest.split_at_checked(length)),
        length => Err(BadFrame::TooLarge(length)),
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    #[test]
    fn a_header_is_hex_digits_in_either_case_and_nothing_else() {
        for header in ["0000000a", "0000000A"] {
            let bytes = format!("{header}0123456789!");
            assert_eq!(decode(bytes.as_bytes()), Ok(Some((&b"0123456789"[..], &b"!"[..]))));
        }
        for bytes in ["+0000002{}", " 0000002{}", "0x000002{}", "d\n"] {
            assert_eq!(decode(bytes.as_bytes()), Err(BadFrame::Header), "{bytes}");
        }
    }

    #[test]
    fn a_body_may_reach_the_limit_but_not_exceed_it() {
        let frame = encode(&vec![b' '; MAX_BODY_BYTES]).unwrap();
        assert_eq!(decode(&frame).unwrap().unwrap().0.len(), MAX_BODY_BYTES);
        let over = BadFrame::TooLarge(MAX_BODY_BYTES + 1);
        assert_eq!(encode(&vec![b' '; MAX_BODY_BYTES + 1]), Err(over));
        assert_eq!(decode(b"01000001"), Err(over));
    }

    #[test]
    fn a_corrupt_stream_decodes_the_same_wherever_it_is_split() {
        let (mut whole, mut refused) = (0, 0);
        for seed in 0..5_000 {
            let mut rng = Rng::with_seed(seed);
            let body: Vec<_> = (0..rng.usize(..40)).map(|_| rng.u8(..)).collect();
            let mut bytes = encode(&body).unwrap();
            assert_eq!(decode(&bytes), Ok(Some((&body[..], &[][..]))), "seed {seed}");
            for _ in 0..rng.usize(..3) {
                let byte = if rng.bool() { rng.u8(..) } else { rng.u8(b'0'..=b'9') };
                bytes.insert(rng.usize(..=bytes.len()), byte);
            }

            let body_of = |end| decode(&bytes[..end]).map(|frame| frame.map(|(body, _)| body));
            let verdict = body_of(bytes.len());
            let first = (0..=bytes.len()).map(body_of).find(|early| *early != Ok(None));
            assert_eq!(first.unwrap_or(Ok(None)), verdict, "seed {seed}");
            if let Ok(Some((body, rest))) = decode(&bytes) {
                let again = [&encode(body).unwrap(), rest].concat();
                assert!(again.eq_ignore_ascii_case(&bytes), "seed {seed}");
                whole += 1;
            }
            refused += usize::from(verdict.is_err());
        }
        assert!(whole > 500 && refused > 500, "{whole} and {refused}");
    }
}
