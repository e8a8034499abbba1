//! Fuzzes the framing of a trigger plugin's standard output.

#![no_main]

// Include the module directly, because the public API would start a process for each input.
#[path = "../../../crates/triggers/src/plugin/frame.rs"]
mod frame;

use frame::BadFrame;

abide_fuzz::target!(|input| {
    let (bodies, rest) = read(input, usize::MAX);
    let (chunked_bodies, chunked_rest) = read(input, 1 + input.len() % 13);
    assert_eq!((&bodies, &rest), (&chunked_bodies, &chunked_rest), "chunking changed the result");

    // The frames and the remaining bytes must add up to the whole input.
    let frames = bodies.iter().flat_map(|body| frame::encode(body).unwrap());
    let again: Vec<u8> = frames.chain(rest.clone().unwrap_or_default()).collect();
    assert!(again.eq_ignore_ascii_case(&input[..again.len()]));
    assert!(rest.is_err() || again.len() == input.len());
});

/// Returns the bodies of the complete frames, and the remaining bytes or the framing error.
fn read(input: &[u8], chunk_bytes: usize) -> (Vec<Vec<u8>>, Result<Vec<u8>, BadFrame>) {
    let (mut bodies, mut unread) = (Vec::new(), Vec::new());
    for chunk in input.chunks(chunk_bytes) {
        unread.extend_from_slice(chunk);
        while let Some(next) = frame::decode(&unread).transpose() {
            match next {
                Ok((body, rest)) => {
                    bodies.push(body.to_vec());
                    unread = rest.to_vec();
                }
                Err(error) => return (bodies, Err(error)),
            }
        }
    }
    (bodies, Ok(unread))
}
