//! Limits the memory that large responses use, however slowly their clients read.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    sync::Arc,
};

use axum::{
    body::{Body, Bytes, HttpBody, to_bytes},
    extract::{Request, State},
    http::{HeaderValue, header::CONTENT_LENGTH},
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures_util::stream;
use tokio::{sync::Semaphore, task::spawn_blocking};

use crate::error::ApiError;

/// A larger body waits for its client in a file.
const MAX_MEMORY_BYTES: u64 = 1 << 20;
const CHUNK_BYTES: usize = 128 << 10;

/// Builds the response while it has one of `permits`, and moves a large body to a temporary file.
pub(crate) async fn respond(
    State(permits): State<Arc<Semaphore>>,
    request: Request,
    next: Next,
) -> Response {
    let permit = permits.acquire_owned().await;
    // Work on other threads continues if the client disconnects, so a task keeps the permit.
    let spooled = tokio::spawn(async move {
        let _permit = permit;
        spool(next.run(request).await).await
    });
    match spooled.await.map_err(io::Error::other).and_then(|spooled| spooled) {
        Ok(response) => response,
        Err(error) => {
            let message = format!("cannot save the response in a temporary file: {error}");
            ApiError::unavailable(message).into_response()
        }
    }
}

async fn spool(response: Response) -> io::Result<Response> {
    if response.body().size_hint().lower() <= MAX_MEMORY_BYTES {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    let bytes = to_bytes(body, usize::MAX).await.map_err(io::Error::other)?;
    head.headers.insert(CONTENT_LENGTH, HeaderValue::from(bytes.len()));
    let file = spawn_blocking(move || save(&bytes)).await??;
    Ok(Response::from_parts(head, Body::from_stream(stream::try_unfold(file, next_chunk))))
}

/// Writes a file that has no name, so that nothing is left if the server is killed.
fn save(bytes: &[u8]) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

async fn next_chunk(mut file: File) -> io::Result<Option<(Bytes, File)>> {
    let read = move || -> io::Result<Option<(Bytes, File)>> {
        let mut chunk = vec![0; CHUNK_BYTES];
        let count = file.read(&mut chunk)?;
        chunk.truncate(count);
        Ok((count > 0).then_some((Bytes::from(chunk), file)))
    };
    spawn_blocking(read).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_small_body_stays_in_memory_until_it_is_read() {
        for (size, is_freed) in [(1_usize << 20, false), ((1 << 20) + 1, true)] {
            let bytes: Bytes = (0..size).map(|n| (n % 251) as u8).collect();
            let response = spool(Response::new(Body::from(bytes.clone()))).await.unwrap();
            assert_eq!(bytes.is_unique(), is_freed);
            assert!(to_bytes(response.into_body(), usize::MAX).await.unwrap() == bytes);
        }
    }
}
